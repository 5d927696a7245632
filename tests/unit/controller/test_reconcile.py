"""Whole passes, over a stand-in for the API server that stores what it is sent."""

import contextlib
import itertools
import json
from types import SimpleNamespace

import pytest

from tandem.api import keys
from tandem.api.status import Status
from tandem.controller.cache import Cache
from tandem.controller.cluster import Cluster
from tandem.controller.options import Options
from tandem.controller.reconcile import Reconciler
from tandem.controller.stored_status import readable_part
from tandem.controller.workqueue import WorkQueue

KEY = ("ns", "m")


class Rig:
    def __init__(self):
        self.writes, self.events, self.queue = [], [], WorkQueue()
        self.cache = Cache(self.queue)
        events = SimpleNamespace(post=lambda _, *event: self.events.append(event))
        self.cluster = Cluster(self, self.cache, self.queue, events, lambda _: True)
        self.reconciler = Reconciler(self.cluster, Options())
        self._versions = itertools.count(1)
        self.body = {
            "apiVersion": keys.API_VERSION,
            "kind": keys.KIND,
            "metadata": {"namespace": "ns", "name": "m", "uid": "u", "generation": 1},
            "spec": {"model": {"name": "org/model"}, "engine": {"name": "mocker"}, "decode": {"replicas": 1}},
        }
        self.change()

    def _stored(self, body):
        body["metadata"]["resourceVersion"] = str(next(self._versions))
        body["metadata"].setdefault("uid", body["metadata"]["name"])
        return json.loads(json.dumps(body))

    def change(self, **fields):
        self.body |= fields
        self.body["metadata"]["generation"] += "spec" in fields
        self.cache.put(self._stored(self.body))

    async def get(self, _):
        return json.loads(json.dumps(self.body))

    async def request(self, method, path, body, **_):
        self.writes.append(path)
        if method == "DELETE":
            return {}
        if not path.endswith("/status"):
            return self._stored(body)
        self.body["status"] = body[-1]["value"]
        return self._stored(self.body)

    async def run_pass(self):
        """Returns the paths that it wrote to."""
        self.writes = []
        await self.cluster.run_pass(self.reconciler.reconcile, KEY)
        return self.writes


@pytest.fixture
async def rig():
    rig = Rig()
    async with contextlib.aclosing(rig.reconciler):
        await rig.run_pass()
        await rig.run_pass()
        yield rig


@pytest.mark.parametrize(
    "unreadable", [{"sleep": "Dozing"}, {"pools": {"decode": {"desiredReplicas": "many"}}}, {"conditions": [{}]}]
)
async def test_an_unreadable_field_of_the_status_is_rebuilt_and_the_others_are_kept(rig, unreadable):
    rig.body["status"]["rollout"]["canaryWarning"] = "cannot be observed again"
    before = Status.model_validate(rig.body["status"])
    rig.change(status=rig.body["status"] | unreadable)
    rig.events.clear()

    assert all(path.endswith("/status") for path in await rig.run_pass())
    after = Status.model_validate(rig.body["status"])
    assert (after.rollout, after.pools, after.sleep) == (before.rollout, before.pools, None)
    assert [each.reason for each in after.conditions] == [each.reason for each in before.conditions]
    assert rig.events[0][:2] == ("Warning", "StatusRebuilt")
    assert rig.events[0][2].startswith(f"status.{next(iter(unreadable))}")
    assert await rig.run_pass() == []


@pytest.mark.parametrize("generation_moves", [True, False])
async def test_a_new_count_reaches_its_pool_in_the_first_write(rig, generation_moves):
    rig.body["metadata"]["generation"] -= not generation_moves  # As after etcd was restored.
    rig.change(spec=rig.body["spec"] | {"decode": {"replicas": 2}})
    pool, status = await rig.run_pass()
    assert "/deployments/m-decode-" in pool
    assert status.endswith("/status")
    assert rig.body["status"]["pools"]["decode"]["desiredReplicas"] == 2


async def test_an_annotation_brings_a_new_revision_although_the_generation_stays(rig):
    before = rig.body["status"]["updateRevision"]
    rig.change(metadata=rig.body["metadata"] | {"annotations": {keys.RESTART_ANNOTATION: "now"}})
    await rig.run_pass()
    assert rig.body["status"]["updateRevision"] != before


async def test_a_spec_too_deep_to_serialise_is_stalled(rig):
    deep = json.loads('{"a":' * 300 + "1" + "}" * 300)
    rig.change(spec=rig.body["spec"] | {"workers": {"podTemplate": {"spec": deep}}})
    await rig.run_pass()
    assert "levels deep" in Status.model_validate(rig.body["status"]).condition("Stalled").message
    assert await rig.run_pass() == []


def test_a_rollouts_failure_outlives_an_unreadable_value_beside_it():
    rollout = {
        "revision": "abc",
        "failure": {"reason": "CanaryFailed", "message": "no"},
        "baseline": {"a": {"decode": 3}},
    }
    status, dropped = readable_part({"rollout": rollout | {"progress": "some"}})
    assert (status, dropped) == (Status.model_validate({"rollout": rollout}), {"status.rollout.progress": "some"})
