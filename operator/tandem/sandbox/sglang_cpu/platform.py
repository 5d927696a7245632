"""SGLang's own CPU platform, less everything that needs a compiler or its C++ kernels.

SGLang loads this module in the middle of its own imports, so the methods import what they need.
"""

from typing import Any

import torch
from sglang.srt.platforms.cpu import CpuSRTPlatform
from sglang.srt.platforms.device_mixin import PlatformEnum

from .transfer import adapt_nixl

KV_CACHE_TOKENS = 16_384
"""Unless --max-total-tokens says otherwise. SGLang's default is nearly all of the machine."""


class TorchPlatform(CpuSRTPlatform):
    _enum = PlatformEnum.OOT  # SGLang asks only an out-of-tree platform for its classes.

    def get_device(self, device_id: int | None = None) -> str:
        return "cpu"

    def apply_server_args_defaults(self, server_args: Any) -> None:
        server_args.attention_backend = "torch_native"
        server_args.max_total_tokens = server_args.max_total_tokens or KV_CACHE_TOKENS
        server_args.sleep_on_idle = True  # Otherwise the scheduler spins on a core.
        server_args.disable_overlap_schedule = True  # With it, prefill waits on a CUDA event at each prefix hit.
        if server_args.disaggregation_mode == "decode":
            server_args.disaggregation_decode_retraction_backup = "cpu_tensor"  # The default pins memory through CUDA.

    def init_backend(self) -> None:
        torch.compiler.set_stance("force_eager")
        adapt_nixl()

    def get_mha_kv_pool_cls(self) -> Any:
        from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool

        return MHATokenToKVPool

    def get_paged_allocator_cls(self) -> type:
        from .allocator import Allocator

        return Allocator
