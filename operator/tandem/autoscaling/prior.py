"""What the sizing model says of a decode replica before any traffic has been seen."""

from collections.abc import Mapping
from itertools import accumulate

from tandem.api.keys import DECODE
from tandem.api.revision import Placement, Revision
from tandem.api.spec import Spec
from tandem.sizing import catalog, workload
from tandem.sizing.facts import ModelFacts
from tandem.sizing.gpus import GPUS
from tandem.sizing.search import in_rack
from tandem.sizing.speed import Replica

Prior = tuple[float, ...]
"""The seconds of a decode step that do not grow with the batch, near a batch of 1, 2, 4 and so on. Empty if unknown.

They are mostly the time to read the weights, so they hold for any length of request. With experts they depend on
the batch, since a larger one wakes more of them.
"""
_DOUBLINGS = 10
_UNMODELLED = 1.2
"""A pass leaves out attention, which has a fixed part too. This is the least that measured timings added."""


def of_revision(spec: Spec, revision: Revision | None, role: str) -> Prior:
    """A revision of the first release holds no facts, so its model is looked up."""
    if role != DECODE or not (revision and spec.decode.autoscaling):
        return ()
    facts = catalog.restore(revision.facts) or catalog.lookup(spec.model.name)
    return empty_itl(spec, facts, revision.resolved.pools)


def empty_itl(spec: Spec, facts: ModelFacts | None, pools: Mapping[str, Placement]) -> Prior:
    placed = pools[DECODE]
    gpu = GPUS.get(placed.gpu_type or "")
    if not (facts and gpu) or spec.engine.name == "mocker" or spec.model.speculative:
        return ()
    work = workload.of(spec, facts)
    replica = Replica(spec.engine.name, work, placed.layout, gpu, placed.gpus_per_pod, gpu.network, in_rack(spec))
    batches = [max(2**doublings / placed.layout.data, 1) for doublings in range(_DOUBLINGS)]
    fixed = [max(2 * replica.pass_seconds(batch) - replica.pass_seconds(2 * batch), 0) for batch in batches]
    return tuple(_UNMODELLED * each for each in accumulate(fixed, max))
