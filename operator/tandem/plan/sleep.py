"""Scale to zero, in an order that loses no request.

Falling: the activator starts, the Service turns to it, the routers leave (which closes their kept-alive connections),
and only then do the workers. Waking: routers and workers start, and the Service turns back once they can route.
"""

from dataclasses import dataclass
from typing import Literal

from tandem.api import keys
from tandem.plan import scheduled
from tandem.plan.observed import PoolScale
from tandem.plan.snapshot import Snapshot


@dataclass(frozen=True)
class Sleep:
    phase: Literal["Falling", "Asleep", "Waking"] | None = None
    service_target: str = keys.ROUTER
    """The role that the Service selects."""
    routers: bool = True


def step(snapshot: Snapshot, *, rolled_out: bool) -> Sleep:
    phase, spec = snapshot.status.sleep, snapshot.spec
    if spec.suspend:
        return Sleep()
    turned = snapshot.service_target == keys.ACTIVATOR
    if phase is None and turned and not any(members.asked for members in snapshot.members.values()):
        phase = "Asleep"  # Restored without its status.
    asked_for = any((scale.wanted or 0) > 1 for scale in snapshot.all(PoolScale)) or scheduled.keeps_awake(snapshot)
    may_sleep = spec.decode.sleeps and rolled_out and not (snapshot.probes.demand or asked_for)

    if phase == "Asleep" and may_sleep:
        return Sleep("Asleep", keys.ACTIVATOR, routers=False)
    if phase == "Falling" and may_sleep and turned:
        return Sleep("Falling" if snapshot.pods(keys.ROUTER) else "Asleep", keys.ACTIVATOR, routers=False)
    if phase in (None, "Falling") and may_sleep and snapshot.probes.idle:
        return Sleep("Falling", keys.ACTIVATOR if snapshot.ready_pods(keys.ACTIVATOR) else keys.ROUTER)
    awake = phase == "Waking" and any(
        snapshot.can_serve(name) and snapshot.routable(name) for name in snapshot.revisions
    )
    if phase is None or awake or (phase == "Falling" and not turned):
        return Sleep()
    return Sleep("Waking", keys.ACTIVATOR)
