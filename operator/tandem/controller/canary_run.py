"""Takes one rollout's first pair from ready to admitted: probes it, then waits for the live routers to prepare."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tandem.api import keys
from tandem.api.fidelity import Fidelity
from tandem.api.revision import Revision
from tandem.api.status import Failure
from tandem.controller import adapter_watch, fidelity
from tandem.dataplane import canary, routing
from tandem.dataplane.collector import Worker
from tandem.dataplane.http import Http
from tandem.manifests import names
from tandem.plan import adapters, admission
from tandem.plan.decisions import Decisions
from tandem.plan.observed import Pod
from tandem.plan.snapshot import Attempt, CanaryResult, Snapshot

_TRIES = 3
_PAUSE = 3.0
_POLL = 0.25
_PLACEHOLDER_WAIT = 15.0
_ACTIVATION_POLLS = 120
_SETTLE = 1.0
"""For what a router does not show: the last step of building a route, and in modes other than KV all of it."""
_NO_PLACEHOLDER = (
    "Not every router saw the canary's placeholder, so a few requests may have got 503 as the revision was admitted. "
    "Check spec.router.image and podTemplate."
)


@dataclass(frozen=True)
class Baseline:
    """The last good revision, behind a router that sees no other."""

    revision: Revision
    router: str
    namespace: str


@dataclass(frozen=True)
class CanaryTarget:
    """The new revision, behind a router that sees no other."""

    revision: Revision
    router: str
    namespace: str
    decode: Sequence[Worker]
    baseline: Baseline | None
    stable: Revision
    fidelity: Fidelity | None
    """None in a rollback by hand, which is not compared with the revision that it replaces."""


def _namespace(snapshot: Snapshot, revision: str) -> str:
    return f"{names.dynamo_namespace(snapshot.owner.name)}-{revision}"


def _router(snapshot: Snapshot, revision: str) -> str | None:
    return next((pod.ip for pod in snapshot.ready_pods(keys.CANARY) if pod.revision == revision), None)


def _target(snapshot: Snapshot, name: str, stable: str, decode: Sequence[Worker]) -> CanaryTarget | None:
    router, baseline = _router(snapshot, name), None
    settings = None if snapshot.rollback else snapshot.spec.rollout.canary.fidelity
    if router is None:
        return None
    if admission.wants_baseline(snapshot, stable):
        if (old := _router(snapshot, stable)) is None:
            return None
        baseline = Baseline(snapshot.revisions[stable], old, _namespace(snapshot, stable))
    elif settings and settings.max_divergence is not None and _starting(snapshot, stable):
        return None
    new, last_good = snapshot.revisions[name], snapshot.revisions[stable]
    return CanaryTarget(new, router, _namespace(snapshot, name), decode, baseline, last_good, settings)


def _starting(snapshot: Snapshot, revision: str) -> bool:
    """It does not serve, but nothing says that it will not, as when a deployment wakes into a rollout."""
    pools = [snapshot.members[revision, role].pods for role in snapshot.revisions[revision].templates]
    hopeful = all(any(not (pod.terminating or pod.diagnosis or pod.restarts) for pod in pods) for pods in pools)
    return hopeful and not snapshot.can_serve(revision)


class CanaryRun:
    """`follow` takes each pass's view. `probe` and `await_routers` are repeated while `probing` and `preparing`."""

    def __init__(self, http: Http, wake: Callable[[], None], config_map: fidelity.ReadConfigMap) -> None:
        self._http, self._wake, self._config_map = http, wake, config_map
        self.key: Attempt | None = None
        self.result: CanaryResult | None = None
        self.prepared = False
        self._target: CanaryTarget | None = None
        self._passed = self._whole = self._placeholder = False
        self._routers: list[str] = []
        self._namespace = self._served_name = ""
        self._pods: list[Pod] = []
        self._with_adapters: tuple[list[Pod], list[Pod]] = [], []
        self._probed: dict[str, Pod] = {}
        """By uid, as they were when the first request was sent."""

    @property
    def probing(self) -> bool:
        return self._target is not None and self.result is None and not self._passed

    @property
    def preparing(self) -> bool:
        return self._passed and self._whole and not self.prepared

    def follow(self, snapshot: Snapshot, decisions: Decisions, decoders: Callable[[str], Sequence[Worker]]) -> bool:
        """True if it is another attempt than before, so that what runs for that one has to stop."""
        record, stable = decisions.rollout if decisions.probing else None, decisions.stable
        before, self.key = self.key, Attempt(record.revision, record.attempt) if record else None
        if self.key != before:
            self.result, self.prepared, self._probed = None, False, {}
        if not (record and stable):
            self._target, self._passed, self._pods = None, False, []
            return self.key != before
        name, revision = record.revision, snapshot.revisions[record.revision]
        self._passed, self._whole = record.canary_passed_time is not None, snapshot.can_serve(name)
        self._placeholder = admission.shows_placeholder(snapshot, record)
        self._routers = [pod.ip for pod in snapshot.ready_pods(keys.ROUTER)]
        self._namespace, self._served_name = _namespace(snapshot, name), revision.served_name
        self._target = _target(snapshot, name, stable, decoders(name)) if self._whole else None
        self._pods = [pod for role in revision.templates for pod in snapshot.members[name, role].pods]
        self._with_adapters = adapters.workers(snapshot, stable), adapters.workers(snapshot, name)
        if not self._passed and (crash := self._crash()) and not (self.result and self.result.failure == crash):
            self.result = CanaryResult(crash)
            self._wake()
        return self.key != before

    def _crash(self) -> Failure | None:
        """A pod that was evicted or deleted is no verdict on the revision: its replacement is probed."""
        for pod in self._pods:
            then = self._probed.get(pod.uid)
            if then and not pod.terminating and (pod.restarts, pod.last_exit) != (then.restarts, then.last_exit):
                said = pod.last_exit or "its container ended"
                return Failure(reason="Crashed", message=f"Pod {pod.name} crashed under the probe: {said}")
        return None

    async def _reaches(self, side: CanaryTarget | Baseline) -> bool:
        return side.namespace in (await routing.routable(self._http, side.router, side.revision.served_name) or ())

    async def probe(self) -> None:
        on = self._target
        if on is None or not self.probing:
            return
        if not await self._reaches(on) or (on.baseline and not await self._reaches(on.baseline)):
            return
        self._probed = {pod.uid: pod for pod in self._pods if pod.ready}
        result = await self._judge(on)
        if not result.failure and self._placeholder and not await self._placeholder_seen():
            result = replace(result, warning=" ".join(filter(None, (result.warning, _NO_PLACEHOLDER))))
        self.result = result
        self._wake()

    async def _judge(self, on: CanaryTarget) -> CanaryResult:
        if on.fidelity and (lost := await adapter_watch.lost(self._http, *self._with_adapters)):
            return CanaryResult(lost)
        # Wrong answers are final. An error may be a blip; if the pair has gone meanwhile, this task is cancelled.
        disaggregated = keys.PREFILL in on.revision.templates
        for tries_left in reversed(range(_TRIES)):
            verdict = await canary.probe(
                self._http,
                on.router,
                on.revision.served_name,
                on.decode,
                disaggregated=disaggregated,
                image=on.revision.image_probe,
            )
            if verdict.reason != "RequestFailed" or not tries_left:
                break
            await asyncio.sleep(_PAUSE)
        if not verdict.passed:
            return CanaryResult(Failure(reason=verdict.reason, message=verdict.message), verdict.warning)
        if on.fidelity is None:
            return CanaryResult(None, verdict.warning)
        old, new = (
            fidelity.Side(on.stable, on.baseline.router if on.baseline else None),
            fidelity.Side(on.revision, on.router),
        )
        found = await fidelity.check(self._http, self._config_map, on.fidelity, old, new)
        failure = Failure(reason="AnswersChanged", message=found.message) if found.result == "Failed" else None
        return CanaryResult(failure, verdict.warning, found)

    async def _all_routers(self, check: Callable[[dict[str, int]], bool]) -> bool:
        asked = (routing.workers(self._http, ip, self._served_name, self._namespace) for ip in self._routers)
        return all(workers is not None and check(workers) for workers in await asyncio.gather(*asked))

    async def _placeholder_seen(self) -> bool:
        try:
            async with asyncio.timeout(_PLACEHOLDER_WAIT):
                # Until the probe has passed, the routers see no worker of the revision, so this is no real encoder.
                while not await self._all_routers(lambda workers: routing.PLACEHOLDER in workers):
                    await asyncio.sleep(_POLL)
        except TimeoutError:
            return False
        return True

    async def await_routers(self) -> None:
        def paired(workers: dict[str, int]) -> bool:
            return bool(workers.get(keys.PREFILL) and workers.get(keys.DECODE))

        if self.preparing and await self._all_routers(paired):
            for _ in range(_ACTIVATION_POLLS):
                asked = (routing.activating(self._http, ip, self._namespace) for ip in self._routers)
                if not any(await asyncio.gather(*asked)):
                    break
                await asyncio.sleep(_POLL)
            await asyncio.sleep(_SETTLE)
            self.prepared = True
            self._wake()
