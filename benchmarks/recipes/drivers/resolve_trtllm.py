"""The options that Dynamo would hand to TensorRT-LLM. The engine cannot be installed, so none gets its default."""

import json
from typing import Any
from unittest import mock

import serving
from plain import plain

with mock.patch.object(serving, "serve"):
    from trtllm_driver import args

from dynamo.trtllm.utils.trtllm_utils import deep_update

# The flags that Dynamo's worker copies into the options before it lays the overrides over them.
_COPIED = """model tensor_parallel_size pipeline_parallel_size expert_parallel_size enable_attention_dp max_num_tokens
    max_seq_len max_beam_width max_batch_size guided_decoding_backend"""


def resolve(argv: list[str], *_: object) -> dict[str, Any]:
    worker = plain(vars(args.parse_args(argv)))
    options = {name: worker.pop(name) for name in _COPIED.split()}
    options |= {"moe_expert_parallel_size": options.pop("expert_parallel_size"), "backend": "pytorch"}
    deep_update(options, json.loads(worker.pop("override_engine_args") or "{}"))
    # The engine has a default for this one, so null is not the same as leaving it out.
    if options.get("cuda_graph_config", {}) is None:
        options["cuda_graph_config"] = "off"
    return options | {"worker": worker}


serving.serve(resolve)
