"""Kubernetes' own workloads and LeaderWorkerSets that run an engine, with the autoscalers that target them."""

import re

from tandem.migrate import containers
from tandem.migrate.ledger import Node
from tandem.migrate.source import Server, Source

KINDS = ("Deployment", "StatefulSet", "ReplicaSet", "Pod", "LeaderWorkerSet")
_ROLLING = ("strategy", "updateStrategy", "rolloutStrategy", "revisionHistoryLimit", "progressDeadlineSeconds")


def read(source: Source, resource: Node) -> list[Server]:
    """Empty if it runs no engine."""
    spec, ledger = resource["spec"], source.ledger
    if any(
        source.named(each["kind"].text, each["name"].text) for each in resource["metadata"]["ownerReferences"].items
    ):
        ledger.drop("its owner is in the input too", resource)
        return []
    group = spec["leaderWorkerTemplate"]
    pods = [each for each in (spec["template"], group["leaderTemplate"], group["workerTemplate"]) if each]
    if resource["kind"].text == "Pod":
        labelled = {key: resource["metadata"][key] for key in ("labels", "annotations")}
        pods = [Node.of({"metadata": labelled, "spec": spec})]
    found: list[Server] = []
    for pod in pods:
        follower = bool(found)
        for server in _servers(source, pod):
            server.follower = follower
            found.append(server)
    if not found:
        return []
    idle = (pod for pod in pods if all(server.pod is not pod for server in found))
    ledger.drop("all pods of a replica get the leader's settings, and Tandem joins them without Ray", *idle)
    scaler = _scaler(source, resource)
    for server in found:
        labels = server.pod["metadata"]["labels"].fields
        roles = (node.text for key, node in labels.items() if re.search("role|component", key))
        server.role = next((role for role in roles if role in ("prefill", "decode")), "")
        server.launch.hint = resource["metadata"]["name"].text
        server.metadata, server.selector = resource["metadata"], spec["selector"]["matchLabels"]
        server.replicas, server.nodes, server.scaler = spec["replicas"], group["size"], scaler
    source.identify(resource)
    ledger.drop("Tandem selects its pods by labels of its own", spec["selector"])
    ledger.drop("Tandem rolls out by spec.rollout", *(spec[key] for key in _ROLLING))
    ledger.drop("Tandem makes no claims; make one, and name it in spec.model.cache", spec["volumeClaimTemplates"])
    return found


def _servers(source: Source, pod: Node) -> list[Server]:
    """Of the first container that runs any. A trial comes first, so that the others are reported whole."""
    for container in pod["spec"]["containers"].items:
        trial = Source(
            source.load, source.given, resources=[Node.of(each.value) for each in source.of_kind("ConfigMap")]
        )
        if containers.servers(trial, Node.of(pod.value), Node.of(container.value, "trial")):
            return containers.servers(source, pod, container)
    return []


def _scaler(source: Source, resource: Node) -> Node:
    for each in source.of_kind("HorizontalPodAutoscaler", "ScaledObject"):
        spec = each["spec"]
        target = spec["scaleTargetRef"]
        if (target["name"].text, target["kind"].text or "Deployment") == (
            resource["metadata"]["name"].text,
            resource["kind"].text,
        ):
            source.identify(each)
            source.ledger.carry("the pool's autoscaling", target["name"], target["kind"], target["apiVersion"])
            why = "Tandem scales on its own signals; see the pool's autoscaling targets, or its mode External"
            source.ledger.drop(why, spec["metrics"], spec["triggers"], spec["behavior"])
            source.ledger.drop_rest("it describes the source's resource", each["metadata"])
            least, most = (spec[f"{end}Replicas"] or spec[f"{end}ReplicaCount"] for end in ("min", "max"))
            return Node.of({"minReplicas": least, "maxReplicas": most})
    return Node()
