"""vLLM's whole configuration for a command line, on the engine tests' simulated GPU."""

import os
from typing import Any
from unittest import mock

import serving
from plain import plain

with mock.patch.object(serving, "serve"):
    from vllm_driver import UsageContext, args, gpu

# Drawn anew at each start, or copies of another section.
_NOISE = (
    "instance_id",
    "engine_id",
    "data_parallel_master_port",
    "_data_parallel_master_port_list",
    "_coord_store_port",
    "target_model_config",
    "target_parallel_config",
    "draft_parallel_config",
    "engine_args",
)


def resolve(argv: list[str], under_dynamo: bool, card: list[Any]) -> dict[str, Any]:
    gpu.insert(*card)
    os.environ.setdefault("VLLM_NIXL_SIDE_CHANNEL_HOST", "127.0.0.1")  # Dynamo would look for the pod's address.
    if under_dynamo:
        config = args.parse_args(argv)
        engine, worker, rest = config.engine_args, plain(vars(config), _NOISE), []
    else:
        parser = args.FlexibleArgumentParser(add_help=False)
        parser.add_argument("--tool-call-parser")
        known, rest = args.AsyncEngineArgs.add_cli_args(parser).parse_known_args(argv)
        # Only parse_args reads dotted keys and underscores.
        known = parser.parse_args([word for word in argv if word not in rest])
        engine = args.AsyncEngineArgs.from_cli_args(known)
        worker = {
            "dyn_tool_call_parser": known.tool_call_parser,
            "dyn_reasoning_parser": known.reasoning_parser or None,
        }
    # A real image has Triton, which brings the newer model runner, and a tokenizer to look up reasoning's tokens.
    with (
        mock.patch("vllm.config.vllm.HAS_TRITON", True),
        mock.patch("vllm.config.reasoning.ReasoningConfig.initialize_token_ids"),
    ):
        whole = engine.create_engine_config(UsageContext.OPENAI_API_SERVER)
        runner = whole.use_v2_model_runner
    if not under_dynamo:
        worker["enable_multimodal"] = whole.model_config.is_multimodal_model
    return plain(whole, _NOISE) | {"v2_model_runner": runner, "worker": worker, "http_server": " ".join(rest) or None}


serving.serve(resolve)
