"""The engines' KV connectors: NIXL between the pools, and offloading to host memory."""

from tandem.api.keys import PREFILL
from tandem.migrate.ledger import Node, whole
from tandem.migrate.options import Option
from tandem.migrate.pool import Pool

TRANSFER = "--kv-transfer-config"
_EXTRA = f"{TRANSFER}.kv_connector_extra_config"
_ROLES = ("kv_both", "kv_producer", "kv_consumer")
_NIXL_ONLY = "Tandem moves KV with NIXL, and offloads it with spec.kvCache.offload"


def translate(pool: Pool) -> None:
    left = pool.options
    for option in filter(None, (left.take("--connector"), left.take("--disaggregation-transfer-backend"))):
        if option.text == "nixl" and pool.disaggregated:
            pool.ledger.carry("spec.prefill, which brings NIXL", option.origin)
        else:
            pool.ledger.drop(_NIXL_ONLY, option.origin)
    _connector(pool)
    if (
        (size := left.get("--kv-offloading-size"))
        and size.count
        and left.text("--kv-offloading-backend") in ("", "native")
    ):
        taken = filter(None, (left.take(size.name), left.take("--kv-offloading-backend")))
        _offload(pool, (size.count << 30) * _ranks(pool), *(each.origin for each in taken))
    size, switch = left.get("--hicache-size"), left.get("--enable-hierarchical-cache")
    if size and size.count and switch and (pool.role == PREFILL or not pool.disaggregated):
        taken_flags = [left.left.pop(each.name) for each in (switch, size)]
        pool.agreed("kvCache.offload", {"cpuMemory": f"{size.count * pool.gpus}G"}, *taken_flags)
    if (size := left.get("--trtllm.kv_cache_config.host_cache_size")) and size.count:
        pool.agreed("kvCache.offload", {"cpuMemory": _quantity(size.count * pool.gpus)}, left.left.pop(size.name))


def _ranks(pool: Pool) -> int:
    return max(1, pool.data // pool.nodes)


def _offload(pool: Pool, size: int, *origins: Node) -> None:
    pool.agreed("kvCache.offload", {"cpuMemory": _quantity(size)}).origins = origins


def _quantity(size: int) -> str:
    units = {"Gi": 2**30, "G": 10**9, "Mi": 2**20, "": 1}
    return next(f"{size // unit}{name}" for name, unit in units.items() if size % unit == 0)


def _connector(pool: Pool) -> None:
    left, ledger = pool.options, pool.ledger
    name = left.text(f"{TRANSFER}.kv_connector")
    named = [f"{TRANSFER}.kv_connector"] + [f"{TRANSFER}.kv_role"] * (left.text(f"{TRANSFER}.kv_role") in _ROLES)

    def origins(*names: str) -> list[Node]:
        return [option.origin for option in map(left.take, names) if option]

    if name == "NixlConnector" and pool.disaggregated:
        ledger.carry("spec.prefill, which brings NIXL", *origins(*named))
    elif name == "OffloadingConnector" and (size := whole(left.text(f"{_EXTRA}.cpu_bytes_to_use"))):
        _offload(pool, size * _ranks(pool), *origins(*named, f"{_EXTRA}.cpu_bytes_to_use"))
    elif name == "MultiConnector" and pool.disaggregated and (listed := left.take(f"{_EXTRA}.connectors")):
        ledger.carry("spec.prefill, which brings NIXL", *origins(*named))
        _several(pool, listed)
    elif name == "NixlConnector":
        pool.drop("there is no other pool to move KV to; add spec.prefill", TRANSFER)
    elif pool.disaggregated:
        pool.drop(_NIXL_ONLY, TRANSFER)
    elif name:
        ledger.warnings.append(f"{pool.server.launch.where}: check that the workers' image has the {name}")


def _several(pool: Pool, listed: Option) -> None:
    for connector in listed.origin.items:
        named, size = (connector["kv_connector"], connector["kv_role"]), connector["kv_connector_extra_config"]
        if named[0].text == "NixlConnector":
            pool.ledger.carry("spec.prefill, which brings NIXL", *named)
        elif named[0].text == "OffloadingConnector" and (count := size["cpu_bytes_to_use"].count):
            _offload(pool, count * _ranks(pool), *named, size["cpu_bytes_to_use"])
