"""The baseline: the same routers and workers as plain Deployments, updated by Kubernetes' own rolling update."""

from tandem.api import keys, rbac
from tandem.api.base import Json
from tandem.api.roles import ROLES
from tandem.manifests.common import dynamo_env, env, field_env
from tests.e2e.cluster import Namespace, is_ready, wait
from tests.e2e.model import worker_pod
from tests.e2e.traffic import ask

_LABEL = "e2e.tandem.dev/plain"


class Plain:
    """Two of each, with readiness probes, no hooks and one Dynamo namespace for all versions."""

    name = "plain"

    def __init__(self, namespace: Namespace, migration_limit: int, engine_flags: list[str]) -> None:
        self.namespace = namespace
        self.url = f"http://{self.name}.{namespace.name}:{keys.HTTP_PORT}"
        self._migration_limit, self._engine_flags = migration_limit, engine_flags

    def start(self) -> None:
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": self.name}
        workers = {"clusterIP": "None", "selector": {_LABEL: "worker"}, "ports": [{"port": keys.SYSTEM_PORT}]}
        discovery = self._object("v1", "Service", "-discovery", spec=workers)
        discovery["metadata"]["labels"]["nvidia.com/dynamo-discovery-enabled"] = "true"
        arguments = ["dynamo.frontend", "--router-mode=kv", f"--migration-limit={self._migration_limit}"]
        self.namespace.apply(
            self._object("v1", "ServiceAccount"),
            self._object("rbac.authorization.k8s.io/v1", "Role", rules=rbac.DISCOVERY_RULES),
            self._object(
                "rbac.authorization.k8s.io/v1",
                "RoleBinding",
                roleRef=role,
                subjects=[{"kind": "ServiceAccount", "name": self.name}],
            ),
            self._object(
                "v1", "Service", spec={"selector": {_LABEL: keys.ROUTER}, "ports": [{"port": keys.HTTP_PORT}]}
            ),
            discovery,
            self._deployment(keys.ROUTER, {_LABEL: keys.ROUTER}, arguments, keys.HTTP_PORT),
        )
        self.roll("first")
        wait(lambda: not ask(self.namespace, self.url, self.name).lost, "the plain Deployments to serve")

    def roll(self, version: str) -> None:
        labels = {_LABEL: "worker", keys.REVISION_LABEL: version}
        mocker = ["dynamo.mocker", "--model-path", self.namespace.cluster.model_path, "--model-name", self.name]
        for role in ROLES:
            arguments = [*mocker, *self._engine_flags, "--disaggregation-mode", role]
            self.namespace.apply(self._deployment(role, labels, arguments, keys.SYSTEM_PORT))

        def rolled() -> bool:
            pods = self.namespace.list("pods", _LABEL)
            versions = [pod["metadata"]["labels"].get(keys.REVISION_LABEL) for pod in pods]
            return all(map(is_ready, pods)) and len(pods) == 6 and versions.count(version) == 4

        wait(rolled, "the rolling update")

    def restart_routers(self) -> None:
        old = {pod["metadata"]["uid"] for pod in self.namespace.list("pods", f"{_LABEL}={keys.ROUTER}")}
        self.namespace.kubectl("rollout", "restart", f"deployment/{self.name}-{keys.ROUTER}")
        wait(lambda: not old & {pod["metadata"]["uid"] for pod in self.namespace.list("pods", _LABEL)}, "new routers")

    def delete(self) -> None:
        self.namespace.kubectl("delete", "deployments,services,roles,rolebindings,serviceaccounts", "-l", _LABEL)
        wait(lambda: not self.namespace.list("pods", _LABEL), "the plain Deployments' pods to go")

    def _object(self, api_version: str, kind: str, suffix: str = "", **body: object) -> Json:
        metadata = {"name": self.name + suffix, "labels": {_LABEL: "true"}}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}

    def _deployment(self, role: str, labels: Json, arguments: list[str], port: int) -> Json:
        pod = worker_pod(DYN_NAMESPACE=self.name) | {"serviceAccountName": self.name, "enableServiceLinks": False}
        container = pod["containers"][0]
        container["env"] += [*dynamo_env(), field_env("DYN_HTTP_HOST", "status.podIP")]
        if role != keys.ROUTER:
            container["env"] += [
                env("DYN_SYSTEM_PORT", port),
                env("DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS", '["generate"]'),
            ]
        container |= {
            "image": self.namespace.cluster.dynamo_image,
            "command": ["python3", "-m", *arguments],
            "readinessProbe": {"httpGet": {"path": "/health", "port": port}, "periodSeconds": 2, "timeoutSeconds": 5},
        }
        selector = {"app": f"{self.name}-{role}"}
        template = {"metadata": {"labels": selector | labels}, "spec": pod}
        spec = {"replicas": 2, "selector": {"matchLabels": selector}, "template": template}
        return self._object("apps/v1", "Deployment", f"-{role}", spec=spec)
