"""What lets a worker pod serve adapters. Which ones it serves is not in the pod: it watches `status.adapters`."""

from collections.abc import Sequence

from tandem.api import keys
from tandem.api.adapters import AdapterStatus
from tandem.api.base import Json
from tandem.api.model import Adapter
from tandem.api.resource import Metadata
from tandem.api.revision import Revision
from tandem.engines.base import Worker
from tandem.manifests import common, scripts
from tandem.manifests.weights import Weights

_VOLUME, _FOLDER = "tandem-adapters", "/adapters/loaded"
_CLAIMS = "/adapters/claims"


def source(adapter: Adapter) -> str:
    """Where a worker finds it."""
    claim = adapter.source and adapter.source.persistent_volume_claim
    return f"{_CLAIMS}/{claim.claim_name}/{claim.sub_path}".rstrip("/") if claim else adapter.repository or ""


def served_by(revision: Revision, role: str = keys.DECODE) -> bool:
    return any(volume["name"] == _VOLUME for volume in revision.templates[role]["spec"].get("volumes", ()))


def launcher(owner: Metadata, worker: Worker) -> list[str]:
    """What goes between `python3` and its arguments."""
    if not worker.has_adapters:
        return []
    helpers = (scripts.command(name)[-1] for name in ("adapter_fetch", "bucket"))
    return scripts.command("adapters", owner.name, common.literal(worker.spec.model.name), _FOLDER, *helpers)[1:]


def equip(worker: Worker, weights: Weights, pod: Json) -> None:
    if not worker.has_adapters:
        return
    main, volumes = pod["containers"][0], pod["volumes"]
    main["env"] += weights.hub_access
    volumes.append({"name": _VOLUME, "emptyDir": {}})
    main["volumeMounts"].append({"name": _VOLUME, "mountPath": _FOLDER})
    for index, claim in enumerate(worker.spec.model.adapter_claims):
        # One volume for each claim: a pod that names a claim twice never starts.
        volume = next((one for one in volumes if one.get("persistentVolumeClaim", {}).get("claimName") == claim), None)
        if volume is None:
            volume = {"name": f"{_VOLUME}-{index}", "persistentVolumeClaim": {"claimName": claim, "readOnly": True}}
            volumes.append(volume)
        main["volumeMounts"].append({"name": volume["name"], "mountPath": f"{_CLAIMS}/{claim}", "readOnly": True})


def placeholder_env(entries: Sequence[AdapterStatus] | None, revision: Revision) -> list[Json]:
    """So that a placeholder also keeps away the requests for this revision's adapters."""
    names = [one.name for one in entries or () if one.served_with in (None, revision.served_name)]
    return [common.env("TANDEM_ADAPTERS", " ".join(names))] if names and served_by(revision) else []


def watch_rule(owner: Metadata) -> Json:
    return {
        "apiGroups": [keys.GROUP],
        "resources": [keys.PLURAL],
        "resourceNames": [owner.name],
        "verbs": ["list", "watch"],
    }
