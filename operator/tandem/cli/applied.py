"""What applying a manifest would leave in the cluster. Fields that someone else has set stay, unless it names them."""

import json
from typing import Any

from tandem.api import keys
from tandem.api.base import Json
from tandem.cli import kube
from tandem.cli.errors import InputError


class DryRunKube(kube.Kube):
    def apply_dry(self, path: str, body: Json, manager: str) -> Json:
        query = [("dryRun", "All"), ("fieldManager", manager), ("force", "true")]
        headers = {"Content-Type": "application/apply-patch+yaml"}
        if (result := self._request("PATCH", path, query_params=query, header_params=headers, body=body)) is None:
            raise InputError(f"{path.rpartition('/')[2]} has been deleted")
        return result


def server_side_manager(live: Json) -> str | None:
    """The one that has applied the spec, if the last to do so was not `kubectl apply` on the client's side."""
    writers = [
        entry
        for entry in live["metadata"].get("managedFields", ())
        if "f:spec" in entry.get("fieldsV1", {})
        and (entry.get("operation") == "Apply" or keys.LAST_APPLIED in json.dumps(entry["fieldsV1"]))
    ]
    # A manager that applies a few fields beside the manifest's does not own the one that its kind requires.
    whole = [one for one in writers if one["fieldsV1"]["f:spec"].keys() & {"f:model", "f:deployments"}]
    last = max(whole or writers, key=lambda one: one.get("time", ""), default=None)
    return last["manager"] if last and last["operation"] == "Apply" else None


def _merged(last: Any, wanted: Any, live: Any) -> Any:
    """kubectl's three-way merge for a custom resource: lists are replaced whole, and null removes."""
    if not isinstance(wanted, dict):
        return wanted
    last, live = (each if isinstance(each, dict) else {} for each in (last, live))
    kept = {key: value for key, value in live.items() if key not in last and key not in wanted}
    return kept | {
        key: _merged(last.get(key), value, live.get(key)) for key, value in wanted.items() if value is not None
    }


def _applied_parts(body: Json) -> Json:
    metadata = body.get("metadata") or {}
    kept = {"name": metadata.get("name"), "annotations": metadata.get("annotations") or {}}
    return {"apiVersion": keys.API_VERSION, "kind": body.get("kind"), "metadata": kept, "spec": body.get("spec")}


def client_side(live: Json, manifest: Json) -> Json:
    try:
        last = _applied_parts(json.loads(live["metadata"].get("annotations", {}).get(keys.LAST_APPLIED, "{}")))
    except (ValueError, AttributeError):
        remedy = "repair it with `kubectl apply set-last-applied`"
        raise InputError(
            f"{live['metadata']['name']}: its annotation {keys.LAST_APPLIED} is damaged; {remedy}"
        ) from None
    merged: Json = _merged(last, _applied_parts(manifest), live)
    return merged


def server_side(cluster: DryRunKube, path: str, manifest: Json, manager: str) -> Json:
    body = _applied_parts(manifest)
    body["metadata"]["labels"] = manifest["metadata"].get("labels") or {}
    try:
        return cluster.apply_dry(path, body, manager)
    except kube.Forbidden as error:
        raise kube.Forbidden(
            f"a dry run of the apply by {manager} was refused: {error.message}, or use --from"
        ) from None
