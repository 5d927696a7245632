"""The activator: a small pod that stands behind the Service while the pools sleep."""

import math

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.resource import Metadata
from tandem.api.site import Site
from tandem.api.spec import Spec
from tandem.api.units import seconds
from tandem.manifests import common, names

_MAX_WAIT = 900.0
_PRE_STOP = 3
"""Seconds for the Service to stop sending new connections."""
_FROM_ROUTER = ("nodeSelector", "tolerations", "imagePullSecrets")


def build_deployment(owner: Metadata, spec: Spec, served_name: str, site: Site) -> Json:
    drain = seconds(spec.drain_timeout)
    router_pod = spec.router.pod_template.get("spec")
    placement = {key: router_pod[key] for key in _FROM_ROUTER if isinstance(router_pod, dict) and router_pod.get(key)}
    pod: Json = {
        "serviceAccountName": names.account(owner.name),
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": math.ceil(drain) + _PRE_STOP + 5,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            _container(owner, served_name, site, min(_MAX_WAIT, seconds(spec.rollout.progress_deadline)), drain)
        ],
        **placement,
    }
    pod["containers"][0]["args"] += [f"--adapter={adapter.name}" for adapter in spec.model.adapters or ()]
    return common.child(owner, "apps/v1", "Deployment", names.part(owner.name, keys.ACTIVATOR), keys.ACTIVATOR) | {
        "spec": {
            "replicas": 1,
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": common.selector(owner, keys.ACTIVATOR)},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "template": {"metadata": {"labels": common.labels(owner, keys.ACTIVATOR)}, "spec": pod},
        }
    }


def _container(owner: Metadata, served_name: str, site: Site, wait: float, drain: float) -> Json:
    health = {"httpGet": {"path": "/health", "port": "http"}, "timeoutSeconds": 5}
    return {
        "name": keys.CONTAINER,
        "image": site.images["activator"],
        "command": ["python3", "-m", "tandem.activator"],
        "args": [
            common.literal(f"--served-name={served_name}"),
            f"--discovery-service={names.discovery_service(owner.name)}",
            "--host=",  # Every address, since `kubectl port-forward` dials loopback.
            f"--max-wait={wait}",
            f"--drain-timeout={drain}",
        ],
        "env": [common.field_env("POD_NAMESPACE", "metadata.namespace")],
        "ports": [
            {"name": "http", "containerPort": keys.HTTP_PORT},
            {"name": "admin", "containerPort": keys.ACTIVATOR_ADMIN_PORT},
        ],
        # The limit leaves room for a full store of held bodies, and for the copies made while forwarding them.
        "resources": {"requests": {"cpu": "10m", "memory": "96Mi"}, "limits": {"memory": "512Mi"}},
        "startupProbe": health | {"periodSeconds": 1, "failureThreshold": 120},
        "readinessProbe": health | {"periodSeconds": 5},
        "livenessProbe": health | {"periodSeconds": 20, "failureThreshold": 6},
        "lifecycle": {"preStop": {"sleep": {"seconds": _PRE_STOP}}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
