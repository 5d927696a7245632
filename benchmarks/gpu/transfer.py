"""Moves GPU memory through NIXL between two stand-in pods, each with the environment that Tandem renders."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from tandem.api.keys import DECODE
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.revision.freeze import Lookups, freeze


def _environment(transport: str) -> dict[str, str]:
    spec = {"model": {"name": "Qwen/Qwen3-8B"}, "gpu": {"type": "h100"}, "prefill": {}, "decode": {}}
    body = {"metadata": {"name": "m", "namespace": "n"}, "spec": spec | {"kvTransfer": {"transport": transport}}}
    revision = freeze(InferenceDeployment.model_validate(body), Lookups(), Site(), None)
    (container,) = revision.templates[DECODE]["spec"]["containers"]
    return {each["name"]: each["value"] for each in container["env"] if each["name"].startswith("UCX_")}


def _outcome(environment: dict[str, str], kibibytes: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        # A network and processes of their own: nothing is sent beyond loopback, and nothing is left running.
        private = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
        pair = [sys.executable, "-m", "benchmarks.gpu.pods", "pair", folder, str(kibibytes * 1024)]
        return subprocess.check_output([*private, *pair], env=os.environ | environment, text=True).strip()


def rows() -> Iterator[tuple[str, ...]]:
    yield "`transport`", "Block", "As rendered", "With UCX's own segment sizes"
    rendered = _environment("TCP")
    plain = {name: value for name, value in rendered.items() if not name.endswith("_SEG_SIZE")}
    for kibibytes in (32, 256, 2048):
        yield "`TCP`", f"{kibibytes} KiB", _outcome(rendered, kibibytes), _outcome(plain, kibibytes)
    yield "`RDMA`", "256 KiB", _outcome(_environment("RDMA"), 256), ""
