"""Dynamo's frontend, as `spec.router`."""

from tandem.engines.base import words
from tandem.migrate import environment, options, pods
from tandem.migrate.draft import SECRET
from tandem.migrate.pool import Pool

_MODES = {"kv": "KV", "round-robin": "RoundRobin", "random": "Random", "least-loaded": "LeastLoaded"}
_CREDITS = ("--router-kv-overlap-score-credit", "--router-kv-overlap-score-weight", "--kv-overlap-score-weight")
_WIRING = words(
    """--http-port --http-host --namespace --namespace-prefix --discovery-backend --store-kv --request-plane
    --event-plane --model-name --model-path --kv-cache-block-size"""
)


def translate(pool: Pool) -> None:
    left, ledger = pool.options, pool.ledger
    environment.as_flags(pool)
    pods.image(pool)
    mode = left.take("--router-mode")
    name = _MODES.get(mode.text.replace("_", "-").lower()) if mode else "RoundRobin"
    if not mode:
        pool.own(("mode",), name)
        ledger.warnings.append(
            "spec.router.mode: RoundRobin is Dynamo's default; remove it to route by cached prefixes"
        )
    elif name == "KV":
        ledger.carry("spec.router.mode is KV without being written", mode.origin)
    elif name:
        pool.own(("mode",), name, mode.origin)
    else:
        ledger.drop(f"spec.router.mode is one of {', '.join(_MODES.values())}", mode.origin)
    if (limit := left.get("--migration-limit")) and limit.count is not None:
        pool.own(("migrationLimit",), limit.count, left.left.pop(limit.name).origin)
    if (credit := left.get(*_CREDITS)) and type(credit.json) in (int, float) and name == "KV":
        pool.own(("cacheCredit",), credit.json, left.left.pop(credit.name).origin)
    if (anthropic := left.get("--enable-anthropic-api")) and anthropic.on:
        pool.own(("anthropicAPI",), True, left.left.pop(anthropic.name).origin)
    pool.drop("Tandem connects the workers and routers itself", *sorted(_WIRING))
    for option in left.left.values():
        if options.is_secret(option):
            ledger.drop(SECRET, option.origin)
        else:
            pool.add(pool.as_flag(option))
    replicas = pool.server.replicas
    if replicas.count == 2:
        ledger.carry("spec.router.replicas is 2 without being written", replicas)
    elif replicas.count:
        pool.own(("replicas",), replicas.count, replicas)
    environment.translate(pool)
    pods.translate(pool)
