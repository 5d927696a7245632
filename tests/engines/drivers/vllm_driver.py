"""Dynamo's and vLLM's own parsers, and vLLM's checks on the configuration and the layers under its CUDA platform."""

# ruff: noqa: E402
import argparse
import asyncio
import contextlib
import typing
from types import SimpleNamespace
from unittest import mock

import serving  # isort: skip
import gpu
import torch

gpu.pretend()
gpu.without_kernels("vllm._C_stable_libtorch", "vllm._moe_C_stable_libtorch", "vllm._qutlass_C")
gpu.without_kernels("vllm.vllm_flash_attn._vllm_fa2_C", "vllm.vllm_flash_attn._vllm_fa3_C", "vllm.vllm_flash_attn.cute")
gpu.without_kernels("vllm._flashmla_C", "vllm._flashmla_extension_C", "vllm._flashkda_C", "vllm._deepselect_C")
gpu.without_kernels("deep_gemm", "flashinfer", "flashinfer_cubin", "cuda", "tilelang", "cutlass", "quack", "deep_ep")
gpu.without_kernels("vllm.models.kimi_k3.nvidia.ops.latent_moe_tail")
torch.ops._flashkda_C = SimpleNamespace(get_workspace_size=lambda *_: 1)
torch.ops._C = torch.ops._moe_C = mock.MagicMock()

from vllm import platforms
from vllm.platforms.cuda import NonNvmlCudaPlatform

platforms.current_platform.__class__ = NonNvmlCudaPlatform  # Importing vLLM has already handed out the object.
NonNvmlCudaPlatform.device_count = classmethod(lambda _: 8)
NonNvmlCudaPlatform.is_cumem_allocator_available = lambda _: True

from dynamo import _core
from dynamo.vllm import args
from vllm.config import set_current_vllm_config
from vllm.config.structured_outputs import StructuredOutputsBackend
from vllm.distributed import parallel_state, utils
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.reasoning import ReasoningParserManager
from vllm.usage.usage_lib import UsageContext
from vllm.v1.worker import workspace

# vLLM imports a model's code in a fresh process, to keep CUDA out of this one. That would take most of the run.
registry._run_in_subprocess = lambda inspect: inspect()


def parse(argv):
    config = args.parse_args(argv)
    engine = config.engine_args
    seen = {
        "mode": config.disaggregation_mode.value,
        "namespace": config.namespace,
        "served": config.served_model_name,
        "events": config.use_kv_events,
        "serves": not config.headless,
        "gpus": engine.tensor_parallel_size * engine.pipeline_parallel_size * engine.data_parallel_size,
        "data": engine.data_parallel_size,
        "experts_split": engine.enable_expert_parallel,
    }
    whole = engine.create_engine_config(headless=config.headless)
    media = whole.model_config.multimodal_config
    seen["media"] = media and {
        "images": config.enable_multimodal and media.get_limit_per_prompt("image") > 0,
        "embeddings": media.enable_mm_embeds,
        "asks_encoder": config.route_to_encoder,
    }
    seen["first_data_rank"] = whole.parallel_config.data_parallel_rank
    seen["reasoning"] = whole.structured_outputs_config.reasoning_parser
    if transfer := whole.kv_transfer_config:
        inner = transfer.kv_connector_extra_config.get("connectors") or [vars(transfer)]
        seen["connectors"] = {one["kv_connector"]: one["kv_role"] for one in inner}
        for name in seen["connectors"]:
            KVConnectorFactory._registry[name]
    return seen


def build(argv, card):
    gpu.insert(*card)
    config = args.parse_args(argv).engine_args.create_engine_config(UsageContext.OPENAI_API_SERVER)
    sizes = config.parallel_config
    with (
        gpu.first_rank(sizes.world_size_across_dp, parallel_state, config.model_config.dtype) as building,
        set_current_vllm_config(config),
    ):
        parallel_state.initialize_model_parallel(sizes.tensor_parallel_size, sizes.pipeline_parallel_size)
        workspace.reset_workspace_manager()
        workspace.init_workspace_manager(torch.device("meta"))
        with building(), mock.patch.object(utils, "get_pp_indices", lambda *_: (0, gpu.LAYERS)):
            initialize_model(config)
        platforms.current_platform.update_block_size_for_backend(config)
    cache = config.cache_config
    return {
        "block": cache.block_size,
        "state": cache.mamba_page_size_padded,
        "sequences": config.scheduler_config.max_num_seqs,
        "step": config.scheduler_config.max_num_batched_tokens,
        "all_to_all": sizes.all2all_backend,
        "copies": sizes.enable_eplb and sizes.eplb_config.num_redundant_experts,
        "decode_context": sizes.decode_context_parallel_size,
        "context": config.model_config.max_model_len,
        "rope": getattr(config.model_config.hf_text_config, "rope_parameters", None),
    }


def speculation(argv):
    """Triton, which is not installed here, brings the newer model runner that some methods need."""
    with mock.patch("vllm.config.vllm.HAS_TRITON", True):
        config = args.parse_args(argv).engine_args.create_engine_config().speculative_config
    return {"method": config.method, "tokens": config.num_speculative_tokens}


def vocabulary():
    from vllm.entrypoints.launchers.cli_args import make_arg_parser

    dynamo, engine = argparse.ArgumentParser(), args.FlexibleArgumentParser(add_help=False)
    args.DynamoRuntimeArgGroup().add_arguments(dynamo)
    args.DynamoVllmArgGroup().add_arguments(dynamo)
    args.AsyncEngineArgs.add_cli_args(engine)
    return {
        "options": serving.options(dynamo, engine),
        "server": serving.options(make_arg_parser(args.FlexibleArgumentParser(add_help=False))),
        "quantizations": QUANTIZATION_METHODS,
        "grammars": typing.get_args(StructuredOutputsBackend),
        "own_reasoning": ReasoningParserManager.list_registered(),
        "tool_call": _core.get_tool_parser_names(),
        "reasoning": _core.get_reasoning_parser_names(),
    }


def loop(script):
    """Dynamo's own handler under the loop guard's code, in front of an engine that repeats one token."""
    from dynamo.vllm import handlers, publisher
    from prometheus_client import generate_latest
    from vllm.outputs import CompletionOutput, RequestOutput

    released = asyncio.Event()

    async def generate(*_, **__):
        try:
            for _ in range(1000):
                yield RequestOutput("id", None, [1], None, [CompletionOutput(0, "", [7], None, None)], False)
        except GeneratorExit:  # On which vLLM aborts the request.
            released.set()
            raise

    async def read():
        handler = object.__new__(handlers.DecodeWorkerHandler)
        handler.engine_client = SimpleNamespace(generate=generate, tokenizer=mock.Mock(decode=lambda *_, **__: " the"))
        sampling = handlers.build_sampling_params({"stop_conditions": {"max_tokens": 1000}}, {})
        chunks = [chunk async for chunk in handler.generate_tokens(None, sampling, "id")]
        with contextlib.suppress(TimeoutError):  # Each generator that Dynamo drops is closed on a later turn.
            await asyncio.wait_for(released.wait(), 30)
        return {"released": released.is_set(), "tokens": len(chunks), "last": chunks[-1]}

    guard = {"__name__": "loop_guard"}
    exec(script, guard)
    guard["install"](64)
    return asyncio.run(read()) | {"metrics": generate_latest(publisher.DYNAMO_COMPONENT_REGISTRY).decode()}


if __name__ == "__main__":
    serving.serve(parse, build, speculation, vocabulary, loop)
