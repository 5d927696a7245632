"""The names of Dynamo's parsers for tool calls and reasoning. `make test-engines` compares them with Dynamo's own."""

import json

from tandem.api.spec import Spec
from tandem.engines.base import Report, words

_BOTH = words(
    """deepseek-v4 deepseek_v3 deepseek_v3_1 deepseek_v3_2 deepseek_v4 deepseek_v41 deepseekv4 gemma-4 gemma4 glm45
    glm47 inkling kimi-k3 kimi_k2 kimi_k25 kimi_k3 minimax-m3 minimax_m2 minimax_m3 mistral muse muse_glimmer
    nemotron_deci nemotron_nano qwen3 qwen3_coder"""
)
TOOL_CALL = _BOTH | words("default harmony hermes jamba llama3_json minimax-m3-nom minimax_m3_nom phi4 pythonic qwen25")
REASONING = _BOTH | words("basic deepseek_r1 gpt_oss granite kimi minimax_append_think nemotron3 nemotron_v3 step3")

# An engine needs a reasoning parser of its own, or it applies a grammar before the model has finished reasoning.
# For each of Dynamo's names, vLLM's and SGLang's. Those left out have no counterpart that finds the end of reasoning.
_COUNTERPARTS = {
    "deepseek_r1": ("deepseek_r1", "deepseek-r1"),
    "deepseek_v3 deepseek_v3_1 deepseek_v3_2": ("deepseek_v3", "deepseek-v3"),
    "deepseek_v4 deepseek-v4 deepseekv4": ("deepseek_v4", "deepseek-v4"),
    "deepseek_v41": ("deepseek_v41", "deepseek-v41"),
    "gemma4 gemma-4": ("gemma4", "gemma4"),
    "glm45": ("glm45", "glm45"),
    "glm47": ("glm47", "glm45"),
    "gpt_oss": ("openai_gptoss", "gpt-oss"),
    "inkling": ("inkling", "inkling"),
    "kimi": (None, "kimi"),
    "kimi_k2 kimi_k25": ("kimi_k2", "kimi_k2"),
    "kimi_k3 kimi-k3": ("kimi_k3", "kimi_k3"),
    "minimax_append_think": ("minimax_m2_append_think", "minimax-append-think"),
    "minimax_m2": ("minimax_m2", "minimax"),
    "minimax_m3 minimax-m3": ("minimax_m3", "minimax-m3"),
    "mistral": ("mistral", "mistral"),
    "muse muse_glimmer": ("muse_glimmer", "muse"),
    "nemotron3 nemotron_nano nemotron_v3": ("nemotron_v3", "nemotron_3"),
    "qwen3 qwen3_coder": ("qwen3", "qwen3"),
    "step3": ("step3", "step3"),
}
IN_VLLM = {name: own for names, (own, _) in _COUNTERPARTS.items() for name in names.split() if own}
IN_SGLANG = {name: own for names, (_, own) in _COUNTERPARTS.items() for name in names.split()}
_VOCABULARY = "TIKTOKEN_ENCODINGS_BASE"


def check(spec: Spec, report: Report) -> None:
    report.one_of(spec, "spec.model.toolCallParser", spec.model.tool_call_parser, TOOL_CALL)
    report.one_of(spec, "spec.model.reasoningParser", spec.model.reasoning_parser, REASONING)


def router_warnings(spec: Spec) -> list[str]:
    """Not frozen with a revision, since the remedy changes only the router."""
    if spec.model.tool_call_parser != "harmony" and spec.model.reasoning_parser != "gpt_oss":
        return []
    if f'"{_VOCABULARY}"' in json.dumps(spec.router.pod_template, default=str):
        return []
    return [
        "spec.router.podTemplate: the gpt-oss parsers download a vocabulary from OpenAI at first use, and without "
        "internet access tool calls come back empty; mount a folder with o200k_base.tiktoken in the router, and set "
        f"{_VOCABULARY} to it"
    ]
