"""The CustomResourceDefinitions, generated from the types."""

from collections.abc import Iterator
from typing import get_args

from pydantic import BaseModel

from tandem.api import keys
from tandem.api.base import Json, Rule
from tandem.api.endpoint import EndpointSpec, EndpointStatus
from tandem.api.resource import MAX_NAME
from tandem.api.spec import Spec
from tandem.api.status import Status

_DROPPED = ("title", "default", "$defs")


def _models(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        for field in annotation.model_fields.values():
            yield from _models(field.annotation)
    for argument in get_args(annotation):
        yield from _models(argument)


def _validation(rule: Rule) -> Json:
    return {"rule": rule.cel, "message": rule.message, **({"fieldPath": f".{rule.field}"} if rule.field else {})}


def structural(model: type[BaseModel], *, defaults: bool) -> Json:
    """The model's schema as Kubernetes wants it: no references and no nulls. Defaults are told, not stored."""
    root = model.model_json_schema(by_alias=True)
    rules = {found.__name__: getattr(found, "rules", ()) for found in _models(model)}

    def convert(node: Json, name: str = "") -> Json:
        node = dict(node)
        if "anyOf" in node:
            return convert(next(option for option in node.pop("anyOf") if option.get("type") != "null") | node)
        if "$ref" in node:
            name = node.pop("$ref").rpartition("/")[2]
            return convert(root["$defs"][name] | node, name)
        out = {key: value for key, value in node.items() if key not in _DROPPED and value is not False}
        if "const" in out:
            out["enum"] = [out.pop("const")]
        if "description" in out:
            out["description"] = " ".join(out["description"].split())
            default = node.get("default")
            if defaults and isinstance(default, str | int) and default != "":
                out["description"] += f" Default: `{str(default).lower() if isinstance(default, bool) else default}`."
        if "properties" in out:
            out["properties"] = {key: convert(value) for key, value in out["properties"].items()}
        for key in ("items", "additionalProperties"):
            if key in out:
                out[key] = convert(out[key])
        if rules.get(name):
            out["x-kubernetes-validations"] = [_validation(rule) for rule in rules[name]]
        return out

    return convert(root, model.__name__)


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}


def _definition(group: str, names: Json, schema: Json, **version: object) -> Json:
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {
            "group": group,
            "names": {"singular": names["kind"].lower(), "listKind": f"{names['kind']}List", **names},
            "scope": "Namespaced",
            "versions": [
                {
                    "name": keys.VERSION,
                    "served": True,
                    "storage": True,
                    "schema": {"openAPIV3Schema": {"type": "object", **schema}},
                    **version,
                }
            ],
        },
    }


_AGE = _column("Age", ".metadata.creationTimestamp", "date")


def _resource(description: str, spec: type[BaseModel], observed: type[BaseModel]) -> Json:
    status = structural(observed, defaults=False)
    status["properties"]["conditions"] |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    return {
        "description": description,
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object", "properties": {"name": {"type": "string", "maxLength": MAX_NAME}}},
            "spec": structural(spec, defaults=True) | {"description": "What to serve, and how."},
            # kstatus reads a resource with no status as finished; this default makes it wait for the operator.
            "status": status | {"description": "What is running.", "default": {"observedGeneration": -1}},
        },
    }


def inference_deployment() -> Json:
    ready = '.status.conditions[?(@.type=="Ready")]'
    return _definition(
        keys.GROUP,
        {"kind": keys.KIND, "plural": keys.PLURAL, "shortNames": ["idep"], "categories": ["tandem"]},
        _resource("A model served through a router, a prefill pool and a decode pool.", Spec, Status),
        subresources={"status": {}},
        additionalPrinterColumns=[
            _column("Model", ".spec.model.name"),
            _column("Ready", f"{ready}.status"),
            _column("Reason", f"{ready}.reason"),
            _column("Prefill", ".status.pools.prefill.readyReplicas", "integer"),
            _column("Decode", ".status.pools.decode.readyReplicas", "integer"),
            _column("URL", ".status.url"),
            _column("Encode", ".status.pools.encode.readyReplicas", "integer", wide=True),
            _column("Revision", ".status.currentRevision", wide=True),
            _column("Transport", ".status.resolved.transport", wide=True),
            _column("Message", f"{ready}.message", wide=True),
            _AGE,
        ],
    )


def inference_pool_scale() -> Json:
    def replicas(description: str) -> Json:
        return {"type": "integer", "format": "int32", "minimum": 0, "description": description}

    return _definition(
        keys.GROUP,
        {"kind": keys.SCALE_KIND, "plural": keys.SCALE_PLURAL, "shortNames": ["ips"], "categories": ["tandem"]},
        {
            "description": "The scale target of a pool with `autoscaling.mode: External`. The operator creates it.",
            "properties": {
                "spec": {
                    "type": "object",
                    "description": "What the external autoscaler wants.",
                    "properties": {"replicas": replicas("Honoured within the pool's bounds and the GPU budget.")},
                },
                "status": {
                    "type": "object",
                    "description": "What the pool has.",
                    "properties": {
                        "replicas": replicas("The pool's desired replicas, after bounds and budget."),
                        "selector": {"type": "string", "description": "Selects one pod of each replica."},
                    },
                },
            },
        },
        subresources={
            "status": {},
            "scale": {
                "specReplicasPath": ".spec.replicas",
                "statusReplicasPath": ".status.replicas",
                "labelSelectorPath": ".status.selector",
            },
        },
        additionalPrinterColumns=[
            _column("Wanted", ".spec.replicas", "integer"),
            _column("Granted", ".status.replicas", "integer"),
            _AGE,
        ],
    )


def inference_endpoint() -> Json:
    ready = '.status.conditions[?(@.type=="Ready")]'
    return _definition(
        keys.GROUP,
        {"kind": keys.ENDPOINT_KIND, "plural": keys.ENDPOINT_PLURAL, "shortNames": ["iep"], "categories": ["tandem"]},
        _resource("One address, with keys and limits, for several deployments.", EndpointSpec, EndpointStatus),
        subresources={"status": {}},
        additionalPrinterColumns=[
            _column("Ready", f"{ready}.status"),
            _column("Reason", f"{ready}.reason"),
            _column("Proxies", ".status.readyReplicas", "integer"),
            _column("URL", ".status.url"),
            _column("Message", f"{ready}.message", wide=True),
            _AGE,
        ],
    )


def dynamo_worker_metadata() -> Json:
    """Dynamo's discovery record. NVIDIA's operator installs a CRD of the same name."""
    data = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return _definition(
        "nvidia.com",
        {"kind": "DynamoWorkerMetadata", "plural": "dynamoworkermetadatas"},
        {"properties": {"spec": {"type": "object", "required": ["data"], "properties": {"data": data}}}},
    )


def definitions() -> list[Json]:
    return [inference_deployment(), inference_pool_scale(), inference_endpoint(), dynamo_worker_metadata()]
