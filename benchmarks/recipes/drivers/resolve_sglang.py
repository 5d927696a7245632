"""SGLang's resolved server arguments for a command line, on the engine tests' simulated GPU."""

import argparse
from typing import Any
from unittest import mock

import serving
from plain import plain

with mock.patch.object(serving, "serve"):
    from sglang_driver import ModelConfig, _checked, args, gpu, runtime_context

from sglang.srt.arg_groups import validation_hook

_NOISE = ("random_seed",)
validation_hook.validate_ib_devices = lambda devices: devices  # It would look for them on this machine.


def resolve(argv: list[str], under_dynamo: bool, card: list[Any]) -> dict[str, Any]:
    gpu.insert(*card)
    if under_dynamo:
        config = _checked(argv)
        engine, worker = config.server_args, plain(vars(config.dynamo_args))
    else:
        runtime_context.reset_context()
        parser = argparse.ArgumentParser()
        args.ServerArgs.add_cli_args(parser)
        engine = args.ServerArgs.from_cli_args(parser.parse_args([*argv, "--device", "cuda"]))
        engine.resolve_once()
        engine.check_server_args()
        worker = {"enable_multimodal": bool(ModelConfig.from_server_args(engine).is_multimodal)}
    return plain(engine.resolved_dict(), _NOISE) | {"worker": worker}


serving.serve(resolve)
