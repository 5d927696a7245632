"""A cluster on a virtual clock, for driving the operator's real decisions through hours in milliseconds.

It has what the planner reasons about: ReplicaSets, StatefulSets, a scheduler with GPUs, slow loads, slow drains, and
routers that lag. The image `crash` crash-loops, `hang` never becomes ready, `babble` fails its canary, and `large`
downloads for ten minutes. Ahead of a rollout, `missing` cannot be pulled.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count

from tandem.api import keys
from tandem.api.problems import Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Node, Site
from tandem.api.status import Failure, Status
from tandem.api.traffic import LiveTraffic
from tandem.autoscaling.policy import Recommendation
from tandem.manifests import names, records
from tandem.plan import children, events
from tandem.plan.observed import Diagnosis, Pod, StoredRevision, Workload, summarise
from tandem.plan.pod_times import Pull
from tandem.plan.reconcile_plan import plan
from tandem.plan.snapshot import CanaryResult, ProbeResults, Snapshot
from tandem.revision import freeze
from tandem.rollout.node_fit import could_run

GPU = "nvidia.com/gpu"
TICK = 5.0
WORKERS = (keys.ENCODE, keys.PREFILL, keys.DECODE)
SPLITTABLE = {"engine": {"name": "vllm"}, "kvTransfer": {"transport": "TCP"}}
"""The mocker has no encode pool."""


def merged(base, patch):
    result = dict(base)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key, {}), value) if isinstance(value, dict) else value
    return result


@dataclass
class Running:
    pod: Pod
    owner: str
    spec: dict
    labels: dict
    started: float = 0.0
    gone_at: float | None = None

    @property
    def gpus(self):
        return int(self.spec["containers"][0].get("resources", {}).get("limits", {}).get(GPU, 0))

    @property
    def image(self):
        return self.spec["containers"][0]["image"]


class VirtualCluster:
    def __init__(self, *, nodes=(64,), load=20.0, drain=10.0, lag=0.0, **spec):
        self.now = 1_000_000.0
        self.load, self.drain, self.lag = load, drain, lag
        self.nodes, self._ids, self._first_to_go = [], count(), set()
        for gpus in nodes:
            self.add_node(gpus)
        base = {"model": {"name": "org/model"}, "engine": {"name": "mocker"}, "gpu": {"perNode": 8}, "decode": {}}
        self.body = {"metadata": {"name": "chat", "uid": "u", "generation": 1}, "spec": merged(base, spec)}
        self.status, self.site = Status(), Site()
        self.objects, self.bodies, self.running, self.events = {}, {}, {}, []
        self.recommendations, self.idle, self.demand, self.transfer = {}, False, False, None
        self.traffic = LiveTraffic(quiet=True)
        self.claims = set()
        self.uncached = set()
        """Pods that the operator's cache misses, by name."""
        self.others = {}
        """GPUs that other tenants hold, by node."""
        self.dead, self.listening_since = set(), 0.0
        self.pull_seconds = {}
        """By node. With None, its kubelet never reports the pod that pulls."""
        self.writes = 0
        self.checks = []
        """Called after every single write and every tick."""

    def add_node(self, gpus, **labels):
        self.nodes.append(Node(f"node-{next(self._ids)}", labels, {GPU: gpus}, compute={"memory": 2**41}))

    def edit(self, **patch):
        self.body["spec"] = merged(self.body["spec"], patch)
        self.body["metadata"]["generation"] += 1

    def annotate(self, key, value):
        self.body["metadata"].setdefault("annotations", {})[key] = value

    def advise(self, **replicas):
        self.recommendations = {role: Recommendation(n, "QueueDepth", "9 waiting") for role, n in replicas.items()}

    # What tests look at.

    @property
    def requested(self):
        return freeze.revision_name(InferenceDeployment.model_validate(self.body))

    def condition(self, kind):
        return self.status.condition(kind)

    def holds(self, kind):
        found = self.condition(kind)
        return (
            bool(found) and found.status == "True" and found.observed_generation == self.body["metadata"]["generation"]
        )

    def pods(self, role=None, revision=None, *, ready=False):
        return [
            run.pod
            for run in self.running.values()
            if (run.pod.role == role if role else run.pod.role in WORKERS) and revision in (None, run.pod.revision)
            if not run.pod.terminating and (run.pod.ready or not ready)
        ]

    def asked(self, revision):
        counts = Counter()
        for child in self.objects.values():
            if isinstance(child, Workload) and child.revision == revision and child.role in WORKERS:
                counts[child.role] += child.replicas if child.kind == "Deployment" else 1
        return dict(+counts)

    def kinds(self, kind):
        return [child for child in self.objects.values() if child.kind == kind]

    def gpus_held(self):
        return sum(run.gpus for run in self.running.values())

    def whole(self, roles=lambda revision: WORKERS):
        """The revisions that have had a ready pod in every role for as long as the routers lag."""
        return {
            frozen.revision
            for frozen in self.kinds("ControllerRevision")
            if frozen.readable
            and all(
                role in roles(frozen.open())
                and any(
                    self.now - pod.since >= self.lag and pod.rank == 0
                    for pod in self.pods(role, frozen.revision, ready=True)
                )
                for role in frozen.open().templates
            )
        }

    def _discovered(self, labels):
        services = (self.bodies[key] for key in self.objects if key[0] == "Service")
        return any(
            keys.DYNAMO_DISCOVERY_LABEL in body["metadata"]["labels"]
            and body["spec"]["selector"].items() <= labels.items()
            for body in services
        )

    def shown(self):
        """The whole revisions of which the live routers see every role."""
        return self.whole(
            lambda revision: [
                role for role, pod in revision.templates.items() if self._discovered(pod["metadata"]["labels"])
            ]
        )

    def routable(self):
        """Those that get live requests: shown, and without a placeholder in sight."""
        return self.shown() - {
            pod.revision
            for pod in (*self.pods(keys.CANARY, ready=True), *self.pods(keys.PLACEHOLDER, ready=True))
            if self._discovered(self.running[pod.name].labels)
        }

    # The operator, as controller.reconcile runs it.

    def snapshot(self, **known):
        deployment = InferenceDeployment.model_validate(self.body)
        routes = frozenset(f"{names.dynamo_namespace('chat')}-{name}" for name in self.routable())
        canaries, record = {}, self.status.rollout
        if record and record.revision in self.whole() and self.pods(keys.CANARY, record.revision, ready=True):
            wrong = self.running[self.pods(keys.DECODE, record.revision)[0].name].image == "babble"
            failure = Failure(reason="Collapse", message="it repeats one token") if wrong else None
            canaries[record.revision, record.attempt] = CanaryResult(failure)
        routers = dict.fromkeys((pod.name for pod in self.pods(keys.ROUTER)), routes)
        probes = ProbeResults(
            since=self.listening_since,
            routes=routers,
            recommendations=self.recommendations,
            idle=self.idle,
            demand=self.demand,
            canaries=canaries,
            closed=frozenset(pod.revision for pod in self.pods(keys.PLACEHOLDER, ready=True)),
            prepared=(record.revision, record.attempt) if record and record.revision in self.shown() else None,
            traffic={(record.revision, record.attempt): self.traffic} if record and self.traffic else {},
            transfer=self.transfer,
        )
        seen = [*self.objects.values(), *(run.pod for name, run in self.running.items() if name not in self.uncached)]
        requested = freeze.revision_name(deployment)
        return Snapshot(
            deployment, self.status, seen, self.site, self.now, requested, nodes=self.nodes, probes=probes, **known
        )

    def reconcile(self, dies_after=None):
        """One pass. With `dies_after`, the operator is killed once it has made that many writes."""
        snapshot = self.snapshot()
        if snapshot.needs_revision:
            try:
                lookups = freeze.Lookups(nodes=self.nodes)
                revision = freeze.freeze(snapshot.deployment, lookups, snapshot.site, snapshot.previous_revision)
                self._apply(records.build_controller_revision(snapshot.owner, revision, next(self._ids)))
                snapshot = self.snapshot()
            except Refusal as refusal:
                snapshot = self.snapshot(refusal=refusal)
        result = plan(snapshot)
        if result.needs_live_pods:
            result = plan(snapshot.with_pods(run.pod for run in self.running.values()))
        if missing := [name for name in result.claims_to_check if name not in self.claims]:
            result = plan(replace(result.snapshot, missing_claims=missing))
        wanted, status = result.children, Status.model_validate(result.status().to_json())

        steps = [lambda: self._store(status)]
        if not snapshot.spec.paused and wanted.objects:
            self._first_to_go.update(children.pods_to_reclaim(result.snapshot, result.decisions))
            steps += [lambda child=child: self._apply(child) for child in wanted.objects]
            keep = {(child["kind"], child["metadata"]["name"]) for child in wanted.objects}
            steps += [
                lambda key=key: self.objects.pop(key)
                for key in self.objects
                if key not in keep and key[1] not in wanted.keep
            ]
        made = 0
        for step in steps:
            if made == dies_after:
                return
            if step():
                made += 1
                self.writes += 1
                self._controllers()
                self._check()

    def _store(self, status):
        before, self.status = self.status, status
        self.events += events.events(before, status)
        return before != status

    def _apply(self, body):
        key = body["kind"], body["metadata"]["name"]
        known = self.objects.get(key)
        if known and (
            isinstance(known, StoredRevision) or key[0] in ("Job", keys.SCALE_KIND) or self.bodies[key] == body
        ):
            return False
        child = summarise(body)
        if isinstance(child, Workload):
            child = replace(child, created=known.created if known else self.now)
        self.objects[key], self.bodies[key] = child, body
        return True

    # Kubernetes.

    def delete_pod(self, name, *, at_once=False):
        run = self.running[name]
        if at_once or run.pod.finished or not run.pod.node:
            del self.running[name]
        elif run.gone_at is None:
            run.pod = replace(run.pod, terminating=True, due=self.now + self.drain)
            run.gone_at = math.inf if run.pod.node in self.dead else self.now + self.drain

    def lose_node(self, name):
        """Its pods are evicted and, with no kubelet to confirm, stay terminating."""
        self.dead.add(name)
        self.nodes = [node for node in self.nodes if node.name != name]
        for pod in [run.pod for run in self.running.values() if run.pod.node == name]:
            self.running[pod.name].pod = replace(pod, ready=False)
            self.delete_pod(pod.name)

    def crash_pod(self, name):
        run = self.running[name]
        crashed = {"ready": False, "restarts": run.pod.restarts + 1, "since": self.now}
        run.started = self.now
        run.pod = replace(run.pod, **crashed, last_exit="container main exited with code 1 (Error): out of memory")

    def _create(self, key, name, **more):
        template = self.bodies[key]["spec"]["template"]
        labels = template["metadata"]["labels"]
        role, revision = labels[keys.ROLE_LABEL], labels.get(keys.REVISION_LABEL, "")
        times = {"created": self.now, "since": self.now}
        pod = Pod(kind="Pod", name=name, uid=str(next(self._ids)), role=role, revision=revision, **times, **more)
        self.running[name] = Running(pod, key, template["spec"], labels)

    def _controllers(self):
        for name, run in list(self.running.items()):
            outdated = run.pod.role == keys.CANARY and run.pod.revision != self.status.update_revision
            if run.owner not in self.objects or outdated:
                self.delete_pod(name)
        for key, workload in self.objects.items():
            if key[0] == "StatefulSet":
                for rank in range(workload.replicas):
                    if f"{key[1]}-{rank}" not in self.running:
                        self._create(key, f"{key[1]}-{rank}", group=key[1], rank=rank)
            elif key[0] == "Job" and workload.role == keys.PULL:
                self._pull(key)
            elif key[0] == "Deployment":
                pods = [run.pod for run in self.running.values() if run.owner == key and not run.pod.terminating]
                pods.sort(key=lambda pod: (bool(pod.node), pod.ready, pod.name not in self._first_to_go, -pod.created))
                for pod in pods[: max(0, len(pods) - workload.replicas)]:
                    self.delete_pod(pod.name)
                for _ in range(workload.replicas - len(pods)):
                    self._create(key, f"{key[1]}-{next(self._ids)}")
                complete = len(pods) == workload.replicas and all(pod.ready for pod in pods)
                if complete != workload.complete:
                    self.objects[key] = replace(workload, complete=complete)

    def _pull(self, key):
        if key[1] not in self.running:
            self._create(key, key[1], node=self.bodies[key]["spec"]["template"]["spec"]["nodeName"])
        run = self.running[key[1]]
        if (needed := self.pull_seconds.get(run.pod.node, 0)) is not None:
            error = "image missing cannot be pulled: not found" if run.image == "missing" else ""
            done = not error and self.now - run.pod.created >= needed
            run.pod = replace(run.pod, pull=Pull(done, error), finished=done)

    def _schedule(self, run):
        used = Counter(self.others)
        for other in self.running.values():
            used[other.pod.node] += other.gpus
        # As in Kubernetes, a node that passes the selectors and has too few GPUs is "Insufficient".
        selected = could_run(run.spec | {"containers": []}, self.nodes)
        free = [node for node in selected if node.allocatable[GPU] - used[node.name] >= run.gpus]
        if free:
            run.pod, run.started = replace(run.pod, node=free[0].name, diagnosis=None), self.now
        else:
            why = f"Insufficient {GPU}" if selected else "node(s) didn't match Pod's node affinity/selector"
            run.pod = replace(run.pod, diagnosis=Diagnosis("Unschedulable", why))

    def _awaits_encoder(self, run):
        """Dynamo's worker does not finish starting until it has found one."""
        asks = "--route-to-encoder" in run.spec["containers"][0].get("args", ())
        return asks and run.image != "crash" and not self.pods(keys.ENCODE, run.pod.revision, ready=True)

    def tick(self):
        self.now += TICK
        self.running = {name: run for name, run in self.running.items() if (run.gone_at or self.now + 1) > self.now}
        self._controllers()
        for name, run in self.running.items():
            if not run.pod.node:
                self._schedule(run)
            elif (
                run.pod.ready
                or run.pod.terminating
                or run.image == "hang"
                or run.pod.role == keys.PULL
                or self._awaits_encoder(run)
            ):
                continue
            elif run.image == "large" and not run.pod.initialized:
                fetching = self.now - run.started < 600
                run.pod = replace(run.pod, downloading=fetching, initialized=not fetching)
            elif run.image == "crash":
                self.crash_pod(name)
                if run.pod.restarts >= 3:
                    run.pod = replace(run.pod, diagnosis=Diagnosis("CrashLoopBackOff", run.pod.last_exit))
            elif self.now - run.started >= (self.load if run.pod.role in WORKERS else 0):
                run.pod = replace(run.pod, ready=True, since=self.now)
        self._controllers()
        self._check()

    def _check(self):
        for check in self.checks:
            check()

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.reconcile()
            self.tick()
        self.reconcile()

    def until(self, condition, seconds=7200):
        end = self.now + seconds
        self.reconcile()
        while not condition():
            assert self.now < end, f"still not so after {seconds} s: {self.status.conditions} {self.status.rollout}"
            self.tick()
            self.reconcile()
        return self

    def ready(self):
        """Runs until the spec is rolled out and the last old pod has gone."""
        return self.until(
            lambda: self.holds("Ready") and all(run.gone_at in (None, math.inf) for run in self.running.values())
        )

    def stalled(self):
        self.until(lambda: self.holds("Stalled"))
        return self.condition("Stalled")
