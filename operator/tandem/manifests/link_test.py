"""A link test's two Jobs: copies of a revision's worker pods that run a NIXL transfer in place of the engine."""

import math
from collections.abc import Iterator

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.digest import digest
from tandem.api.link_test import LinkTestStatus
from tandem.api.resource import Metadata
from tandem.api.revision import Revision
from tandem.api.roles import ROLES
from tandem.engines.checks import main_container
from tandem.manifests import common, names, scripts
from tandem.manifests.workloads import KUEUE_LABEL

SOURCE, READER = "source", "reader"
_SHM = "tandem-shm"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_ENGINE_ONLY = ("args", "startupProbe", "readinessProbe", "livenessProbe")


def pools(revision: Revision) -> dict[str, str]:
    """The pool that each end copies. Without prefill, the link is the one inside a decode replica."""
    return {SOURCE: keys.PREFILL if keys.PREFILL in revision.templates else keys.DECODE, READER: keys.DECODE}


def gpus(revision: Revision) -> list[int]:
    return [revision.resolved.pools[role].gpus_per_pod for role in pools(revision).values()]


def job_name(owner: Metadata, record: LinkTestStatus, end: str) -> str:
    """Each run has names of its own, so that none reads an earlier one's pods."""
    return names.pool(owner.name, f"link-{end}", digest([record.start_time, *sorted(record.inputs.items())])[:8])


def build_jobs(
    owner: Metadata, revision: Revision, record: LinkTestStatus, deadline: float, *, beside_workers: bool
) -> Iterator[Json]:
    source = f"{job_name(owner, record, SOURCE)}.{names.members_service(owner.name)}.{owner.namespace}.svc"
    efa = revision.resolved.fabric and revision.resolved.fabric.transport == "EFA"
    arguments = (source, keys.SYSTEM_PORT, "LIBFABRIC" if efa else "UCX", max(gpus(revision)))
    for end, role in pools(revision).items():
        name = job_name(owner, record, end)
        template = _template(owner, revision, role)
        main_container(template)["command"] = scripts.command("link_test", "/dev/termination-log", end, *arguments)
        template["spec"] |= {"hostname": name, "subdomain": names.members_service(owner.name)}
        if beside_workers:  # It must preempt nothing, and a worker may preempt it.
            template["spec"].pop("priorityClassName", None)
        job = common.child(owner, "batch/v1", "Job", name, keys.LINK_TEST, revision.name)
        if queue := template["metadata"]["labels"].pop(KUEUE_LABEL, None):
            job["metadata"]["labels"][KUEUE_LABEL] = queue
        # The deadline frees the GPUs also while the operator is down.
        yield job | {"spec": {"backoffLimit": 0, "activeDeadlineSeconds": math.ceil(deadline), "template": template}}


def _template(owner: Metadata, revision: Revision, role: str) -> Json:
    """Everything is kept that is not named here, since anything may bring a NIC or choose a node."""
    template = common.copy(revision.templates[role])
    labels, pod, main = template["metadata"]["labels"], template["spec"], main_container(template)
    for label in (keys.DYNAMO_DISCOVERY_LABEL, keys.DISCOVERABLE_LABEL):
        labels.pop(label, None)
    labels |= common.labels(owner, keys.LINK_TEST, revision.name)
    for field in _ENGINE_ONLY:
        main.pop(field, None)
    main.get("lifecycle", {}).pop("preStop", None)
    pod |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 5, "automountServiceAccountToken": False}
    _drop_weights(pod, main)
    _place(owner, pod.setdefault("affinity", {}))
    if revision.resolved.fabric and revision.resolved.fabric.transport == "NVLink":
        both_ends = {"matchLabels": common.selector(owner, keys.LINK_TEST)}
        together = pod["affinity"].setdefault("podAffinity", {}).setdefault(_REQUIRED, [])
        together.append({"topologyKey": keys.CLIQUE_LABEL, "labelSelector": both_ends})
    return template


def _drop_weights(pod: Json, main: Json) -> None:
    """They may not be there yet, and their claim may admit only one node."""

    def needed(volume: Json) -> bool:
        return bool(volume["name"] == _SHM or not volume["name"].startswith("tandem-"))

    pod["initContainers"] = [one for one in pod.get("initContainers", ()) if one["name"] != keys.DOWNLOAD]
    main["volumeMounts"] = list(filter(needed, main.get("volumeMounts", ())))
    containers = (*pod["containers"], *pod["initContainers"])
    mounted = {mount["name"] for container in containers for mount in container.get("volumeMounts", ())}
    pod["volumes"] = [volume for volume in pod.get("volumes", ()) if needed(volume) or volume["name"] in mounted]


def _place(owner: Metadata, affinity: Json) -> None:
    """On two nodes, and in one domain wherever the workers have to be."""
    for term in affinity.get("podAffinity", {}).get(_REQUIRED, ()):
        # Before there are workers, only a pod that matches its own term can be scheduled.
        selector = term.get("labelSelector", {})
        if (role := selector.get("matchLabels", {}).get(keys.ROLE_LABEL)) in ROLES:
            del selector["matchLabels"][keys.ROLE_LABEL]
            selector.setdefault("matchExpressions", []).append(
                {"key": keys.ROLE_LABEL, "operator": "In", "values": [role]}
            )
        for rule in selector.get("matchExpressions", ()):
            if (rule["key"], rule["operator"]) == (keys.ROLE_LABEL, "In") and ROLES.keys() & rule["values"]:
                rule["values"].append(keys.LINK_TEST)
    other_end = {"matchLabels": common.selector(owner, keys.LINK_TEST)}
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": other_end}
    affinity.setdefault("podAntiAffinity", {}).setdefault(_REQUIRED, []).append(apart)
