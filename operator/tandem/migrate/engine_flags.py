"""An engine's flags: to typed fields where there are any, and otherwise to `extraArgs`."""

import re
from difflib import get_close_matches

from tandem.api.site import DYNAMO_VERSION
from tandem.engines import parsers, server_flags
from tandem.engines.base import words
from tandem.migrate import options, placeholders, weights
from tandem.migrate.draft import SECRET
from tandem.migrate.options import Option
from tandem.migrate.pool import Pool

WIRING = {
    f"--{name}"
    for name in words(
        """namespace endpoint discovery-backend store-kv request-plane event-plane kv-events-config enable-metrics
        publish-kv-events publish-metrics publish-events-and-metrics node-rank master-addr master-port headless
        dist-init-addr nccl-port distributed-executor-backend data-parallel-rank data-parallel-start-rank
        data-parallel-size-local data-parallel-address data-parallel-rpc-port data-parallel-backend
        data-parallel-hybrid-lb data-parallel-external-lb data-parallel-multi-port-external-lb base-gpu-id gpus-per-node
        disaggregation-bootstrap-port route-to-encoder encode-endpoint trtllm.gpus_per_node
        trtllm.cache_transceiver_config.backend"""
    )
}
"""How workers find each other and their router."""
_TEXTS = {
    "model.quantization": ("--quantization",),
    "kvCache.dtype": ("--kv-cache-dtype", "--trtllm.kv_cache_config.dtype"),
    "model.structuredOutputs.backend": (
        *("--structured-outputs-config.backend", "--grammar-backend", "--trtllm.guided_decoding_backend"),
    ),
}
_COUNTS = {
    "model.maxContextLength": ("--max-model-len", "--context-length", "--trtllm.max_seq_len"),
    "kvCache.blockSize": ("--block-size", "--page-size", "--trtllm.kv_cache_config.tokens_per_block"),
}
_TOOL_PARSERS = {
    "openai": "harmony",
    "gptoss": "harmony",
    "qwen3xml": "qwen3_coder",
    "qwen": "qwen25",
    "glm": "glm45",
    "llama3": "llama3_json",
    "llama4json": "llama3_json",
    "llama4pythonic": "pythonic",
    "phi4minijson": "phi4",
}
_NOT_GENERATING = words("pooling embed embedding classify score reward")
_ELSEWHERE = {
    "--download-dir": "Tandem downloads the weights; keep them on a volume with spec.model.cache",
    "--disaggregation-ib-device": "KV moves by NIXL; name its devices, with their ports, in spec.kvTransfer.devices",
    "--migration-limit": "the routers move requests; see spec.router.migrationLimit",
}


def translate(pool: Pool) -> None:
    left = pool.options
    for path, names in _TEXTS.items():
        if (option := left.get(*names)) and len(option.values) == 1 and option.text.lower() != "none":
            left.take(option.name)
            if option.text == "auto" and path == "kvCache.dtype":
                pool.ledger.carry(f"spec.{path} is the model's own without being written", option.origin)
            else:
                pool.agreed(path, option.text, option)
    for path, names in _COUNTS.items():
        if (option := left.get(*names)) and option.count:
            put = pool.agreed(path, option.count, left.left.pop(option.name))
            put.otherwise = () if pool.engine == "trtllm" and path == "kvCache.blockSize" else put.otherwise
            if option.name == "--trtllm.max_seq_len":  # It takes one value for all pools.
                put.agreed_by = ""
    for path, value, names in (
        ("model.trustRemoteCode", True, ("--trust-remote-code", "--trtllm.trust_remote_code")),
        ("model.multimodal", True, ("--enable-multimodal",)),
        ("model.multimodal", False, ("--language-model-only",)),
    ):
        if (option := left.get(*names)) and option.on:
            pool.spec(path, value, left.left.pop(option.name).origin)
    _batch(pool)
    _parsers(pool)
    _yarn(pool)
    if left.get("--is-embedding") or left.text("--runner", "--convert", "--task") in _NOT_GENERATING:
        message = "Tandem serves models that generate text, and this one embeds or scores"
        pool.ledger.warnings.append(f"{pool.server.launch.where}: {message}")


