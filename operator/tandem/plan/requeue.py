"""When to look again if nothing happens. Routers and clocks send no events."""

from tandem.api import keys
from tandem.api.units import epoch
from tandem.plan import hold
from tandem.plan.decisions import Decisions
from tandem.plan.snapshot import Snapshot

IDLE = 60.0
REFUSED = 15.0
SOONEST = 0.25


def requeue_after(snapshot: Snapshot, decisions: Decisions, *, refused: bool) -> float:
    routers = snapshot.ready_pods(keys.ROUTER)
    unrouted = [
        name for name in snapshot.revisions if routers and snapshot.can_serve(name) and not snapshot.routable(name)
    ]
    if unrouted and not decisions.probing:
        admitted = decisions.rollout and decisions.rollout.admitted_time
        pods = [
            *routers,
            *(pod for (name, _), members in snapshot.members.items() if name in unrouted for pod in members.pods),
        ]
        # Discovery takes a second or so. A router that stays deaf is asked less and less often.
        since = max(epoch(admitted) if admitted else 0, *(pod.since for pod in pods))
        return min(
            2.0 if decisions.rollout and not decisions.rollout.failure else REFUSED,
            max(SOONEST, (snapshot.now - since) / 10),
        )
    replacing = decisions.rollout and any(
        any(c.values()) for name, c in decisions.counts.items() if name != decisions.goal
    )
    held = decisions.rollout and decisions.goal != decisions.stable and hold.explain(snapshot, decisions.rollout)
    testing = decisions.link.holds or (decisions.link.record and decisions.link.record.result == "Running")
    if replacing or held or decisions.probing or decisions.group_restarts or testing:
        return 2.0
    return REFUSED if refused or decisions.fetching else IDLE
