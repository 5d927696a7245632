"""Dynamo's frontend: the routers behind the Service, and those that probe a canary."""

from collections.abc import Sequence
from math import ceil

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.digest import digest
from tandem.api.problems import Refusal
from tandem.api.resource import Metadata
from tandem.api.revision import Revision
from tandem.api.router import Router
from tandem.api.site import DEFAULT_IMAGES, IMAGE_USER, Site
from tandem.api.spec import Spec
from tandem.api.units import seconds
from tandem.engines.checks import main_container
from tandem.manifests import common, defaults, names, queueing, router_flags, scripts, services, workloads
from tandem.manifests.common import env
from tandem.manifests.merge import merge_pod

_MODES = {"KV": "kv", "RoundRobin": "round-robin", "Random": "random", "LeastLoaded": "least-loaded"}
_START_SECONDS = 120
_LEAVE_SECONDS = 5
"""How long a leaving router waits for the Service to stop sending it new connections."""


def warnings(router: Router) -> list[str]:
    """Not frozen with a revision, since their remedies change only the router."""
    return [*services.warnings(router), *map(str, router_flags.unknown(router))]


def _check(router: Router, generated: Json, merged: Json) -> None:
    """A flag that Tandem does not know is refused only where it is certain what will parse it."""
    ours, main = main_container(generated), main_container(merged)
    stock = (
        main.get("image") == DEFAULT_IMAGES["router"]
        and all(main.get(field) == ours.get(field) for field in ("command", "args", "envFrom"))
        and all(variable["name"] != "DYN_CHAT_PROCESSOR" for variable in main.get("env", ()))
    )
    if problems := [*router_flags.conflicts(router)] or (stock and [*router_flags.unknown(router)]):
        raise Refusal(problems)


