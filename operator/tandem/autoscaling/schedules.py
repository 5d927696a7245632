"""The floor that a pool's schedules set at one moment. The operator and the simulator both ask here."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from tandem.api.pool import Autoscaling, Pool
from tandem.api.schedule import Schedule
from tandem.api.spec import Spec
from tandem.autoscaling import cron
from tandem.autoscaling.cron import Window
from tandem.autoscaling.policy import DEFAULT_STARTUP

REASON = "Schedule"
_MARGIN, _LEAST_MARGIN = 0.1, 30
"""One start takes a little longer than another, and the routers have yet to find the replica."""
_LONGEST_LEAD = 2 * 3600
"""No worker may load for longer. A longer start was a wait for a node."""


def lead(startup: float | None) -> float:
    """How long before a window its replicas are ordered."""
    startup = DEFAULT_STARTUP if startup is None else startup
    return min(startup + max(_MARGIN * startup, _LEAST_MARGIN), _LONGEST_LEAD)


@dataclass(frozen=True)
class Floor:
    replicas: int
    """The least that the pool has while awake."""
    window: Window | None = None
    """The one that sets it, if that is not the pool's own `minReplicas`."""
    until: float = math.inf
    """When to ask again."""

    @property
    def message(self) -> str:
        return f"a schedule keeps at least {self.replicas} {self.window}"

    def under(self, scaling: Autoscaling | None) -> Autoscaling | None:
        """What the policy is to work with, so that it leaves the floor as it leaves any size."""
        raised = scaling and self.replicas > max(scaling.min_replicas, 1)
        return scaling.model_copy(update={"min_replicas": self.replicas}) if scaling and raised else scaling


def floor(pool: Pool, now: float, startup: Callable[[Schedule], float | None], begun: float = -math.inf) -> Floor:
    """`begun` is the start of a window whose replicas were already ordered. A shorter start-up does not undo that."""
    least = pool.autoscaling.min_replicas if pool.autoscaling else 0
    windows = [found for each in pool.schedules if each.min_replicas > least and (found := cron.window(each, now))]
    ordered = {window: window.start - lead(startup(window.schedule)) for window in windows}
    due = [window for window in windows if ordered[window] <= now or window.start <= begun]
    until = min((window.end if window in due else ordered[window] for window in windows), default=math.inf)
    highest = max(due, key=lambda window: (window.schedule.min_replicas, window.end), default=None)
    return Floor(highest.schedule.min_replicas if highest else pool.bounds[0], highest, until)


@lru_cache(maxsize=4096)
def _first_windows(schedule: Schedule) -> list[Window]:
    return list(islice(cron.windows(schedule, cron.CHECKED_FROM.timestamp()), cron.WEEK))


def warnings(spec: Spec, gpus: Mapping[str, int]) -> Iterator[str]:
    """`gpus` are those of one replica, by role."""

    def least(pool: Pool, now: float) -> int:
        opened = (each for each in pool.schedules if any(w.start <= now < w.end for w in _first_windows(each)))
        return max([pool.bounds[0], *(each.min_replicas for each in opened)])

    def held(window: Window) -> int:
        return sum(count * least(spec.pools[role], window.start) for role, count in gpus.items())

    budget = spec.gpu.budget
    for role, pool in spec.pools.items():
        for index, schedule in enumerate(pool.schedules):
            path = f"spec.{role}.autoscaling.schedules[{index}]"
            if pool.autoscaling and schedule.min_replicas <= pool.autoscaling.min_replicas:
                yield f"{path}: changes nothing, as the pool's own minReplicas is {pool.autoscaling.min_replicas}"
            elif budget and (needed := max(map(held, _first_windows(schedule)), default=0)) > budget:
                yield f"{path}: needs {needed} GPUs, so with a gpu.budget of {budget} some will not start"
