"""Closes a revision to new requests before its last replicas go.

A request that a router has assigned to a revision cannot move to another, and fails if the last worker of a role
leaves before it gets there. So a placeholder first makes the routers pass the revision over.
"""

from tandem.api import keys
from tandem.manifests import names
from tandem.plan.observed import Workload
from tandem.plan.snapshot import Snapshot

LIMIT = 60.0
"""Seconds after which the last replicas go all the same, as when the placeholder cannot start."""


def placeholder(snapshot: Snapshot, revision: str) -> Workload | None:
    return snapshot.named(Workload, names.pool(snapshot.owner.name, keys.PLACEHOLDER, revision))


def ends(snapshot: Snapshot, revision: str) -> float:
    """When it counts as closed at the latest. 0 if it is not being closed."""
    found = placeholder(snapshot, revision)
    return found.created + LIMIT if found else 0.0


def is_open(snapshot: Snapshot, revision: str) -> bool:
    """Requests may be on their way to it."""
    if placeholder(snapshot, revision) is None:
        return bool(snapshot.routers_of(revision))
    return revision not in snapshot.probes.closed and snapshot.now < ends(snapshot, revision)
