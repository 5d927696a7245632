"""Lays a user's pod template over a generated one, much as a strategic merge patch does."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import orjson

from tandem.api import keys, limits
from tandem.api.base import Json
from tandem.api.limits import refuse
from tandem.manifests import common

_CONTAINERS = ("containers", "initContainers")
_MERGE_KEYS = {
    **dict.fromkeys((*_CONTAINERS, "env", "volumes", "imagePullSecrets", "schedulingGates", "resourceClaims"), "name"),
    "claims": "name",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
# An item of these is a choice between sources, so halves of two items make no sense.
_REPLACED_WHOLE = ("env", "volumes", "volumeMounts", "resourceClaims")
# Kubernetes would replace these lists, and so drop the GPU toleration, IPC_LOCK or the fabric's affinity.
_ADDED_TO = ("tolerations", "add", "requiredDuringSchedulingIgnoredDuringExecution")
_HANDLERS = {"exec", "httpGet", "tcpSocket", "grpc", "sleep"}
_LISTS = {*_MERGE_KEYS, "tolerations", "command", "args", "envFrom", "nodeSelectorTerms", "add", "drop"}
_TEXT_MAPS = {"labels", "annotations", "nodeSelector"}
_MAPS = _TEXT_MAPS | {
    *("metadata", "spec", "resources", "requests", "limits", "securityContext", "capabilities", "affinity"),
    *("lifecycle", "startupProbe", "readinessProbe", "livenessProbe"),
}
_POD_FIELDS = {
    *_CONTAINERS,
    *("affinity", "automountServiceAccountToken", "dnsConfig", "dnsPolicy", "enableServiceLinks", "hostAliases"),
    *("hostIPC", "hostNetwork", "hostPID", "hostUsers", "hostname", "hostnameOverride", "imagePullSecrets"),
    *("nodeName", "nodeSelector", "priority", "priorityClassName", "preemptionPolicy", "readinessGates"),
    *("resourceClaims", "resources", "restartPolicy", "runtimeClassName", "schedulerName", "schedulingGates"),
    *("schedulingGroup", "securityContext", "serviceAccount", "serviceAccountName", "shareProcessNamespace"),
    *("terminationGracePeriodSeconds", "tolerations", "topologySpreadConstraints", "volumes"),
}
_CONTAINER_FIELDS = {
    *("args", "command", "env", "envFrom", "image", "imagePullPolicy", "lifecycle", "livenessProbe", "name", "ports"),
    *("readinessProbe", "resizePolicy", "resources", "restartPolicy", "restartPolicyRules", "securityContext"),
    *("startupProbe", "stdin", "stdinOnce", "terminationMessagePath", "terminationMessagePolicy", "volumeDevices"),
    *("volumeMounts", "workingDir"),
}
_LONGEST_KEY = 317
"""That of an annotation. Messages cut longer ones."""
_SPELLING_STEPS = 2000
"""What looking for a near miss costs, where passing over one item of a list costs 1."""


@dataclass
class _Budget:
    """What one template's merge has cost. Work is counted before it is done."""

    path: str
    steps: int = 0
    term_bytes: int = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > limits.MERGE_STEPS:
            message = f"takes more than {limits.MERGE_STEPS:,} steps to merge, which is the limit"
            refuse(self.path, f"{message}; name each container once, and remove unknown fields")


def merge_pod(base: Json, override: Json, path: str) -> Json:
    """`base` with `override` over it. Raises Refusal for a wrong shape; the API server's dry run judges the rest."""
    limits.check_free_form(override, path)
    budget = _Budget(path)
    for name in override.keys() - {"metadata", "spec"}:
        refuse(f"{path}.{name}", "a pod template holds only metadata and spec; move this under one of them")
    written = {name: value for name, value in override.items() if value is not None}
    merged: Json = _merge(common.copy(base), common.copy(written), "", path, budget)
    _check_fields(written.get("spec", {}), _POD_FIELDS, _CONTAINER_FIELDS, f"{path}.spec", budget)
    ours, labels = base.get("metadata", {}).get("labels", {}), merged.get("metadata", {}).get("labels", {})
    for label in sorted({*ours, *labels}):
        own = label.startswith((f"{keys.GROUP}/", "app.kubernetes.io/") if label in ours else f"{keys.GROUP}/")
        if own and labels.get(label) != ours.get(label):
            refuse(f"{path}.metadata.labels", f"Tandem finds its pods by {label}; use a label of your own")
    if keys.CONTAINER not in (container["name"] for container in merged["spec"].get("containers", ())):
        refuse(f"{path}.spec.containers", f"the container {keys.CONTAINER} cannot be removed")
    for container in merged["spec"]["containers"]:
        context = container.get("securityContext", {})
        if context.get("privileged") or "SYS_ADMIN" in context.get("capabilities", {}).get("add", ()):
            context.pop("allowPrivilegeEscalation", None)  # The API server refuses the two together.
    if (size := limits.size(merged)) > limits.OBJECT_BYTES:
        refuse(path, f"makes a pod of {size:,} bytes, and the limit is {limits.OBJECT_BYTES:,}; shorten it")
    return merged


