"""The objects that an InferenceEndpoint becomes."""

import json
from math import ceil

from tandem.api import keys, limits
from tandem.api.base import Json
from tandem.api.digest import digest
from tandem.api.endpoint import InferenceEndpoint, RouterPolicy
from tandem.api.resource import Metadata
from tandem.api.site import Site
from tandem.api.units import seconds
from tandem.endpoint import nginx
from tandem.manifests import common, defaults, disruption, names, network
from tandem.manifests.merge import merge_pod

_LAYOUT = nginx.Layout()
_NGINX_USER = 101
"""The official image has this user, but starts as root unless told otherwise."""
_FRONT_ROLES = [keys.ROUTER, keys.ACTIVATOR, keys.CANARY]


def selector(owner: Metadata) -> dict[str, str]:
    return {keys.ENDPOINT_LABEL: owner.name}


def _labels(owner: Metadata) -> dict[str, str]:
    labels = common.labels(owner, keys.PROXY) | selector(owner) | {"app.kubernetes.io/name": "inference-endpoint"}
    del labels[keys.DEPLOYMENT_LABEL]  # A deployment may have the same name.
    return labels


def _own(owner: Metadata, body: Json) -> Json:
    """Makes what was built as a deployment's child the endpoint's."""
    body["metadata"]["labels"] = _labels(owner)
    for reference in body["metadata"].get("ownerReferences", ()):
        # An API server may refuse to block an owner's deletion for 30 s after that owner's CRD is installed.
        reference |= {"kind": keys.ENDPOINT_KIND, "blockOwnerDeletion": False}
    return body


def _child(owner: Metadata, api_version: str, kind: str, name: str) -> Json:
    return _own(owner, common.child(owner, api_version, kind, name))


def url(endpoint: InferenceEndpoint) -> str:
    owner = endpoint.metadata
    return f"{_scheme(endpoint)}://{names.service(owner.name)}.{owner.namespace}:{keys.HTTP_PORT}"


def _scheme(endpoint: InferenceEndpoint) -> str:
    return "https" if endpoint.spec.tls else "http"


def build_table(owner: Metadata, table: Json) -> Json:
    text = json.dumps(table, indent=1)
    return _child(owner, "v1", "ConfigMap", names.part(owner.name, "routes")) | {"data": {nginx.TABLE: text}}


def build_program(endpoint: InferenceEndpoint) -> Json:
    """Named after its content, so that a pod never starts with another release's."""
    owner, files = endpoint.metadata, nginx.program(_LAYOUT, tls=endpoint.spec.tls is not None)
    name = names.pool(owner.name, keys.PROXY, digest(files)[:8])
    return _child(owner, "v1", "ConfigMap", name) | {"data": files}


def _volumes(endpoint: InferenceEndpoint) -> dict[str, Json]:
    """By mount path. Secrets are optional, so that a missing one stops only its own tenants."""
    spec = endpoint.spec
    volumes: dict[str, Json] = {
        _LAYOUT.program: {"name": "program", "configMap": {"name": build_program(endpoint)["metadata"]["name"]}},
        _LAYOUT.routes: {"name": "routes", "configMap": {"name": names.part(endpoint.metadata.name, "routes")}},
        _LAYOUT.state: {"name": "state", "emptyDir": {"medium": "Memory"}},
    }
    if spec.tls:
        volumes[_LAYOUT.tls] = {"name": "tls", "secret": {"secretName": spec.tls.secret_name, "optional": True}}
    for name in sorted({tenant.key_secret_ref.name for tenant in spec.tenants}):
        source = {"secretName": name, "optional": True}
        volumes[f"{_LAYOUT.secrets}/{name}"] = {"name": f"keys-{digest(name)}", "secret": source}
    return volumes


