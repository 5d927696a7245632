"""Whether a cluster can mount weights from an OCI image. Few models need that, so the lack is no warning."""

import re
from collections.abc import Sequence

from tandem.api.base import Json
from tandem.cli.doctor_checks import Finding
from tandem.manifests.image_volumes import RUNTIMES

_CHECK = "OCI model"
_GATE = re.compile(rb'^kubernetes_feature_enabled\{name="ImageVolume".*\} (\d)', re.MULTILINE)
_FIRST_VERSIONS = {"containerd": (2, 1), "cri-o": (1, 31)}


def _too_old(node: Json) -> bool:
    runtime = node.get("status", {}).get("nodeInfo", {}).get("containerRuntimeVersion", "")
    found = re.match(r"([\w-]+)://v?(\d+)\.(\d+)", runtime)
    return bool(found and (int(found[2]), int(found[3])) < _FIRST_VERSIONS.get(found[1], (0, 0)))


def examine(metrics: bytes | None, nodes: Sequence[Json] | None) -> Finding:
    """`metrics` are the API server's, which list its feature gates. Either is None if it may not be read."""
    if metrics is None or nodes is None:
        message = "you may not read the API server's /metrics, or list nodes"
        return Finding("skip", _CHECK, message, "ask an administrator to run `tandem doctor`")
    if not (gate := _GATE.search(metrics)):
        return Finding("skip", _CHECK, "the API server does not report the feature gate ImageVolume")
    if gate[1] == b"0":
        return Finding("ok", _CHECK, "not available: model.source.image needs the feature gate ImageVolume")
    if old := sorted(node["metadata"]["name"] for node in nodes if _too_old(node)):
        where = old[0] + (f" and {len(old) - 1} more" if old[1:] else "")
        return Finding("ok", _CHECK, f"not available on {where}: model.source.image needs {RUNTIMES}")
    return Finding("ok", _CHECK, "the feature gate ImageVolume is on, and no node's runtime is known to lack it")