def _check_fields(written: Json, known: set[str], misplaced: set[str], path: str, budget: _Budget) -> None:
    """Refuses near misses only, since a newer Kubernetes has fields that are not listed here."""
    for name in sorted(written.keys() - known):
        if name in misplaced:
            place = f"spec.containers, in the one named {keys.CONTAINER}" if known is _POD_FIELDS else "spec"
            refuse(f"{path}.{name}", f"is in the wrong place; move it to the template's {place}")
        budget.spend(_SPELLING_STEPS)
        for meant in get_close_matches(name[:_LONGEST_KEY], known, 1, 0.85):
            refuse(f"{path}.{name}", f"unknown field; did you mean {meant}?")


def _merge(base: Any, new: Any, name: str, path: str, budget: _Budget) -> Any:
    if (name in _LISTS or isinstance(base, list)) and not isinstance(new, list):
        refuse(path, "must be a list")
    if (name in _MAPS or isinstance(base, dict)) and not isinstance(new, dict):
        refuse(path, "must be a mapping")
    if isinstance(new, list):
        return _merge_list(base or [], new, name, path, budget)
    if not isinstance(new, dict):
        return new
    merged = {} if new.pop("$patch", None) == "replace" else base if isinstance(base, dict) else {}
    if not _HANDLERS.isdisjoint(new):
        for handler in _HANDLERS - new.keys():
            merged.pop(handler, None)
    for key, value in new.items():
        if value is None:
            merged.pop(key, None)
        elif name in _TEXT_MAPS or name in ("requests", "limits", "volumeAttributes", "matchLabels"):
            if name in _TEXT_MAPS and not isinstance(value, str):
                refuse(f"{path}.{key}", "must be a string; put it in quotes")
            merged[key] = value
        else:
            merged[key] = _merge(merged.get(key), value, key, f"{path}.{key[:_LONGEST_KEY]}", budget)
    return merged


def _merge_list(base: list[Any], new: list[Any], name: str, path: str, budget: _Budget) -> list[Any]:
    if name in _ADDED_TO:
        budget.spend(limits.size(base) // 8)
        present = set(map(_canonical, base))
        return base + [item for item in new if _canonical(item) not in present]
    if name == "nodeSelectorTerms" and base:
        return _join_terms(base, new, path, budget) if new else base
    if name not in _MERGE_KEYS:
        return new
    key = _MERGE_KEYS[name]
    budget.spend(len(base))
    items = {item[key]: item for item in base}
    seen: set[object] = set()
    for index, item in enumerate(new):
        here = f"{path}[{index}]"
        if not isinstance(item, dict) or not isinstance(item.get(key), int if name == "ports" else str):
            refuse(here, f"must be a mapping with {key}")
        identity = item[key].rstrip("/") if name == "volumeMounts" else item[key]
        if identity in seen and name in ("ports", "topologySpreadConstraints"):
            identity = (identity, index)  # These may repeat their key.
        seen.add(identity)
        if item.get("$patch") == "delete":
            items.pop(identity, None)
            continue
        if name in _CONTAINERS:
            _check_fields(item, _CONTAINER_FIELDS, _POD_FIELDS, here, budget)
            if identity not in items and not item.get("image"):
                known = " or ".join(items)
                remedy = f"name it {known}, or give it an image to add a container" if known else "give it an image"
                refuse(f"{here}.name", f"there is no container {identity!r} to change; {remedy}")
        if name == "env" and not isinstance(item.get("value", ""), str | None):
            refuse(f"{here}.value", "must be a string; put it in quotes")
        # Taken out and put last, so that a variable can refer to those that the user wrote before it.
        old = items.pop(identity, None) if name in _REPLACED_WHOLE else items.get(identity)
        items[identity] = _merge(None if name in _REPLACED_WHOLE else old, item, "", here, budget)
    return list(items.values())


def _canonical(item: object) -> bytes:
    return orjson.dumps(item, option=orjson.OPT_SORT_KEYS)


def _join_terms(base: list[Any], new: list[Any], path: str, budget: _Budget) -> list[Json]:
    """Terms are alternatives, so both sides hold only if each of ours is joined with each of theirs."""
    for term in (*base, *new):
        if not isinstance(term, dict) or not all(isinstance(rules, list) for rules in term.values()):
            refuse(path, "each term must be a mapping with a list of matchExpressions or matchFields")
    # A lower bound, without the field names that both sides may have. The finished pod is measured exactly.
    shared = len('{"matchExpressions":[],"matchFields":[]}')
    base_bytes, new_bytes = (sum(max(2, limits.size(term) - shared) for term in side) for side in (base, new))
    budget.term_bytes += len(new) * base_bytes + len(base) * new_bytes
    if budget.term_bytes > limits.OBJECT_BYTES:
        refuse(
            path,
            f"each of these {len(new):,} terms is joined with each of the {len(base):,} that the pod already has, "
            f"which takes over {budget.term_bytes:,} bytes, and the limit is {limits.OBJECT_BYTES:,}; list many "
            "values in one term, or keep the terms in one template",
        )
    return [
        {kind: ours.get(kind, []) + theirs.get(kind, []) for kind in ours | theirs} for ours in base for theirs in new
    ]