def _probe(path: str, period: int, failures: int) -> Json:
    probe = {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
    return {"httpGet": {"path": path, "port": "system"}, **probe}


def _pod(endpoint: InferenceEndpoint, site: Site) -> Json:
    spec, volumes = endpoint.spec, _volumes(endpoint)
    container = {
        "name": keys.CONTAINER,
        "image": spec.image or site.images[keys.PROXY],
        "command": [*map(common.literal, nginx.start_command(_LAYOUT, tls=spec.tls is not None))],
        "env": [common.field_env("POD_IPS", "status.podIPs")],
        # Not `http`, which the chart's PodMonitor would scrape.
        "ports": [
            {"name": "api", "containerPort": keys.HTTP_PORT},
            {"name": "system", "containerPort": keys.SYSTEM_PORT},
        ],
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}},
        "volumeMounts": [
            {"name": volume["name"], "mountPath": path, "readOnly": "emptyDir" not in volume}
            for path, volume in volumes.items()
        ],
        "readinessProbe": _probe("/ready", 2, 5),
        "livenessProbe": _probe("/live", 5, 8) | {"terminationGracePeriodSeconds": 5},
        "lifecycle": {"preStop": {"exec": {"command": nginx.drain_command(_LAYOUT)}}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    user = {} if site.assigned_user_ids else {"runAsUser": _NGINX_USER, "runAsGroup": _NGINX_USER}
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    return {
        "metadata": {"labels": _labels(endpoint.metadata)},
        "spec": {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            # A kept-alive connection finishes its request, and then has one more, whose reply tells it to close.
            "terminationGracePeriodSeconds": nginx.QUIET_SECONDS + 2 * ceil(seconds(spec.drain_timeout)),
            "securityContext": {"runAsNonRoot": True, **user, "seccompProfile": {"type": "RuntimeDefault"}},
            "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": selector(endpoint.metadata)}}],
            "containers": [container],
            "volumes": list(volumes.values()),
        },
    }


def build_deployment(endpoint: InferenceEndpoint, site: Site) -> Json:
    """Raises Refusal."""
    owner, spec, pod = endpoint.metadata, endpoint.spec, _pod(endpoint, site)
    template = merge_pod(pod, spec.pod_template, "spec.podTemplate") if spec.pod_template else pod
    defaults.leave_dead_nodes(template["spec"])
    body = _child(owner, "apps/v1", "Deployment", names.part(owner.name, keys.PROXY))
    body["spec"] = {
        "replicas": spec.replicas,
        "revisionHistoryLimit": 1,
        "selector": {"matchLabels": selector(owner)},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}},
        "template": template,
    }
    return body


def build_service(endpoint: InferenceEndpoint) -> Json:
    owner, wanted, scheme = endpoint.metadata, endpoint.spec.service, _scheme(endpoint)
    body = _child(owner, "v1", "Service", names.service(owner.name))
    if wanted.annotations:
        body["metadata"]["annotations"] = dict(wanted.annotations)
    port = {"name": "http", "port": keys.HTTP_PORT, "targetPort": "api", "appProtocol": scheme}
    return body | {"spec": {"type": wanted.type, "selector": selector(owner), "ports": [port]}}


def build_pod_disruption_budget(owner: Metadata) -> Json:
    body = _own(owner, disruption.build_pod_disruption_budget(owner, keys.PROXY, 0))
    body["spec"]["selector"] = {"matchLabels": selector(owner)}
    return body


def build_http_route(endpoint: InferenceEndpoint) -> Json:
    body = _own(endpoint.metadata, network.build_http_route(endpoint.metadata, endpoint.spec.gateway))
    body["metadata"]["name"] = names.part(endpoint.metadata.name, keys.PROXY)
    return body


def build_network_policy(owner: Metadata, deployment: str, wanted: RouterPolicy, site: Site) -> Json:
    """Closes whatever answers on one deployment's API port. Raises Refusal."""
    limits.check_free_form(wanted.peers, "spec.networkPolicy.from")
    family = {keys.DEPLOYMENT_LABEL: deployment}
    fronts = [{"key": keys.ROLE_LABEL, "operator": "In", "values": _FRONT_ROLES}]
    body = _child(owner, "networking.k8s.io/v1", "NetworkPolicy", f"{names.stem(owner.name)}.{deployment}")
    body["spec"] = {
        "podSelector": {"matchLabels": family, "matchExpressions": fronts},
        "policyTypes": ["Ingress"],
        "ingress": [
            # Workers answer to ports that a router picks at start, and the operator asks the activator on its own.
            {"from": [{"podSelector": {"matchLabels": family}}, network.operator_peer(site)]},
            {
                "from": [{"podSelector": {"matchLabels": selector(owner)}}, *wanted.peers],
                "ports": [{"protocol": "TCP", "port": keys.HTTP_PORT}],
            },
        ],
    }
    return body