def _http_probe(path: str, period: int, failures: int) -> Json:
    probe = {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
    return {"httpGet": {"path": path, "port": "http"}, **probe}


def _pod(owner: Metadata, router: Router, site: Site, image: str, role: str) -> Json:
    """The pod template that both kinds of router start from."""
    arguments = ["--router-mode", _MODES[router.mode], "--migration-limit", str(router.migration_limit)]
    if router.anthropic_api:
        arguments.append("--enable-anthropic-api")
    container = {
        "name": keys.CONTAINER,
        "image": router.image or image,
        "command": scripts.command("router_launch", "-m", "dynamo.frontend"),
        "args": [*arguments, *map(common.literal, router.extra_args)],
        "env": [
            *common.dynamo_env(),
            common.field_env("POD_IPS", "status.podIPs"),
            # The start-up probe dials this address. The router itself widens it to the wildcard.
            common.field_env("DYN_HTTP_HOST", "status.podIP"),
            # Otherwise any client could POST /busy_threshold, and have the router refuse all the others.
            env("DYN_DISABLE_FRONTEND_ADMIN_API", "true"),
            env("HOME", "/tmp"),
        ],
        "ports": [{"name": "http", "containerPort": keys.HTTP_PORT}],
        "resources": {"requests": {"cpu": "500m", "memory": "512Mi"}},
        "readinessProbe": _http_probe("/health", 2, 5),
        "livenessProbe": _http_probe("/live", 5, 8) | {"terminationGracePeriodSeconds": 5},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    user = {} if site.assigned_user_ids else {"runAsUser": IMAGE_USER}
    return {
        "metadata": {"labels": common.labels(owner, role)},
        "spec": {
            "serviceAccountName": names.account(owner.name),
            "enableServiceLinks": False,
            "securityContext": {"runAsNonRoot": True, **user, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
        },
    }


def _deployment(owner: Metadata, router: Router, role: str, replicas: int, pod: Json) -> Json:
    template = merge_pod(pod, router.pod_template, "spec.router.podTemplate") if router.pod_template else pod
    _check(router, pod, template)
    defaults.leave_dead_nodes(template["spec"])
    defaults.give_scratch_space(template["spec"])
    if template["spec"].get("hostNetwork"):
        template["spec"].setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    body = common.child(owner, "apps/v1", "Deployment", names.part(owner.name, role), role)
    body["spec"] = {
        "replicas": replicas,
        "revisionHistoryLimit": 1,
        "selector": {"matchLabels": common.selector(owner, role)},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}},
        "template": template,
    }
    body["metadata"]["annotations"] = {keys.STAMP_ANNOTATION: digest(body["spec"])}
    return body


def build_deployment(owner: Metadata, spec: Spec, site: Site, image: str, replicas: int) -> Json:
    """The routers. Nothing in them depends on a revision, so a rollout of the workers leaves them running."""
    pod = _pod(owner, spec.router, site, image, keys.ROUTER)
    pod["metadata"]["labels"][keys.DISCOVERABLE_LABEL] = "true"
    container = pod["spec"]["containers"][0]
    handover = scripts.command("router_handover", keys.HTTP_PORT, "-m", "dynamo.frontend")
    container["command"] = scripts.command("router_launch", *handover[1:])
    container["env"] += [
        env("DYN_NAMESPACE_PREFIX", names.dynamo_namespace(owner.name)),
        env("DYN_NAMESPACE_PREFIX_STRICT", "true"),
        env("DYN_ROUTER_REPLICA_SYNC", str(spec.router.mode == "KV").lower()),
        # Despite its name this cuts no stream: it is how long after SIGTERM kept-alive connections get 503.
        # Only then does the router close each connection as it falls idle, and wait for the others without limit.
        env("DYN_HTTP_GRACEFUL_SHUTDOWN_TIMEOUT_SECS", 0),
        *queueing.router_env(spec),
    ]
    container["startupProbe"] = {
        "exec": {"command": scripts.command("router_start", keys.HTTP_PORT, _START_SECONDS)},
        "periodSeconds": 1,
        "timeoutSeconds": _START_SECONDS + 30,
        "failureThreshold": 3,
    }
    container["lifecycle"] = {"preStop": {"sleep": {"seconds": _LEAVE_SECONDS}}}
    # A kept-alive connection finishes its request, and then has one more, whose reply tells it to close.
    pod["spec"]["terminationGracePeriodSeconds"] = _LEAVE_SECONDS + 2 * ceil(seconds(spec.drain_timeout))
    pod["spec"]["topologySpreadConstraints"] = [
        {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": common.selector(owner, keys.ROUTER)},
        }
    ]
    return _deployment(owner, spec.router, keys.ROUTER, replicas, pod)


def _probe_pod(owner: Metadata, spec: Spec, site: Site, revision: Revision) -> Json:
    """A router outside the Service that sees one revision only, as the others cannot pin a request to one."""
    pod = _pod(owner, spec.router, site, revision.resolved.router_image, keys.CANARY)
    pod["metadata"]["labels"][keys.REVISION_LABEL] = revision.name
    namespace = f"{names.dynamo_namespace(owner.name)}-{revision.name}"
    pod["spec"]["containers"][0]["env"].append(env("DYN_NAMESPACE", namespace))
    pod["spec"]["terminationGracePeriodSeconds"] = 5
    return pod


def build_canary_deployment(
    owner: Metadata, spec: Spec, site: Site, revision: Revision, *, placeholder: bool, more_env: Sequence[Json] = ()
) -> Json:
    """The way to a new revision while the live routers cannot see it."""
    pod = _probe_pod(owner, spec, site, revision)
    container = pod["spec"]["containers"][0]
    if workloads.can_hide(revision):
        # The name `main` would stand for the whole pod, whose registration is the placeholder's.
        container["env"] += common.container_discovery_env(keys.CANARY)
    if placeholder:
        container["command"] = scripts.command("placeholder", *container["command"][1:])
        container["env"] += [env("TANDEM_SERVED_NAME", revision.served_name), *more_env]
    return _deployment(owner, spec.router, keys.CANARY, 1, pod)


def build_baseline_deployment(owner: Metadata, spec: Spec, site: Site, revision: Revision) -> Json:
    """The way to the last good revision alone, with which the new one's answers are compared."""
    # It has the canary's role, for which users' NetworkPolicies already let the operator in.
    body = _deployment(owner, spec.router, keys.CANARY, 1, _probe_pod(owner, spec, site, revision))
    body["metadata"]["name"] = names.pool(owner.name, "baseline", revision.name)
    body["spec"]["selector"]["matchLabels"] = common.selector(owner, keys.CANARY, revision.name)
    return body


def build_placeholder_deployment(
    owner: Metadata, spec: Spec, site: Site, image: str, revision: Revision, more_env: Sequence[Json] = ()
) -> Json:
    """Makes the routers pass over a revision that is leaving. It is placed like a router, and runs none."""
    pod = _pod(owner, spec.router, site, image, keys.PLACEHOLDER)
    pod["metadata"]["labels"] |= {keys.REVISION_LABEL: revision.name, keys.DISCOVERABLE_LABEL: "true"}
    pod["spec"]["terminationGracePeriodSeconds"] = 1
    container = pod["spec"]["containers"][0]
    container["resources"] = {"requests": {"cpu": "50m", "memory": "128Mi"}}
    container["env"] += [
        env("DYN_NAMESPACE", f"{names.dynamo_namespace(owner.name)}-{revision.name}"),
        env("TANDEM_SERVED_NAME", revision.served_name),
        *more_env,
    ]
    body = _deployment(owner, spec.router, keys.PLACEHOLDER, 1, pod)
    body["metadata"]["name"] = names.pool(owner.name, keys.PLACEHOLDER, revision.name)
    body["spec"]["selector"]["matchLabels"] = common.selector(owner, keys.PLACEHOLDER, revision.name)
    main = main_container(body["spec"]["template"])
    for field in ("args", "lifecycle", "startupProbe", "readinessProbe", "livenessProbe"):
        main.pop(field, None)
    # Without a port named `http`, the activator does not take it for a router.
    main |= {
        "command": scripts.command("placeholder"),
        "ports": [{"name": "system", "containerPort": keys.SYSTEM_PORT}],
    }
    return body
