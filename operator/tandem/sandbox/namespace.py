"""One Kubernetes namespace of the sandbox, with its pods' processes."""

import builtins
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tandem.api import keys
from tandem.api.base import Json
from tandem.sandbox.api import Api
from tandem.sandbox.channel import Channel
from tandem.sandbox.waiting import wait_until


class Cluster(Protocol):
    """What a namespace needs of its `Sandbox`."""

    api: Api
    channel: Channel
    state: Path
    kubeconfig: Path
    kubectl_path: Path

    def kubectl(
        self, *args: str | Path, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]: ...
    def url(self, ip: str, port: int, /) -> str: ...
    def service_url(self, namespace: str, name: str) -> str: ...
    def audit(self, user: str | None = None, *, writes: bool = False, namespace: str | None = None) -> list[Json]: ...


def is_ready(pod: Json) -> bool:
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def current_conditions(deployment: Json | None) -> dict[str, Json]:
    """An InferenceDeployment's conditions by type; none until the operator has seen the present spec."""
    status = (deployment or {}).get("status", {})
    if not deployment or status.get("observedGeneration") != deployment["metadata"]["generation"]:
        return {}
    return {each["type"]: each for each in status.get("conditions", ())}


@dataclass(frozen=True)
class Namespace:
    sandbox: Cluster
    name: str

    def apply(self, manifest: Json | str) -> Json:
        return self.sandbox.api.apply(manifest, self.name)

    def get(self, kind: str, name: str) -> Json | None:
        return self.sandbox.api.get(kind, name, self.name)

    def list(self, kind: str, selector: str = "") -> builtins.list[Json]:
        return self.sandbox.api.list(kind, selector, self.name)

    def patch(self, kind: str, name: str, patch: Json, subresource: str = "") -> Json:
        return self.sandbox.api.patch(kind, name, patch, subresource, self.name)

    def delete(self, kind: str, name: str, grace: int | None = None) -> None:
        self.sandbox.api.delete(kind, name, grace, self.name)

    def kubectl(
        self, *args: str | Path, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return self.sandbox.kubectl("--namespace", self.name, *args, stdin=stdin, check=check)

    def pods(
        self, deployment: str | None = None, role: str | None = None, ready: bool | None = None
    ) -> builtins.list[Json]:
        labels = {keys.DEPLOYMENT_LABEL: deployment, keys.ROLE_LABEL: role}
        selector = ",".join(f"{key}={value}" for key, value in labels.items() if value)
        return [pod for pod in self.list("pod", selector) if ready in (None, is_ready(pod))]

    def condition(self, name: str, type: str) -> Json:
        return current_conditions(self.get(keys.KIND, name)).get(type, {})

    def wait_for(
        self,
        name: str,
        type: str = "Ready",
        status: str = "True",
        reason: str | None = None,
        timeout: float = 90,
        kind: str = keys.KIND,
    ) -> Json:
        """The resource, once it has this condition for its present spec."""

        def check() -> Json | None:
            deployment = self.get(kind, name)
            conditions = current_conditions(deployment)
            found = conditions.get(type, {})
            assert found.get("status") == status and reason in (None, found.get("reason")), conditions
            return deployment

        return wait_until(check, f"{name} to have {type}={status} {reason or ''}".strip(), timeout)

    def service_url(self, service: str) -> str:
        return self.sandbox.service_url(self.name, service)

    def pod_url(self, pod: str | Json, port: int) -> str:
        ip = wait_until(lambda: (self.get("pod", _name(pod)) or {}).get("status", {}).get("podIP"), "a pod's address")
        return self.sandbox.url(ip, port)

    @property
    def log_dir(self) -> Path:
        """Holds `<pod>/<container>.log`, and `<container>.exec.log` for probes and hooks, also of deleted pods."""
        return self.sandbox.state / "pods" / self.name

    def logs(self, pod: str | Json, container: str | None = None) -> str:
        """The output of every run of one container, or of all containers with their probes and hooks."""
        files = sorted((self.log_dir / _name(pod)).glob(f"{container or '*'}.log"))
        return "".join(file.read_text(errors="replace") for file in files)

    def signal(self, pod: str | Json, number: int, container: str | None = None) -> None:
        self.sandbox.channel.call(
            "signal_pod", namespace=self.name, name=_name(pod), container=container, number=number
        )

    def set_gpu_utilization(self, percent: float | None, role: str | None = None) -> None:
        """Fixes what DCGM reports for present and future pods. None: derive it from their requests again."""
        self.sandbox.channel.call("set_gpu_utilization", namespace=self.name, role=role, percent=percent)

    def audit(self, user: str | None = None, writes: bool = False) -> builtins.list[Json]:
        return self.sandbox.audit(user, writes=writes, namespace=self.name)

    def remove(self) -> None:
        """Deletes the namespace, and kills its pods without waiting for them to drain."""
        self.delete(keys.KIND, "")
        self.delete(keys.ENDPOINT_KIND, "")
        self.delete("namespace", self.name)

        def emptied() -> bool:
            self.delete("pod", "", grace=0)
            return all("deletionTimestamp" in pod["metadata"] for pod in self.pods())

        wait_until(emptied, f"the pods of {self.name} to go")


def _name(pod: str | Json) -> str:
    return pod if isinstance(pod, str) else pod["metadata"]["name"]
