"""Measures KV routing and disaggregation on real vLLM and NIXL, on the CPU, and prints Markdown."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.real_engine import interference, routing
from tandem.sandbox import models
from tandem.sandbox.cluster import Sandbox

PARTS = {"routing": routing.measure, "interference": interference.measure}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_engine", description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="repeatable; default: both")
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    with (
        tempfile.TemporaryDirectory() as state,
        Sandbox(Path(state), engines=["vllm"], models=[models.look_up(models.SMALL_MODEL)]) as sandbox,
    ):
        for part in options.part or PARTS:
            print(PARTS[part](sandbox, options.repeats), flush=True)


if __name__ == "__main__":
    main()
