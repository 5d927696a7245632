"""What a link test's findings mean, and how to say so."""

from pydantic import ValidationError

from tandem.api.base import Stored
from tandem.api.link_test import LinkTest, LinkTestStatus
from tandem.plan.observed import Pod

BROKEN, CORRUPT, USES_TCP, TOO_SLOW = "LinkTestFailed", "LinkCorrupt", "LinkUsesTCP", "LinkTooSlow"
_REMEDIES = {
    BROKEN: "Check kvTransfer, the NICs, and any firewall between the nodes",
    CORRUPT: "Check these nodes' NICs, cables and drivers",
    USES_TCP: "Check kvTransfer.resources and devices, and the nodes' drivers",
    TOO_SLOW: "Repair the link, or lower spec.kvTransfer.linkTest.minGigabytesPerSecond",
}


class _Findings(Stored):
    """As `manifests/scripts/link_test.py` reports them."""

    gigabytes_per_second: float
    corrupt_blocks: int
    transports: list[str]
    memory: str
    slowest_gpu: int


def failed(record: LinkTestStatus, reason: str, message: str) -> LinkTestStatus:
    return record.model_copy(update={"result": "Failed", "reason": reason, "message": message})


def measured(record: LinkTestStatus, reader: Pod, source: Pod | None, asked: str) -> LinkTestStatus:
    """Takes in the reader's report. `asked` is the revision's transport. The speed is left to `against`."""
    try:
        found = _Findings.model_validate_json(reader.report)
    except ValidationError:
        return failed(record, BROKEN, f"pod {reader.name} left a report that cannot be read")
    transport = "+".join(found.transports) or None
    into = f"GPU {found.slowest_gpu}" if found.memory == "GPU" else "host memory"
    message = (
        f"{found.gigabytes_per_second:g} GB/s over {transport or 'a transport that UCX did not name'}, "
        f"from {source.node if source else 'another node'} to {into} on {reader.node}"
    )
    record = record.model_copy(update={"gigabytes_per_second": found.gigabytes_per_second, "transport": transport})
    if found.corrupt_blocks:
        return failed(record, CORRUPT, f"{found.corrupt_blocks} blocks arrived with wrong bytes, at {message}")
    if asked != "TCP" and "tcp" in found.transports:
        return failed(record, USES_TCP, f"{asked} was asked for, but the data went at {message}")
    return record.model_copy(update={"result": "Passed", "message": message})


def against(record: LinkTestStatus, wish: LinkTest | None) -> LinkTestStatus:
    """Judged on every pass, so that another minimum needs no new transfer."""
    if record.gigabytes_per_second is None or record.reason not in (None, TOO_SLOW):
        return record
    slow = wish is not None and record.gigabytes_per_second < wish.min_gigabytes_per_second
    return record.model_copy(update={"result": "Failed" if slow else "Passed", "reason": TOO_SLOW if slow else None})


def finding(record: LinkTestStatus, wish: LinkTest | None) -> str:
    if wish and record.reason == TOO_SLOW:
        return f"{record.message}, which is below the minimum of {wish.min_gigabytes_per_second:g} GB/s"
    return record.message.rstrip(". ")


def remedy(record: LinkTestStatus) -> str:
    return _REMEDIES.get(record.reason or "", "")
