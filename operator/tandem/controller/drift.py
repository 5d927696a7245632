"""Whose an object is, and whether someone else has changed it. Pure.

Values are never compared: the server normalises them and webhooks rewrite them. But whoever changes or removes a field
takes it out of our managedFields entry, and whoever adds one gets an entry of their own.
"""

import copy
import functools
import hashlib
from typing import Any

import orjson

from tandem.api import keys
from tandem.api.base import Json

DIGEST_ANNOTATION = f"{keys.GROUP}/digest"
_POD_SPEC = ("f:spec", "f:template", "f:spec")


def digest(desired: Json) -> str:
    return hashlib.blake2b(orjson.dumps(desired, option=orjson.OPT_SORT_KEYS), digest_size=10).hexdigest()


def controller(body: Json) -> Json | None:
    return next((ref for ref in body["metadata"].get("ownerReferences", ()) if ref.get("controller")), None)


def is_deployment(reference: Json) -> bool:
    return bool(reference["kind"] == keys.KIND and reference["apiVersion"].startswith(f"{keys.GROUP}/"))


def belongs_to(body: Json) -> str | None:
    """The name of the deployment that owns this object, or that may adopt it."""
    owner = controller(body)
    name: str | None
    if owner is None or body["kind"] == "Pod":
        name = body["metadata"].get("labels", {}).get(keys.DEPLOYMENT_LABEL)
    else:
        name = owner["name"] if is_deployment(owner) else None
    return name


def adoption(live: Json, desired: Json) -> Json:
    """The merge patch that gives a live object our owner and labels, and changes nothing else."""
    others = [ref for ref in live["metadata"].get("ownerReferences", ()) if not is_deployment(ref)]
    return {
        "metadata": {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "labels": desired["metadata"]["labels"],
            "ownerReferences": [*others, *desired["metadata"]["ownerReferences"]],
        }
    }


def _is_ours(entry: Json) -> bool:
    return entry.get("manager") == keys.MANAGER and entry.get("operation") == "Apply"


def _pod_spec(entry: Json) -> Json:
    fields: Json = entry.get("fieldsV1", {})
    for step in _POD_SPEC:
        fields = fields.get(step, {})
    return fields


def applied_fields(body: Json) -> Json:
    entries = body["metadata"].get("managedFields", ())
    return next((entry.get("fieldsV1", {}) for entry in entries if _is_ours(entry)), {})


def has_additions(body: Json) -> bool:
    """Whether anyone else has set a field of the pod spec. The template's metadata is open to others."""
    return any(_pod_spec(entry) for entry in body["metadata"].get("managedFields", ()) if not _is_ours(entry))


def takeover(live: Json) -> Json:
    """The merge patch that makes others' pod spec fields ours, so that our next apply removes them in one rollout."""
    entries = copy.deepcopy(live["metadata"]["managedFields"])
    ours = next((entry for entry in entries if _is_ours(entry)), None)
    if ours is None:
        ours = {"manager": keys.MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"]}
        entries.append(ours)
    ours["fieldsType"] = "FieldsV1"
    for entry in entries:
        if entry is not ours and _pod_spec(entry):
            taken = entry["fieldsV1"]["f:spec"]["f:template"].pop("f:spec")
            _unite(ours, {"fieldsV1": {"f:spec": {"f:template": {"f:spec": taken}}}})
            _drop_empty(entry["fieldsV1"])
    return {
        "metadata": {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "managedFields": entries,
            # Without its digest the object is applied even if the operator stops right after this patch.
            "annotations": {DIGEST_ANNOTATION: None},
        }
    }


def _unite(fields: Json, more: Json) -> None:
    for name, inner in more.items():
        _unite(fields.setdefault(name, {}), inner)


def _drop_empty(fields: Json) -> None:
    # An empty set would read as owning the whole template.
    if not fields["f:spec"]["f:template"]:
        del fields["f:spec"]["f:template"]
    if not fields["f:spec"]:
        del fields["f:spec"]


def covers(fields: Json, desired: Json) -> bool:
    """Whether a managedFields set holds every field of the desired object."""
    metadata = {name: value for name, value in desired["metadata"].items() if name not in ("name", "namespace")}
    tracked = {name: value for name, value in desired.items() if name not in ("apiVersion", "kind")}
    return bool(fields) and _holds(fields, {**tracked, "metadata": metadata})


def _holds(fields: Json, value: object) -> bool:
    if not fields:  # A scalar, or a list or map that is owned as a whole.
        return True
    if isinstance(value, dict):
        return all(
            _holds(fields[f"f:{name}"], inner) if f"f:{name}" in fields else inner in (None, {}, [])
            for name, inner in value.items()
        )
    if isinstance(value, list):
        return all(any(_names(key, item) and _holds(inner, item) for key, inner in fields.items()) for item in value)
    return True


def _names(key: str, item: Any) -> bool:
    """Whether `k:{"name":"main"}` or `v:"text"` stands for this list item. A key may include a defaulted field."""
    if key.startswith("k:") and isinstance(item, dict):
        return all(item.get(name, value) == value for name, value in _identity(key).items())
    return key.startswith("v:") and bool(_identity(key) == item)


@functools.lru_cache(maxsize=4096)
def _identity(key: str) -> Any:
    return orjson.loads(key[2:])
