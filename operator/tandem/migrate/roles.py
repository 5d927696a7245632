"""Which servers belong to one deployment, and what each of them is there."""

import re

from tandem.api.keys import DECODE, ENCODE, PREFILL
from tandem.engines import server_flags
from tandem.migrate import engine_flags, weights
from tandem.migrate.draft import POOLS
from tandem.migrate.kv import TRANSFER
from tandem.migrate.pool import Pool

_SWITCHES = {
    "--is-prefill-worker": PREFILL,
    "--is-decode-worker": DECODE,
    "--multimodal-encode-worker": ENCODE,
    "--multimodal-decode-worker": DECODE,
}
_AGGREGATED = ("agg", "aggregated", "null", "prefill_and_decode", "pd")
_RANKS = ("--node-rank", "--data-parallel-start-rank", "--data-parallel-rank")


def assign(pools: list[Pool]) -> None:
    """Leaves the role empty for a server that does both phases. Flags count most, and names least."""
    for pool in pools:
        left, server = pool.options, pool.server
        said = [role for flag, role in _SWITCHES.items() if left.get(flag)]
        flags = [left.take(flag) for flag in _SWITCHES]
        if (mode := left.text("--disaggregation-mode")) in (*POOLS, *_AGGREGATED):
            said.insert(0, mode if mode in POOLS else "")
            flags.append(left.take("--disaggregation-mode"))
        pool.ledger.carry("tells the worker's role", *(each.origin for each in flags if each))
        if said and server.role and said[0] not in ("", server.role):
            message = f"the manifest calls it {server.role}, but its flags make it {said[0]}"
            pool.ledger.warnings.append(f"{server.launch.where}: {message}")
        by_connector = {"kv_producer": PREFILL, "kv_consumer": DECODE}.get(left.text(f"{TRANSFER}.kv_role"))
        named = set(re.findall("prefill|decode", server.launch.hint.lower()))
        by_name = named.pop() if len(named) == 1 and (server.launch.under_dynamo or left.under(TRANSFER)) else ""
        pool.role = said[0] if said else server.role or by_connector or by_name
        ranked = any((option := left.get(flag)) and option.count for flag in _RANKS)
        server.follower = server.follower or ranked or bool(left.get("--headless"))
    undecided = [
        each for each in pools if not each.role and each.options.text(f"{TRANSFER}.kv_connector") == "NixlConnector"
    ]
    if len(undecided) == 2 == len(pools) and not undecided[1].server.follower:
        undecided[0].role, undecided[1].role = PREFILL, DECODE
        pools[0].ledger.warnings.append("nothing says which server is prefill, so the first was taken for it")


def group(pools: list[Pool]) -> list[list[Pool]]:
    """Servers that stand side by side are one deployment if they are its roles, ranks or equal replicas."""
    groups: list[list[Pool]] = []
    for pool in pools:
        for members in reversed(groups):
            first = members[0]
            if model_of(first) == model_of(pool) and (
                pool.server.follower
                or (pool.server.main and any(pool.server.main is each.server.main for each in members))
                or (pool.role and any(each.role for each in members))
                or (PREFILL in (pool.role, first.role) and all(each.role != pool.role for each in members))
                or (pool.role == first.role and _settings(pool) == _settings(first))
            ):
                members.append(pool)
                break
        else:
            groups.append([pool])
    return groups


def model_of(pool: Pool) -> tuple[str, str]:
    return pool.engine, weights.address(pool.server, pool.options)


def _settings(pool: Pool) -> dict[str, list[str]]:
    local = {*engine_flags.WIRING, *server_flags.REMEDIES.get(pool.engine, ())}
    return {name: option.values for name, option in pool.options.left.items() if name.partition(".")[0] not in local}


def complete(pools: list[Pool]) -> None:
    """Gives every server of one deployment a role. There is always a decode pool."""
    for pool in pools:
        pool.role = pool.role or DECODE
    if all(pool.role != DECODE for pool in pools):
        message = f"the input has only a {pools[0].role} worker, which was made a pool that does both phases"
        pools[0].ledger.warnings.append(f"{message}; put the decode worker in the same file to get both")
        lone = pools[0].role
        for pool in pools:
            pool.role = DECODE if pool.role == lone else pool.role
    for pool in pools:
        pool.disaggregated = any(each.role == PREFILL for each in pools)
