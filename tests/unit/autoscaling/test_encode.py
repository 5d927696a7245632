"""An encode pool follows the images that reach it, and not the routers' whole traffic."""

import pytest

from tandem.autoscaling.signals import PoolSample, Sample
from tests.unit.autoscaling.scaling_rig import Pool, Rig


class Encoders(Pool):
    """A replica encodes one image a second."""

    images = 0.0

    def serve(self, role, rate, now):
        self.reports = {"requests_per_second": self.images, "kv_utilization": None}
        return super().serve("prefill", self.images, now)


@pytest.fixture
def rig():
    rig = Rig(encode=Encoders(2), decode=Pool(8, None))
    rig.pools["encode"].images = 1.2
    rig.run(1800, 10)
    return rig


def test_it_grows_and_shrinks_with_the_share_of_images(rig):
    encode = rig.pools["encode"]
    before, encode.images = encode.desired, 8
    rig.run(1800, 10)
    assert 8 < encode.desired <= 12 and encode.queue < 1
    encode.images = 1.2
    rig.run(7200, 10)
    assert encode.desired <= before + 1


def test_a_surge_of_text_leaves_it_alone(rig):
    encode = rig.pools["encode"]
    encode.changes.clear()
    rig.run(600, 80)
    assert encode.changes == []


def test_the_routers_refusals_are_never_put_down_to_it():
    pools = {"encode": PoolSample(1, queue_depth=9), "decode": PoolSample(1, queue_depth=1)}
    sample = Sample(0, pools, refused_per_second=3)
    assert [sample.refused_by(pool) for pool in pools.values()] == [0, 3]
