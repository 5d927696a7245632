"""Times a real vLLM replica's start with a cold and a warm compile cache, on the CPU, and prints Markdown."""

import argparse
import os
import re
import tempfile
from pathlib import Path
from zipfile import ZipFile

from benchmarks.real_engine.rig import Figures, table
from tandem.api.base import Json
from tandem.cli.startup_view import reading_seconds
from tandem.sandbox import models
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.namespace import Namespace
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import bound_claim, status
from tests.real_engine.deployments import MODEL, PATIENCE, deploy, greedy, name_of, ready

QUESTION = "What is the capital of France?"


def started(ns: Namespace, warm: bool, before: set[str]) -> tuple[Json, Figures]:
    """The replica that has come since, once its kernels are on the claim."""
    (pod,) = wait_until(
        lambda: [pod for pod in ns.pods("chat", "decode", ready=True) if name_of(pod) not in before], timeout=PATIENCE
    )
    wait_until(lambda: status(ns)["pools"]["decode"].get("startup", {}).get("pod") == name_of(pod), "its times")
    log = ns.logs(pod, "main")
    if ("compile cache: restored" in log) != warm:
        raise RuntimeError(f"The cache was not {'warm' if warm else 'cold'}: {re.findall('compile cache.*', log)}")
    if not warm:
        wait_until(lambda: "compile cache: saved" in ns.logs(pod, "main"), "the kernels to be saved")
    loader = "streamed" if "Runai Model Streamer" in log else f"read in {reading_seconds(log)} s"
    answer = wait_until(lambda: (reply := greedy(ready(ns), QUESTION, 8)).ok and reply.text, "an answer")
    figures = {"Engine, s": status(ns)["pools"]["decode"]["startup"]["engineSeconds"], "Load": os.getloadavg()[0]}
    print(f"{'warm' if warm else 'cold'}: {figures}, weights {loader}, {answer!r}", flush=True)
    return pod, figures


def measure(sandbox: Sandbox, repeats: int) -> str:
    ns = sandbox.namespace("fast-start")
    bound_claim(ns, "shared")
    claim = {"claimName": "shared"}
    deploy(ns, model={"name": MODEL, "cache": claim}, engine={"name": "vllm", "compileCache": claim}, prefill=None)
    entries, runs, seen = ns.log_dir / "_claims/shared/compile-cache", {"Cold": [], "Warm": []}, set()
    pod = None
    for kind in ("Cold", "Warm") * repeats:
        if pod:
            for entry in entries.iterdir() if kind == "Cold" else ():
                entry.unlink()
            ns.delete("pod", name_of(pod), grace=0)
        pod, figures = started(ns, kind == "Warm", seen)
        seen.add(name_of(pod))
        runs[kind].append(figures)
    ratios = [cold["Engine, s"] / warm["Engine, s"] for cold, warm in zip(runs["Cold"], runs["Warm"], strict=True)]
    with ZipFile(next(entries.glob("*.zip"))) as archive:
        held = ", ".join(f"{member.filename} ({member.file_size:,} bytes)" for member in archive.infolist())
    return f"{table('Cache', runs)}\nCold over warm: {', '.join(f'{one:.2f}' for one in ratios)}\nThe entry: {held}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fast_start", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    with (
        tempfile.TemporaryDirectory() as state,
        Sandbox(Path(state), engines=["vllm"], models=[models.look_up(MODEL)]) as sandbox,
    ):
        print(measure(sandbox, options.repeats))


if __name__ == "__main__":
    main()
