"""The files of ConfigMap and Secret volumes, which follow their objects."""

import base64
from pathlib import Path

from tandem.api.base import Json
from tandem.sandbox.runner.kube import Kube

PERIOD_SECONDS = 60
"""As with a kubelet, they are refreshed this often, and whenever the pod changes."""
SOURCES = {"configMap": ("configmaps", "name"), "secret": ("secrets", "secretName")}


async def refresh(kube: Kube, pod: Json, folder: Path) -> None:
    """An object that is missing gives an empty folder, even if the volume is not optional."""
    for volume in pod["spec"].get("volumes", ()):
        for kind in SOURCES.keys() & volume.keys():
            (plural, field), source = SOURCES[kind], volume[kind]
            path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/{plural}/{source[field]}"
            data = (await kube.request("GET", path) or {}).get("data", {})
            paths = {item["path"]: item["key"] for item in source.get("items", ())} or {key: key for key in data}
            decode = base64.b64decode if kind == "secret" else str.encode
            _publish(folder / volume["name"], {name: decode(data[key]) for name, key in paths.items() if key in data})


def _publish(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if not (path := folder / name).is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := folder / "..draft").write_bytes(content)
            draft.rename(path)
    for path in folder.rglob("*"):
        if path.is_file() and str(path.relative_to(folder)) not in files:
            path.unlink()
