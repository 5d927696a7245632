"""An InferenceDeployment with mocker workers, small enough for two cores."""

from tandem.api import keys
from tandem.api.base import Json
from tests.e2e.cluster import Namespace, is_ready, wait

SLOW_TOKENS = ["--decode-speedup-ratio", "0.125"]
"""About 20 tokens a second: long streams for little CPU. Slower, and the canary would take minutes."""
RESTRICTED_POD = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
SMALL_CONTAINER = {
    "name": keys.CONTAINER,
    "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
READ_ONLY = SMALL_CONTAINER | {"securityContext": SMALL_CONTAINER["securityContext"] | {"readOnlyRootFilesystem": True}}


def worker_pod(**env: str) -> Json:
    variables = {"HOME": "/tmp", "PYTHONPATH": "/abort", **env}
    container = SMALL_CONTAINER | {
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": "abort", "mountPath": "/abort"}],
    }
    volumes = [{"name": "abort", "configMap": {"name": "abort"}}]
    return {"securityContext": RESTRICTED_POD, "containers": [container], "volumes": volumes}


class Model:
    def __init__(self, namespace: Namespace, name: str, spec: Json) -> None:
        self.namespace, self.name = namespace, name
        self.url = f"http://{name}.{namespace.name}:{keys.HTTP_PORT}"
        self.selector = f"{keys.DEPLOYMENT_LABEL}={name}"
        self.spec = spec | {
            "model": {"name": namespace.cluster.model_path, "servedName": name},
            "gpu": spec.get("gpu", {}) | {"resourceName": namespace.cluster.gpu_resource},
            "engine": {"extraArgs": SLOW_TOKENS} | spec.get("engine", {}) | {"name": "mocker"},
            "workers": {"podTemplate": {"spec": worker_pod()}},
            "router": spec.get("router", {}) | {"podTemplate": {"spec": {"containers": [READ_ONLY]}}},
        }

    def apply(self, **changes: object) -> None:
        """Each change replaces one field of the spec."""
        self.spec |= changes
        body = {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": {"name": self.name}, "spec": self.spec}
        self.namespace.apply(body)

    def delete(self) -> None:
        self.namespace.kubectl("delete", "idep", self.name, "--ignore-not-found")

    def status(self) -> Json:
        """Empty until the operator has seen the latest spec."""
        body = self.namespace.get("idep", self.name)
        return body["status"] if body["status"]["observedGeneration"] == body["metadata"]["generation"] else {}

    def wait_for(self, kind: str = "Ready", reason: str | None = None) -> Json:
        def holds() -> Json:
            status = self.status()
            condition = next((each for each in status.get("conditions", ()) if each["type"] == kind), {})
            assert condition.get("status") == "True" and reason in (None, condition["reason"]), condition
            return status

        return wait(holds, f"{self.name} to be {reason or kind}")

    def pods(self, *roles: str) -> list[Json]:
        of_role = f",{keys.ROLE_LABEL} in ({','.join(roles)})" if roles else ""
        return self.namespace.list("pods", self.selector + of_role)

    def workers(self) -> list[Json]:
        return self.pods(keys.PREFILL, keys.DECODE)

    def settle(self, kind: str = "Ready") -> None:
        """Waits for the condition, then until the pods are those of the current revision and none comes or goes."""
        status = self.wait_for(kind)
        wanted = sum(pool["desiredReplicas"] * pool.get("nodesPerReplica", 1) for pool in status["pools"].values())

        def quiet() -> bool:
            pods = self.pods()
            assert not (unready := [pod["metadata"]["name"] for pod in pods if not is_ready(pod)]), unready
            revisions = [pod["metadata"]["labels"].get(keys.REVISION_LABEL) for pod in pods]
            assert [each for each in revisions if each] == [status["currentRevision"]] * wanted, revisions
            return True

        wait(quiet, f"the pods of {self.name} to settle")
