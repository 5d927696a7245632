"""Disruption budgets: a node drain takes one pod of a role at a time, and is never blocked for ever."""

from tandem.api.base import Json
from tandem.api.resource import Metadata
from tandem.manifests import common, names


def build_pod_disruption_budget(owner: Metadata, role: str, stuck: int) -> Json:
    """`stuck` pods may never become ready, so they must not use up the allowance."""
    body = common.child(owner, "policy/v1", "PodDisruptionBudget", names.part(owner.name, role), role)
    body["spec"] = {
        "maxUnavailable": 1 + stuck,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": common.selector(owner, role)},
    }
    return body
