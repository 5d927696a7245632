"""A container's environment variables, resolved as a kubelet resolves them."""

import base64
import re

from tandem.api.base import Json
from tandem.sandbox.addresses import HOST_IP
from tandem.sandbox.control_plane import API_PORT
from tandem.sandbox.runner.kube import Kube
from tandem.sandbox.runner.programs import CannotStart, expand

_CONFIG_ERROR = "CreateContainerConfigError"


def pod_field(pod: Json, ip: str, path: str) -> str:
    if keyed := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
        return str(pod["metadata"].get(keyed[1], {}).get(keyed[2], ""))
    section, name = path.split(".")
    if section == "status":
        return ip if name.startswith("podIP") else HOST_IP
    return str(pod[section].get(name, ""))


async def _data(kube: Kube, namespace: str, kind: str, reference: Json) -> dict[str, str]:
    found = await kube.request("GET", f"/api/v1/namespaces/{namespace}/{kind}s/{reference['name']}")
    if not found and not reference.get("optional"):
        raise CannotStart(_CONFIG_ERROR, f'{kind} "{reference["name"]}" not found')
    data: dict[str, str] = (found or {}).get("data", {})
    if kind == "secret":
        return {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}
    return data


async def _value(kube: Kube, pod: Json, ip: str, source: Json) -> str | None:
    namespace = pod["metadata"]["namespace"]
    if field := source.get("fieldRef"):
        return pod_field(pod, ip, field["fieldPath"])
    for key, kind in ("secretKeyRef", "Secret"), ("configMapKeyRef", "ConfigMap"):
        if reference := source.get(key):
            value = (await _data(kube, namespace, kind.lower(), reference)).get(reference["key"])
            if value is None and not reference.get("optional"):
                message = f"couldn't find key {reference['key']} in {kind} {namespace}/{reference['name']}"
                raise CannotStart(_CONFIG_ERROR, message)
            return value
    raise CannotStart("SandboxUnsupported", f"The sandbox cannot set a variable from {', '.join(source)}.")


async def resolve(kube: Kube, pod: Json, ip: str, container: Json) -> dict[str, str]:
    variables = {"KUBERNETES_SERVICE_HOST": HOST_IP, "KUBERNETES_SERVICE_PORT": str(API_PORT)}
    for source in container.get("envFrom", ()):
        kind, key = ("secret", "secretRef") if "secretRef" in source else ("configmap", "configMapRef")
        data = await _data(kube, pod["metadata"]["namespace"], kind, source[key])
        variables |= {source.get("prefix", "") + name: value for name, value in data.items()}
    for entry in container.get("env", ()):
        if "valueFrom" not in entry:
            variables[entry["name"]] = expand(entry.get("value", ""), variables)
        elif (value := await _value(kube, pod, ip, entry["valueFrom"])) is not None:
            variables[entry["name"]] = value
    return variables
