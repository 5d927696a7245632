"""Nodes that exist only as objects, with pretend GPUs for the scheduler to count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tandem.api.base import Json
from tandem.sandbox.addresses import HOST_IP, KUBELET_PORT

GPU_RESOURCE = "nvidia.com/gpu"
DCGM_NAMESPACE = "gpu-operator"
DCGM_LABELS = {"app": "nvidia-dcgm-exporter"}
DCGM_PORT = 9400
_ROOMY = {"cpu": "512", "memory": "16Ti", "ephemeral-storage": "100Ti", "pods": "250"}


@dataclass(frozen=True)
class StandInNode:
    name: str
    gpus: int = 8
    product: str = "NVIDIA-H200"
    """The label that GPU Feature Discovery would set; empty for none."""
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Json] = ()
    resources: Mapping[str, int] = field(default_factory=dict)
    gpu_resource: str = GPU_RESOURCE

    def body(self) -> Json:
        labels = {"kubernetes.io/hostname": self.name, "kubernetes.io/os": "linux"}
        offered = _ROOMY | {name: str(count) for name, count in self.resources.items()}
        if self.gpus:
            offered[self.gpu_resource] = str(self.gpus)
        if self.gpus and self.product:
            labels |= {"nvidia.com/gpu.product": self.product, "nvidia.com/gpu.count": str(self.gpus)}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": {**labels, **self.labels}},
            "spec": {"taints": list(self.taints)},
            "status": {
                "capacity": offered,
                "allocatable": offered,
                "conditions": [{"type": "Ready", "status": "True", "reason": "StandIn"}],
                "addresses": [{"type": "InternalIP", "address": HOST_IP}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
            },
        }

    def exporter(self) -> Json:
        """The node's dcgm-exporter pod. Its process only idles: the runner answers at its address."""
        container = {
            "name": "exporter",
            "image": "dcgm-exporter",
            "command": ["python3", "-S", "-c", "import signal; signal.pause()"],
            "ports": [{"name": "metrics", "containerPort": DCGM_PORT}],
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"dcgm-exporter-{self.name}", "namespace": DCGM_NAMESPACE, "labels": DCGM_LABELS},
            "spec": {
                "nodeName": self.name,
                "automountServiceAccountToken": False,
                "tolerations": [{"operator": "Exists"}],
                "containers": [container],
            },
        }


DEFAULT_NODES = (StandInNode("cpu-1", gpus=0), StandInNode("gpu-1"), StandInNode("gpu-2"))
