"""The faults. Each returns once the model has settled again, so that what it cost can be told from the next."""

import time
import uuid
from collections import Counter

from tandem.api import keys
from tandem.api.base import Json
from tandem.manifests import names
from tests.e2e.cluster import is_ready, wait
from tests.e2e.model import Model, worker_pod
from tests.e2e.nodes.local import NODES
from tests.e2e.release import Release
from tests.e2e.traffic import CLIENT_LABEL

API_DOWN_SECONDS = 15
"""Long enough for the operator to lose its Lease."""
API_AFTERMATH_SECONDS = 40
"""Watches reconnect with back-off, so harm can come well after the API server is back."""

TITLES = {
    "rollout": "Rollout",
    "full_cluster": "Rollout on a full cluster",
    "rollback": "Rollback from a crashing image",
    "scale_down": "Scale-down",
    "router_restart": "Router restart",
    "drain": "`kubectl drain`",
    "operator_kill": "SIGKILL of the operator in mid-rollout",
    "api_restart": "API server restart",
    "decode_kill": "SIGKILL of a decode worker",
}
"""By the name of the method that causes the fault."""


class Faults:
    def __init__(self, release: Release, model: Model) -> None:
        self.release, self.model, self.cluster = release, model, release.cluster

    def prepare(self) -> None:
        """Two prefill and two decode workers, which is where every fault starts."""
        self._scale(2)

    def set_gpus(self, per_node: int) -> None:
        for node in NODES:
            self.cluster.set_gpus(node.name, per_node)

    def rollout(self) -> None:
        self._edit()
        self.model.settle()

    def full_cluster(self) -> None:
        workers = self.model.namespace.list("pods", f"{keys.ROLE_LABEL} in ({keys.PREFILL},{keys.DECODE})")
        used = Counter(pod["spec"]["nodeName"] for pod in workers)
        before = max(int(node["status"]["capacity"][self.cluster.gpu_resource]) for node in self.cluster.get_nodes())
        for node in NODES:
            self.cluster.set_gpus(node.name, used[node.name])
        self._edit(rollout={"capacityWait": "5s"})

        def lacks_gpus() -> bool:
            conditions = [each for pod in self.model.workers() for each in pod["status"].get("conditions", ())]
            return any(f"Insufficient {self.cluster.gpu_resource}" in each.get("message", "") for each in conditions)

        wait(lacks_gpus, "a new pod to lack GPUs")
        self.model.settle()
        self.set_gpus(before)

    def rollback(self) -> None:
        good = self.model.spec["engine"]
        # The operator's image has no Dynamo, so a worker exits at once.
        self.model.apply(engine=good | {"image": self.cluster.operator_image})
        self.model.settle("Stalled")
        self.model.apply(engine=good)
        self.model.settle()

    def scale_down(self) -> None:
        self._scale(1)
        self.prepare()

    def router_restart(self) -> None:
        routers = self.model.pods(keys.ROUTER)
        self.model.namespace.kubectl("rollout", "restart", f"deployment/{names.part(self.model.name, keys.ROUTER)}")
        old = {pod["metadata"]["uid"] for pod in routers}
        wait(lambda: not old & {pod["metadata"]["uid"] for pod in self.model.pods()}, "the old routers to go")
        self.model.settle()

    def drain(self) -> None:
        node = self._workers_by_node().most_common(1)[0][0]
        self.cluster.kubectl("drain", node, "--delete-emptydir-data", f"--pod-selector=!{CLIENT_LABEL}", "--timeout=4m")
        self.model.settle()
        self.cluster.kubectl("uncordon", node)

    def operator_kill(self) -> None:
        leader = self.release.leader()
        old = self.model.status()["currentRevision"]
        self._edit()

        def new_worker_is_ready() -> bool:
            ready = filter(is_ready, self.model.workers())
            return any(pod["metadata"]["labels"][keys.REVISION_LABEL] != old for pod in ready)

        wait(new_worker_is_ready, "the rollout to be under way")
        self.cluster.kill(leader)
        assert self.model.status()["currentRevision"] == old, "the rollout ended before the operator was killed"
        self.model.settle()

    def api_restart(self) -> None:
        self.cluster.restart_api_server(API_DOWN_SECONDS)
        time.sleep(API_AFTERMATH_SECONDS)
        # An edit that restarts nothing shows that the operator is back.
        self.model.apply(idleTimeout=f"{self.model.status().get('observedGeneration', 0) + 1}h")
        self.model.settle()

    def decode_kill(self) -> None:
        def restarts(pod: Json) -> int:
            return pod["status"]["containerStatuses"][0]["restartCount"]

        victim = min(self.model.pods(keys.DECODE), key=restarts)
        self.cluster.kill(victim)
        name = victim["metadata"]["name"]
        wait(lambda: restarts(self.model.namespace.get("pod", name)) > restarts(victim), "the worker to restart")
        self.model.settle()

    def _edit(self, **changes: object) -> None:
        self.model.apply(workers={"podTemplate": {"spec": worker_pod(VERSION=uuid.uuid4().hex)}}, **changes)

    def _scale(self, replicas: int) -> None:
        self.model.apply(prefill={"replicas": replicas}, decode={"replicas": replicas})
        self.model.settle()

    def _workers_by_node(self) -> Counter[str]:
        return Counter(pod["spec"]["nodeName"] for pod in self.model.workers())