def _batch(pool: Pool) -> None:
    option = pool.options.get("--max-num-batched-tokens", "--chunked-prefill-size", "--trtllm.max_num_tokens")
    ranks = pool.data if pool.engine == "sglang" else 1  # SGLang shares its chunk among them.
    if option and option.count and option.count % (256 * ranks if pool.engine == "sglang" else 1) == 0:
        put = pool.own(("maxBatchTokens",), option.count // ranks, pool.options.left.pop(option.name).origin)
        put.otherwise = [pool.as_flag(option)]


def _squeezed(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())


def _parsers(pool: Pool) -> None:
    left = pool.options
    tools = {_squeezed(name): name for name in sorted(parsers.TOOL_CALL)} | _TOOL_PARSERS
    if dynamos := left.take("--dyn-tool-call-parser"):
        pool.spec("model.toolCallParser", dynamos.text, dynamos.origin)
    if own := left.take("--tool-call-parser"):
        name = own.text if own.text in parsers.TOOL_CALL else tools.get(_squeezed(own.text), own.text)
        put = pool.spec("model.toolCallParser", name, own.origin)
        if switch := left.take("--enable-auto-tool-choice"):
            put.origins = [own.origin, switch.origin]
    counterparts = parsers.IN_SGLANG if pool.engine == "sglang" else parsers.IN_VLLM
    own = left.get("--reasoning-parser", "--structured-outputs-config.reasoning_parser")
    if dynamos := left.take("--dyn-reasoning-parser"):
        put = pool.spec("model.reasoningParser", dynamos.text, dynamos.origin)
        if own and counterparts.get(dynamos.text) == own.text:
            put.origins = [dynamos.origin, left.left.pop(own.name).origin]
    elif own and not pool.server.launch.under_dynamo:
        names = {name: name for name in parsers.REASONING}
        names = {theirs: ours for ours, theirs in reversed(counterparts.items())} | names
        pool.spec("model.reasoningParser", names.get(own.text, own.text), left.left.pop(own.name).origin)


def _yarn(pool: Pool) -> None:
    """vLLM has lost this flag. The same settings in --hf-overrides stay as they are."""
    option = pool.options.get("--rope-scaling")
    scaling = option and option.json
    if option and isinstance(scaling, dict):
        kinds = {str(scaling.pop(key)) for key in ("rope_type", "type") if key in scaling}
        if kinds == {"yarn"} and scaling.keys() == {"factor", "original_max_position_embeddings"}:
            yarn = {"factor": scaling["factor"], "originalContextLength": scaling["original_max_position_embeddings"]}
            pool.spec("model.yarn", yarn, pool.options.left.pop(option.name).origin)


def pass_on(pool: Pool) -> None:
    """Whatever no rule has taken."""
    left, engine = pool.options, pool.engine
    if (template := left.get("--chat-template")) and not left.get("--use-sglang-tokenizer"):
        left.take(template.name)
        if weights.mount_of(pool, template.text):
            left.add(Option("--custom-jinja-template", template.values, template.origin))
        else:
            why = "the pod mounts no such file; mount it in spec.workers.podTemplate, and pass --custom-jinja-template"
            pool.ledger.drop(why, template.origin)
    if left.text("--trtllm.backend") == "pytorch":
        pool.ledger.carry("Dynamo runs no other backend", left.left.pop("--trtllm.backend").origin)
    known, served = options.vocabulary(engine), server_flags.REMEDIES.get(engine, {})
    for option in list(left.left.values()):
        root = option.name.partition(".")[0]
        positive = root.replace("--no-", "--", 1)
        if positive in served and option is not template:
            why = f"the engine's own HTTP server does not run under Dynamo: {served[positive]}"
        elif options.is_secret(option):
            why = SECRET
        elif option.name in WIRING or positive in WIRING:
            why = "Tandem connects the workers and routers itself"
        elif root in _ELSEWHERE:
            why = _ELSEWHERE[root]
        elif known and root not in (*known, "--trtllm") and not pool.own_image:
            why = f"the {engine} worker of Dynamo {DYNAMO_VERSION} has no such flag, and would exit on it"
            why += "".join(f"; did you mean {flag}?" for flag in get_close_matches(root, known, 1, 0.9))
        elif (allowed := options.choices(engine, option.name)) and _unlisted(option, allowed) and not pool.own_image:
            why = f"the {engine} worker of Dynamo {DYNAMO_VERSION} takes only {', '.join(allowed)}"
        else:
            if f"--no-{root[2:]}" in known and option.text.lower() in ("true", "false"):
                option = Option(root if option.on else f"--no-{root[2:]}", [], option.origin)  # noqa: PLW2901
            pool.add(pool.as_flag(option))
            continue
        pool.ledger.drop(why, option.origin)
    left.left.clear()


def _unlisted(option: Option, allowed: list[str]) -> bool:
    names = {_squeezed(each) for each in allowed}
    return any(_squeezed(value) not in names and not placeholders.find(value) for value in option.values)
