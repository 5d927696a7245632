"""A Scaler in closed loop with pools that obey simple physics, on a virtual clock."""

import math
from collections import deque
from dataclasses import dataclass, field, replace

from tandem.api.pool import Autoscaling
from tandem.api.spec import Slo
from tandem.api.status import Learned
from tandem.autoscaling.policy import PoolState, Scaler
from tandem.autoscaling.signals import PERIOD, PoolSample, Sample


@dataclass
class Pool:
    """As prefill, a replica serves one request a second. As decode, it holds 100 and slows down as it fills."""

    desired: int
    targets: dict | None = field(default_factory=dict)
    """None: a fixed pool."""
    reports: dict = field(default_factory=dict)
    """Signals to report in place of the true ones."""
    budget: int = 1000
    nodes: int = 1000
    queue: float = 0
    queue_limit: float = math.inf
    scaled_at: float | None = None
    learned: Learned | None = None
    prior: tuple = (0.010,)
    cliff: int = 0
    """On fewer replicas than this, the ITL doubles."""

    def __post_init__(self):
        self.ready_at = [0] * self.desired
        self.utilization = deque([0.0] * 7, maxlen=7)
        self.changes = []

    def serve(self, role, rate, now):
        ready = sum(at <= now for at in self.ready_at[: self.nodes])
        most = ready if role == "prefill" else ready * 100 / (250 * 0.030)
        served = min(rate + self.queue / PERIOD, most)
        self.queue += (rate - served) * PERIOD
        excess = max(self.queue - self.queue_limit * ready, 0)
        self.queue, self.refused = self.queue - excess, excess / PERIOD
        self.wait = self.queue / most
        if role == "prefill":
            held, kv = served, 0.01
            self.utilization.append(served / ready)
        else:  # replies of 250 tokens; ITL is 10 ms, and 0.2 ms more for each request on the replica
            self.itl = (0.020 if ready < self.cliff else 0.010) / (1 - 0.0002 * 250 * served / ready)
            held = served * 250 * self.itl
            kv = held / ready / 100
            self.utilization.append(0.98 if served else 0)
        self.seen = PoolSample(
            ready, self.desired - ready, self.queue, self.queue + held, self.utilization[0], "DCGM", kv
        )
        return replace(self.seen, **self.reports)


class Rig:
    def __init__(self, *, startup=120, slo=None, **pools):
        self.startup, self.pools = startup, pools
        self.slo = Slo.model_validate(slo or {})
        self.scaler = Scaler()
        self.now = 0.0
        self.decisions = {}

    def run(self, seconds, rate, *, sampled=True, **reports):
        """`rate` is requests a second, or a function of the time."""
        for _ in range(round(seconds / PERIOD)):
            self.now += PERIOD
            arrivals = rate(self.now) if callable(rate) else rate
            pools = {role: pool.serve(role, arrivals, self.now) for role, pool in self.pools.items()}
            sample = Sample(
                self.now,
                pools,
                in_flight=sum(pool.seen.in_flight for pool in self.pools.values()),
                requests_per_second=arrivals,
                refused_per_second=sum(pool.refused for pool in self.pools.values()),
                ttft_seconds=sum(pool.wait for pool in self.pools.values()) + 0.1 if arrivals else None,
                itl_seconds=self.pools["decode"].itl if arrivals and "decode" in self.pools else None,
            )
            if sampled:
                self.scaler.observe(replace(sample, **reports))
            states = {role: self._state(pool) for role, pool in self.pools.items()}
            self.decisions = self.scaler.decide(states, self.slo, self.now)
            for role, decision in self.decisions.items():
                self._scale(self.pools[role], decision)

    def _state(self, pool):
        scaling = None if pool.targets is None else Autoscaling.model_validate({"maxReplicas": 32} | pool.targets)
        unschedulable = max(pool.desired - pool.nodes, 0)
        return PoolState(scaling, pool.desired, pool.scaled_at, self.startup, unschedulable, pool.learned, pool.prior)

    def _scale(self, pool, decision):
        count, pool.learned = min(decision.replicas, pool.budget), decision.learned
        if count != pool.desired:
            pool.ready_at = (pool.ready_at + [self.now + self.startup] * count)[:count]
            pool.desired, pool.scaled_at = count, self.now
            pool.changes.append(decision)
