"""Rolls bad and healthy revisions out under load on the sandbox, and prints what the gates made of them."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.gates.cases import BAD, HEALTHY
from benchmarks.gates.rollouts import Result, Rollouts
from tandem.sandbox.cluster import Sandbox
from tandem.toolchain.progress import to_stderr

SCENES = BAD | HEALTHY
Rows = list[tuple[str, Result]]


def play(sandbox: Sandbox, name: str, count: int, seed: int) -> Rows:
    scene, namespace, rows = SCENES[name], sandbox.namespace(f"gates-{name}"), []
    harmless = [(scene.title, {"engine": {"image": f"build-{number}"}}) for number in range(count)]
    rollouts = Rollouts(namespace, name, scene)
    try:
        with rollouts.serving(seed + list(SCENES).index(name)) as load:
            for title, edit in scene.bad.items() or harmless:
                if scene.bad and rows:
                    rollouts.apply({})
                    namespace.wait_for(name, timeout=600)
                rows.append((title, result := rollouts.roll(load, edit)))
                to_stderr(f"{name}: {title}: {result}")
    finally:
        namespace.remove()
    return rows


def bad_table(rows: Rows) -> str:
    lines = ["| Bad revision | Result | Seconds on live traffic | Requests it answered | Requests lost |"]
    lines.append("|---|---|--:|--:|--:|")
    for title, result in rows:
        stage = "a later wave" if result.past_hold else "the hold" if result.live_seconds else "hiding"
        verdict = f"`{result.failure.reason}`, in {stage}" if result.failure else "**promoted**"
        lines.append(f"| {title} | {verdict} | {result.live_seconds or 0:.0f} | {result.served} | {result.lost} |")
    return "\n".join(lines)


def healthy_table(rows: Rows) -> str:
    lines = ["| Deployment and load | Rollouts | Rolled back | Hold, median and longest | Requests | Lost |"]
    lines.append("|---|--:|--:|--:|--:|--:|")
    for title in dict(rows):
        results = [result for each, result in rows if each == title]
        holds = [result.live_seconds or 0 for result in results]
        lines.append(
            f"| {title} | {len(results)} | {sum(bool(result.failure) for result in results)} "
            f"| {median(holds):.0f} s, {max(holds):.0f} s | {sum(result.requests for result in results):,} "
            f"| {sum(result.lost for result in results)} |"
        )
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gates", description=__doc__)
    parser.add_argument("--scene", action="append", choices=SCENES, help="default: all")
    parser.add_argument("--rollouts", type=int, default=6, help="for each healthy scene")
    parser.add_argument("--at-once", type=int, default=6, help="scenes side by side")
    parser.add_argument("--seed", type=int, default=0, help="of the arrivals")
    options = parser.parse_args()
    names = options.scene or [*HEALTHY, *BAD]
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(Path(folder)) as sandbox,
        ThreadPoolExecutor(options.at_once) as pool,
    ):
        played = list(pool.map(lambda name: play(sandbox, name, options.rollouts, options.seed), names))
    bad, healthy = (
        [row for name, rows in zip(names, played, strict=True) if name in kind for row in rows]
        for kind in (BAD, HEALTHY)
    )
    print(bad_table(bad), healthy_table(healthy), sep="\n\n")
    return int(any(not result.failure for _, result in bad) or any(result.failure for _, result in healthy))


if __name__ == "__main__":
    sys.exit(main())
