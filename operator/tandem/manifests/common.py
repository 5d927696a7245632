"""What all children and pods share: metadata, Dynamo's environment, and text that Kubernetes must not expand."""

import orjson

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.resource import Metadata


def selector(owner: Metadata, role: str | None = None, revision: str | None = None) -> dict[str, str]:
    chosen = {keys.DEPLOYMENT_LABEL: owner.name, keys.ROLE_LABEL: role, keys.REVISION_LABEL: revision}
    return {key: value for key, value in chosen.items() if value}


def labels(owner: Metadata, role: str | None = None, revision: str | None = None) -> dict[str, str]:
    return {
        "app.kubernetes.io/name": "inference-deployment",
        "app.kubernetes.io/instance": owner.name,
        **({"app.kubernetes.io/component": role} if role else {}),
        keys.MANAGED_BY_LABEL: keys.MANAGER,
        **selector(owner, role, revision),
    }


def child(
    owner: Metadata, api_version: str, kind: str, name: str, role: str | None = None, revision: str | None = None
) -> Json:
    """A child without its body."""
    metadata: Json = {"name": name, "namespace": owner.namespace, "labels": labels(owner, role, revision)}
    if owner.uid:
        metadata["ownerReferences"] = [
            {
                "apiVersion": keys.API_VERSION,
                "kind": keys.KIND,
                "name": owner.name,
                "uid": owner.uid,
                "controller": True,
                "blockOwnerDeletion": True,
            }
        ]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def copy(body: Json) -> Json:
    """A deep copy, many times faster than the standard library's."""
    copied: Json = orjson.loads(orjson.dumps(body))
    return copied


def literal(text: str) -> str:
    """Escapes text for `command`, `args` or `env`, where the kubelet expands `$(NAME)` and turns `$$` into `$`."""
    return text.replace("$", "$$")


def env(name: str, value: object) -> Json:
    return {"name": name, "value": literal(str(value))}


def field_env(name: str, path: str) -> Json:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def container_discovery_env(name: str = keys.CONTAINER) -> list[Json]:
    """Finds pods by their label, and so also those that no discovery Service shows yet."""
    return [env("DYN_KUBE_DISCOVERY_MODE", "container"), env("CONTAINER_NAME", name)]


def dynamo_env() -> list[Json]:
    """Discovery through the Kubernetes API, and every listener on the pod's own address."""
    hosts = ("DYN_SYSTEM_HOST", "DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST")
    return [
        env("DYN_DISCOVERY_BACKEND", "kubernetes"),
        env("DYN_REQUEST_PLANE", "tcp"),
        env("DYN_EVENT_PLANE", "zmq"),
        field_env("POD_NAME", "metadata.name"),
        field_env("POD_NAMESPACE", "metadata.namespace"),
        field_env("POD_UID", "metadata.uid"),
        *(field_env(name, "status.podIP") for name in hosts),
    ]
