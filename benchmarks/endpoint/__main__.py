"""Measures an InferenceEndpoint beside a direct router, and prints Markdown. See docs/design/endpoint-benchmark.md."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.endpoint.changes import Changing
from tandem.sandbox.cluster import Sandbox
from tandem.toolchain.cache import cache_dir
from tests.integration.serving import manifest

PARTS = ("overhead", "changes")
ROOT = Path(__file__).parents[2]
# Each deployment's model, and its mocker's flags. Two cores cannot carry 500 streams at a GPU's pace.
DEPLOYMENTS = {"slow": ("slow", ["--decode-speedup-ratio", "0.05"]), "a": ("fast", []), "b": ("fast", [])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="Default: both.")
    parts = parser.parse_args().part or PARTS
    print(f"{os.cpu_count()} cores; load average {os.getloadavg()[0]:.1f} before the run\n", flush=True)
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder, "sandbox")) as sandbox:
        ns = sandbox.namespace("benchmark")
        for name, (model, flags) in DEPLOYMENTS.items():
            decode = {"extraArgs": ["--max-num-seqs", "1024", *flags]}
            ns.apply(manifest(name, model={"name": "org/model", "servedName": model}, prefill=None, decode=decode))
        for name in DEPLOYMENTS:
            ns.wait_for(name, timeout=200)
        if "overhead" in parts:
            routers = [ns.pods(name, "router")[0]["status"]["podIP"] for name in ("slow", "a")]
            env = {"PYTHONPATH": str(ROOT), "TANDEM_CACHE": str(cache_dir()), "TMPDIR": "/run"}
            done = sandbox.run([sys.executable, "-m", "benchmarks.endpoint.overhead", *routers], env, timeout=300)
            print(done.stdout, flush=True)
            done.check_returncode()
        if "changes" in parts:
            print(Changing(ns, Path(folder)).run())


main()
