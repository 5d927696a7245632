"""Rolls edits out on one deployment under load, and records what became of each."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.gates.cases import Scene
from benchmarks.gates.load import MODEL, Load
from tandem.api import keys
from tandem.api.base import Json
from tandem.api.status import Failure, Status
from tandem.api.units import epoch
from tandem.sandbox.namespace import Namespace, current_conditions
from tandem.sandbox.waiting import wait_until

WARM_UP = 60
"""Requests before each edit."""
_TIMEOUT = 900


@dataclass(frozen=True)
class Result:
    failure: Failure | None
    """None if the revision was promoted."""
    live_seconds: float | None
    """From its first traffic to its rollback or the end of its hold. None if it never had any."""
    past_hold: bool
    requests: int
    served: int
    """Requests that the new revision answered whole."""
    lost: int


def _merged(base: Json, patch: Json) -> Json:
    deep = {key: _merged(base.get(key, {}), value) for key, value in patch.items() if isinstance(value, dict)}
    return base | patch | deep


class Rollouts:
    def __init__(self, namespace: Namespace, name: str, scene: Scene) -> None:
        self.namespace, self.name, self._scene = namespace, name, scene

    def apply(self, edit: Json) -> None:
        base = {"model": {"name": MODEL}, "engine": {"name": "mocker"}, "router": {"replicas": 1}}
        spec = _merged(base | self._scene.spec, edit)
        self.namespace.apply(
            {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": {"name": self.name}, "spec": spec}
        )

    def status(self) -> Status | None:
        """None until the operator has seen the spec."""
        body = self.namespace.get(keys.KIND, self.name)
        return Status.model_validate(body["status"]) if body and current_conditions(body) else None

    @contextmanager
    def serving(self, seed: int = 0) -> Iterator[Load]:
        self.apply({})
        self.namespace.wait_for(self.name, timeout=_TIMEOUT)
        with Load(self.namespace.service_url(self.name), self._scene.shape, seed) as load:
            yield load

    def roll(self, load: Load, edit: Json, warm_up: int = WARM_UP) -> Result:
        first = len(load.sent)
        wait_until(lambda: len(load.sent) >= first + warm_up, "traffic before the edit", _TIMEOUT)
        known = {sent.reply.decode_worker for sent in load.sent}
        began, record = time.time(), None
        self.apply(edit)
        while True:
            status = wait_until(self.status, timeout=_TIMEOUT)
            record = status.rollout or record
            if status.rollout is None or status.rollout.failure:
                break
            assert time.time() - began < _TIMEOUT, status
            time.sleep(0.5)
        assert record, "the edit started no rollout"
        ended = time.time()
        if record.failure:
            self._wait_until_gone(record.revision)
        during = [sent for sent in list(load.sent) if sent.began >= began]
        until = epoch(record.hold_passed_time) if record.hold_passed_time and not record.failure else ended
        return Result(
            failure=record.failure,
            live_seconds=until - epoch(record.admitted_time) if record.admitted_time else None,
            past_hold=record.hold_passed_time is not None,
            requests=len(during),
            served=sum(sent.whole and sent.reply.decode_worker not in known for sent in during),
            lost=sum(not sent.whole for sent in during),
        )

    def _wait_until_gone(self, revision: str) -> None:
        """What the failed revision still holds is part of its cost."""
        selector = f"{keys.DEPLOYMENT_LABEL}={self.name},{keys.REVISION_LABEL}={revision}"
        wait_until(lambda: not self.namespace.list("pod", selector), f"revision {revision} to go", _TIMEOUT)
