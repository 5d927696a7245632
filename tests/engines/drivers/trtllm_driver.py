"""Dynamo's parser for TensorRT-LLM. The engine itself is not on PyPI, so its own options pass unchecked."""

import argparse
import json
import sys
from collections import defaultdict
from types import SimpleNamespace

import serving

# All that the parser takes from the engine is the defaults of four flags.
_defaults = SimpleNamespace(model_fields=defaultdict(lambda: SimpleNamespace(default=None)))
sys.modules["tensorrt_llm"] = sys.modules["tensorrt_llm.llmapi"] = SimpleNamespace(BuildConfig=_defaults)

from dynamo.trtllm import args  # noqa: E402


def parse(argv):
    config = args.parse_args(argv)
    return {
        "mode": config.disaggregation_mode.value,
        "namespace": config.namespace,
        "served": config.served_model_name,
        "events": config.publish_kv_events,
        "serves": True,
        "gpus": config.tensor_parallel_size * config.pipeline_parallel_size,
        "data": config.tensor_parallel_size if config.enable_attention_dp else 1,
        "experts_split": (config.expert_parallel_size or 1) > 1,
        "media": {"images": config.modality.value == "multimodal"},
        "options": json.loads(config.override_engine_args or "{}"),
    }


def vocabulary():
    parser = argparse.ArgumentParser()
    args.DynamoRuntimeArgGroup().add_arguments(parser)
    args.DynamoTrtllmArgGroup().add_arguments(parser)
    return {"options": serving.options(parser)}


serving.serve(parse, vocabulary)
