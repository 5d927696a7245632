"""Dynamo's and SGLang's own parsers, and SGLang's checks on the configuration and the layers."""

# ruff: noqa: E402
import argparse
import asyncio
import importlib
from unittest import mock

import serving  # isort: skip
import gpu
import torch

gpu.pretend()

gpu.without_kernels("sgl_kernel", "flashinfer", "deep_gemm", "cutlass", "cuda", "tilelang", "flash_attn", "deep_ep")
torch.version.cuda = "13.0"
torch.cuda.is_available = lambda: True
torch.cuda.device_count = lambda: 8
torch.cuda.is_initialized = lambda: True

importlib.import_module("flashinfer.comm.mnnvl").CommBackend = object  # SGLang derives a class from it.

from dynamo.sglang import args
from sglang.srt import distributed, runtime_context
from sglang.srt.configs.load_config import LoadConfig
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.distributed import parallel_state
from sglang.srt.layers.dp_attention import initialize_dp_attention
from sglang.srt.layers.moe import get_moe_a2a_backend, initialize_moe_config
from sglang.srt.model_executor.model_runner_components.moe_ep_setup import check_quantized_moe_compatibility
from sglang.srt.model_loader import loader
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.utils import common

common.get_nvgpu_memory_capacity = lambda: gpu.card.total_memory / 2**20  # It would ask nvidia-smi.


def _checked(argv):
    runtime_context.reset_context()
    config = asyncio.run(args.parse_args([*argv, "--device", "cuda"]))
    config.server_args.resolve_once()
    config.server_args.check_server_args()
    return config


def parse(argv):
    config = _checked(argv)
    engine = config.server_args
    return {
        "mode": config.serving_mode.value,
        "namespace": config.dynamo_args.namespace,
        "served": engine.served_model_name,
        "events": config.dynamo_args.use_kv_events,
        "serves": engine.node_rank == 0,
        "gpus": engine.tp_size * engine.pp_size,
        "data": engine.dp_size,
        "experts_split": engine.ep_size > 1,
        "reasoning": engine.reasoning_parser,
        "media": {
            "images": (engine.limit_mm_data_per_request or {}).get("image") != 0 and bool(engine.enable_multimodal),
            "hosts": engine.allowed_media_domains,
        },
        "transfer": engine.disaggregation_transfer_backend,
    }


def build(argv, card):
    gpu.insert(*card)
    engine = _checked(argv).server_args
    runtime_context.publish(engine, role="scheduler", ranks=runtime_context.SpawnRanks(0, gpu_id=0))
    sizes, model = runtime_context.get_parallel(), ModelConfig.from_server_args(engine)
    initialize_moe_config()
    check_quantized_moe_compatibility(
        model_config=model, tp_size=sizes.tp_size, moe_ep_size=sizes.moe_ep_size, moe_dp_size=sizes.moe_dp_size
    )
    with gpu.first_rank(sizes.tp_size * sizes.pp_size, parallel_state, model.dtype) as building:
        sizes.override_permanently(world_group=parallel_state._WORLD)
        parallel_state.initialize_model_parallel()
        initialize_dp_attention(engine)
        quantization = loader._get_quantization_config(model, LoadConfig())
        with building(), mock.patch.object(distributed, "get_pp_indices", lambda *_: (0, gpu.LAYERS)):
            loader._initialize_model(model, LoadConfig(), quantization)
    return {
        "requests": runtime_context.get_schedule().max_running_requests,
        "all_to_all": get_moe_a2a_backend().value,
        "copies": engine.enable_eplb and engine.ep_num_redundant_experts,
        "method": engine.speculative_algorithm,
        "tokens": engine.speculative_num_draft_tokens,
    }


def vocabulary():
    parser = argparse.ArgumentParser()
    args.DynamoRuntimeArgGroup().add_arguments(parser)
    args.DynamoSGLangArgGroup().add_arguments(parser)
    engine = argparse.ArgumentParser(add_help=False)
    args.ServerArgs.add_cli_args(engine)
    return {"options": serving.options(parser, engine), "own_reasoning": list(ReasoningParser.DetectorMap)}


serving.serve(parse, build, vocabulary)
