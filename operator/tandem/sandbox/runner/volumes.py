"""The folders behind a container's volumes."""

from collections.abc import Sequence
from pathlib import Path

from tandem.api.base import Json
from tandem.sandbox.mounts import Mount
from tandem.sandbox.runner.environment import pod_field
from tandem.sandbox.runner.projections import SOURCES

HOME = Path("/run/home")
"""Short, because programs put sockets there, and a socket's path has at most 107 bytes."""
_ACCOUNT = Path("/run/secrets/kubernetes.io/serviceaccount")


def publish_fields(pod: Json, ip: str, folder: Path) -> None:
    """Writes the files of the pod's downwardAPI volumes, which follow its labels and annotations."""
    for volume in pod["spec"].get("volumes", ()):
        for item in volume.get("downwardAPI", {}).get("items", ()):
            if "fieldRef" in item:
                path = folder / "home/.volumes" / volume["name"] / item["path"]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(pod_field(pod, ip, item["fieldRef"]["fieldPath"]))


def mounts(pod: Json, container: Json, folder: Path, programs: Sequence[Path]) -> list[Mount]:
    """The container's home, token, emptyDirs, fields, ConfigMaps, Secrets and claims. No volume hides `programs`."""
    found = [Mount(folder / "home", HOME), Mount(folder / "account", _ACCOUNT)]
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
    for mount in container.get("volumeMounts", ()):
        if claim := volumes[mount["name"]].get("persistentVolumeClaim"):
            source = folder.parent / "_claims" / Path(claim["claimName"]).name
        elif volumes[mount["name"]].keys() & {"emptyDir", "downwardAPI", *SOURCES}:
            source = folder / "home/.volumes" / mount["name"]
        else:
            continue
        source /= mount.get("subPath", "")
        if not source.exists():
            source.mkdir(parents=True)
        found.append(Mount(source, Path("/", mount["mountPath"]), mount.get("readOnly", False)))
    return found + [Mount(path, path) for path in programs if any(path.is_relative_to(m.target) for m in found)]
