"""Flags of the engines' own HTTP servers, which do not run under Dynamo. `make test-engines` checks the lists."""

from collections.abc import Iterator

from tandem.api.spec import Spec
from tandem.engines.base import words

_KEYS = "keys go in spec.tenants of an InferenceEndpoint"
_TLS = "TLS ends at spec.tls of an InferenceEndpoint, or at spec.router.gateway"
_ADDRESS = "clients reach port 8000 of the Service, which spec.router.service shapes"
_GATEWAY = "a Gateway in front can do that (spec.router.gateway)"
_LOGS = "the routers log requests, at the level of DYN_LOG in spec.router.podTemplate"
_TEMPLATE = "give the template's file to --custom-jinja-template in spec.engine.extraArgs"
_TOOLS = "spec.model.toolCallParser turns tool calls on"
_NONE = "no field takes its place"


def _table(remedies: dict[str, str]) -> dict[str, str]:
    return {f"--{name}": remedy for names, remedy in remedies.items() for name in words(names)}


_BOTH = {
    "api-key": _KEYS,
    "host port": _ADDRESS,
    "ssl-keyfile ssl-certfile ssl-ca-certs enable-ssl-refresh": _TLS,
    "chat-template": _TEMPLATE,
    "default-chat-template-kwargs": "send chat_template_kwargs in each request, or see --dyn-default-thinking-mode",
    "tool-call-parser": _TOOLS,
    "trust-request-chat-template tool-server": _NONE,
}
_VLLM = {
    "uds grpc": _ADDRESS,
    "ssl-cert-reqs ssl-ciphers": _TLS,
    "lora-modules": "list the adapters in spec.model.adapters",
    "enable-auto-tool-choice tool-parser-plugin tool-strict-level": _TOOLS,
    "api-server-count": "spec.router.replicas sets the number of servers",
    """allow-credentials allowed-origins allowed-methods allowed-headers root-path middleware enable-request-id-headers
    h11-max-incomplete-event-size h11-max-header-count""": _GATEWAY,
    """uvicorn-log-level disable-uvicorn-access-log disable-access-log-for-endpoints max-log-len enable-log-outputs
    enable-log-deltas log-error-stack""": _LOGS,
    """chat-template-content-format trust-request-mm-kwargs response-role return-tokens-as-token-ids
    enable-prompt-tokens-details enable-per-request-metrics enable-server-load-tracking enable-force-include-usage
    sse-keep-alive-interval enable-tokenizer-info-endpoint cohere-is-reasoning-model cohere-format
    anthropic-disabled-thinking-effort tokens-only enable-scale-out fingerprint-mode fingerprint-value
    data-parallel-supervisor-port dp-supervisor-probe-interval-s dp-supervisor-probe-timeout-s
    dp-supervisor-probe-failure-threshold disable-fastapi-docs enable-offline-docs enable-flash-late-interaction""": (
        _NONE
    ),
}
_SGLANG = {
    "admin-api-key": _KEYS,
    "ssl-keyfile-password": _TLS,
    "smg-grpc-mode grpc-mode grpc-port grpc-response-timeout-secs smg-http-sidecar-port": _ADDRESS,
    "fastapi-root-path enable-http2 http2-max-concurrent-streams http2-initial-connection-window-size": _GATEWAY,
    "log-level-http": _LOGS,
    "hf-chat-template-name": _TEMPLATE,
    """skip-server-warmup warmups completion-template file-storage-path enable-cache-report enable-response-store
    stream-response-default-include-usage""": _NONE,
}
REMEDIES = {"vllm": _table(_BOTH | _VLLM), "sglang": _table(_BOTH | _SGLANG)}
"""For each engine, its server's flags and what does their job."""
_EFFECT = {
    "vllm": "vLLM's own HTTP server, which does not run under Dynamo, so the worker exits on it",
    "sglang": "SGLang's own HTTP server, which does not run under Dynamo, so it does nothing for clients",
}
_CHECKED_IN_VLLM = ("--tool-call-parser", "--enable-auto-tool-choice")
_WITH_OWN_TOKENIZER = ("--chat-template", "--hf-chat-template-name", "--tool-call-parser")


def warnings(spec: Spec) -> Iterator[str]:
    """Not frozen with a revision, so that those of an earlier release get them too. They quote no value."""
    engine = spec.engine.name
    sources = {"engine": spec.engine.extra_args, **{role: pool.extra_args for role, pool in spec.pools.items()}}
    exempt: tuple[str, ...] = _CHECKED_IN_VLLM
    if engine == "sglang":
        own_tokenizer = any("--use-sglang-tokenizer" in arguments for arguments in sources.values())
        # Decode workers reach prefill at its --host.
        exempt = ("--host",) * spec.disaggregated + _WITH_OWN_TOKENIZER * own_tokenizer
    for owner, arguments in sources.items():
        for index, word in enumerate(arguments):
            flag = word.partition("=")[0].partition(".")[0].replace("_", "-").replace("--no-", "--", 1)
            if flag not in exempt and (remedy := REMEDIES.get(engine, {}).get(flag)):
                yield f"spec.{owner}.extraArgs[{index}]: {flag} belongs to {_EFFECT[engine]}; remove it: {remedy}"
