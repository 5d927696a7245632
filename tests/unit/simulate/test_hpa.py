"""The rival must be the real HPA's equal, or the benchmark flatters Tandem."""

from tandem.simulate.hpa import Hpa
from tests.unit.autoscaling.scaling_rig import Pool, Rig


def hpa_rig(start, utilization, startup=120):
    pool = Pool(start, {"targetGPUUtilizationPercentage": 50}, reports={"gpu_utilization": utilization})
    rig = Rig(startup=startup, prefill=pool)
    rig.scaler = Hpa()
    return rig, pool


def test_it_scales_by_the_ratio_and_counts_loading_pods_as_idle():
    rig, pool = hpa_rig(4, 0.8)
    rig.run(115, 1)
    assert [decision.replicas for decision in pool.changes] == [7]


def test_it_ignores_a_ratio_within_its_tolerance():
    rig, pool = hpa_rig(4, 0.54)
    rig.run(600, 1)
    assert pool.changes == []


def test_it_shrinks_only_after_its_five_minute_window():
    rig, pool = hpa_rig(8, 0.2)
    rig.run(280, 1)
    assert pool.desired == 8
    rig.run(30, 1)
    assert pool.desired == 4
