"""The files of ConfigMap and Secret volumes, which follow their objects."""

import base64
import tempfile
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
            publish(folder / volume["name"], {name: decode(data[key]) for name, key in paths.items() if key in data})


def publish(folder: Path, files: dict[str, bytes]) -> None:
    """As a kubelet does: all files change at once, by one link. Earlier versions stay until the pod goes."""
    current = folder / "..data"
    held = {str(path.relative_to(current)): path.read_bytes() for path in current.rglob("*") if path.is_file()}
    folder.mkdir(parents=True, exist_ok=True)
    if held == files:
        return
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, content in files.items():
        (version / name).parent.mkdir(parents=True, exist_ok=True)
        (version / name).write_bytes(content)
    (link := folder / "..next").symlink_to(version.name)
    link.rename(current)
    old, new = ({Path(name).parts[0] for name in names} for names in (held, files))
    for name in old - new:
        (folder / name).unlink()
    for name in new - old:
        (folder / name).symlink_to(f"..data/{name}")
