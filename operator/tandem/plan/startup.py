"""Where the start of a pool's newest replica went."""

from tandem.api.startup import Startup
from tandem.api.units import epoch, timestamp
from tandem.manifests.workers import LOAD_SECONDS
from tandem.plan.replicas import PoolReplicas, Replica


def _created(replica: Replica) -> float:
    return min(pod.created for pod in replica.pods)


def measure(members: PoolReplicas, known: Startup | None) -> Startup | None:
    """Each replica is measured once, as its time of readiness moves whenever a probe fails."""
    after = epoch(known.creation_time) if known else 0.0
    fresh = [one for one in members.ready if _created(one) > after and all(pod.milestones for pod in one.pods)]
    if not fresh:
        return known
    replica = max(fresh, key=_created)
    times, name = max(
        ((pod.milestones, pod.name) for pod in replica.pods if pod.milestones), key=lambda pair: pair[0].engine_started
    )
    engine = max(pod.since for pod in replica.pods) - times.engine_started
    if engine > LOAD_SECONDS:  # The start-up probe allows no more, so it had been ready before.
        return known
    # The node's clock may differ from the API server's.
    return Startup(
        pod=name,
        creation_time=timestamp(_created(replica)),
        scheduling_seconds=max(0, round(times.scheduled - _created(replica))),
        image_seconds=max(0, round(times.engine_started - times.scheduled - times.init_seconds)),
        weights_seconds=max(0, round(times.init_seconds)),
        engine_seconds=max(0, round(engine)),
    )
