"""The API reference, generated from the CRDs."""

from collections.abc import Iterator

from tandem.api import crd
from tandem.api.base import Json
from tandem.api.units import DURATION

_INTRODUCTION = """\
# API reference

Group `serving.tandem.dev`, version `v1alpha1`. `kubectl explain idep.spec` shows the same text.
A name has at most 63 characters. A duration is written as in Go, with the units `ms`, `s`, `m` and `h`;
a quantity as in Kubernetes (`200Gi`).
"""


def _type(node: Json) -> str:
    if "enum" in node:
        return " \\| ".join(f"`{value}`" for value in node["enum"])
    if node.get("x-kubernetes-int-or-string"):
        return "quantity"
    if node.get("pattern") == DURATION:
        return "duration"
    if "items" in node:
        return f"list of {_type(node['items'])}"
    if "additionalProperties" in node:
        return f"map of {_type(node['additionalProperties'])}"
    if "maximum" in node:
        return f"{node['type']}, {node['minimum']} to {node['maximum']:,}"
    return str(node["type"])


def _rows(node: Json, path: str) -> Iterator[str]:
    if "items" in node:
        yield from _rows(node["items"], f"{path}[]")
    if "additionalProperties" in node:
        yield from _rows(node["additionalProperties"], f"{path}.*")
    rules = node.get("x-kubernetes-validations", [])
    for name, field in node.get("properties", {}).items():
        text = [
            "**Required.**" if name in node.get("required", ()) and not path.startswith("status") else "",
            field.get("description", ""),
            *(f"Rule: {rule['message']}." for rule in rules if rule.get("fieldPath") == f".{name}"),
        ]
        yield f"| `{path}.{name}` | {_type(field)} | {' '.join(filter(None, text))} |"
        yield from _rows(field, f"{path}.{name}")


def markdown() -> str:
    lines = [_INTRODUCTION]
    for definition in (crd.inference_deployment(), crd.inference_pool_scale(), crd.inference_endpoint()):
        names = definition["spec"]["names"]
        schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        lines += [f"## {names['kind']}", "", f"{schema['description']} Short name: `{names['shortNames'][0]}`.", ""]
        for part in ("spec", "status"):
            rows = _rows(schema["properties"][part], part)
            lines += [f"### {part}", "", "| Field | Type | Meaning |", "|---|---|---|", *rows, ""]
    return "\n".join(lines)
