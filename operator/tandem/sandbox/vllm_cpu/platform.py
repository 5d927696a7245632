"""vLLM's own CPU platform, less everything that needs a compiler or its C++ extension."""

from __future__ import annotations

import sys
from argparse import ArgumentParser
from typing import TYPE_CHECKING

from vllm.platforms.cpu import CpuPlatform

if TYPE_CHECKING:  # These import the platform in turn.
    from vllm.config import VllmConfig
    from vllm.v1.attention.selector import AttentionSelectorConfig

KV_CACHE_BYTES = 512 << 20
"""Unless --kv-cache-memory-bytes says otherwise. vLLM's default is nearly all of the machine."""
_BLOCK_SIZE = 16
"""As on CUDA, so that a router sees the blocks that it would see in production."""


class TorchPlatform(CpuPlatform):
    simple_compile_backend = "eager"

    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def pre_register_and_update(cls, parser: ArgumentParser | None = None) -> None:
        from vllm.model_executor.models import registry

        from . import prefork, progress

        progress.calm_queues()  # Before the forks, which inherit it.
        # vLLM inspects a model's class in a new interpreter only to keep CUDA out of this one.
        registry._run_in_subprocess = lambda inspect: inspect()
        # Dynamo builds the parser after its imports and before its runtime.
        if parser and getattr(sys.modules["__main__"], "__package__", None) == "dynamo.vllm":
            prefork.prepare()

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        from . import linear, operators, progress

        linear.register()
        operators.register()
        progress.calm_nixl()  # This is the one hook that runs only where the model does.
        super().register_triton_kernel_overrides()

    @classmethod
    def get_attn_backend_cls(
        cls, selected_backend: object, attn_selector_config: AttentionSelectorConfig, num_heads: int | None = None
    ) -> str:
        if attn_selector_config.use_mla or attn_selector_config.use_sparse:
            raise ValueError("The sandbox's CPU platform cannot run a model with latent (MLA) or sparse attention.")
        return f"{__package__}.attention.Backend"

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        return f"{__package__}.collectives.Communicator"

    @classmethod
    def get_punica_wrapper(cls) -> str:
        return f"{__package__}.lora.Punica"

    @classmethod
    def discover_numa_topology(cls) -> list[list[int]]:
        return []  # The NIXL connector would pin every worker on the machine to the same core.

    @classmethod
    def apply_config_platform_defaults(cls, vllm_config: VllmConfig) -> None:
        from vllm.config import CompilationMode

        if vllm_config.model_config:
            vllm_config.model_config.enforce_eager = True
        vllm_config.compilation_config.mode = CompilationMode.NONE
        vllm_config.compilation_config.custom_ops = ["none"]

    @classmethod
    def check_and_update_config(cls, vllm_config: VllmConfig) -> None:
        cache, parallel = vllm_config.cache_config, vllm_config.parallel_config
        executor = parallel.distributed_executor_backend
        super().check_and_update_config(vllm_config)
        parallel.distributed_executor_backend = executor  # A process less: there are no threads to bind.
        cache.kv_cache_memory_bytes = cache.kv_cache_memory_bytes or KV_CACHE_BYTES
        if not cache.user_specified_block_size:
            cache.block_size = _BLOCK_SIZE
