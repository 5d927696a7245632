"""Keeps clients busy through faults on two real kubelets, and prints what they lost. Needs root."""

import argparse
import sys
import time
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.faults.baseline import Plain
from benchmarks.faults.faults import TITLES, Faults
from benchmarks.faults.report import Row, by_client, table
from tandem.api.router import Router
from tandem.toolchain.progress import to_stderr
from tests.e2e.model import Model
from tests.e2e.nodes.local import LocalCluster, run_on_local_cluster
from tests.e2e.release import Release, describe, install
from tests.e2e.traffic import Traffic

FORMS = ("main", "sigkill", "baseline")
GRACEFUL = [name for name in TITLES if name != "decode_kill"]
MODELS = 2
"""Rolled out side by side, as a rollout spends most of its time waiting."""
KILLS = 2
PLAIN_ROLLOUTS = 2
ENGINE_FLAGS = ["--decode-speedup-ratio", "0.5"]
LOAD = {"clients": 6, "tokens": 600, "short_clients": 8}
"""At about 80 tokens a second, a long stream outlasts the 5 s that real engines allow after SIGTERM."""

Step = tuple[str, Sequence[Callable[[], object]]]
"""A row's title, and what is done side by side during it."""


def disturb(loads: Sequence[Traffic], steps: Sequence[Step], at_least: int = 0) -> list[Row]:
    """One unbroken load. A request counts for the step during which it ended."""
    starts = []
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        for load in loads:
            stack.enter_context(load)
        for title, actions in steps:
            starts.append(time.time())
            list(threads.map(lambda action: action(), actions))
            sent, errors = sum(load.count() for load in loads), sum(load.errors() for load in loads)
            to_stderr(f"{title}: {time.time() - starts[-1]:.0f} s; so far {errors} errors in {sent:,} requests")
        starts.append(time.time())
        for load in loads:
            load.wait_for(load.count() + at_least - sum(each.count() for each in loads), timeout=1800)
    titles = [*(title for title, _ in steps), "At rest afterwards"]
    rows: dict[str, list] = {title: [] for title in titles}
    for load in loads:
        for stream in load.streams:
            rows[titles[bisect(starts[1:], stream.ended)]].append(stream)
    times = Counter(title for title, actions in steps for _ in actions)
    return [(title + (f", {times[title]} times" if times[title] > 1 else ""), found) for title, found in rows.items()]


def steps(lanes: Sequence[Faults], names: Sequence[str], rollouts: int) -> list[Step]:
    """Rollouts and router restarts befall every model. The rest befall the first, or the whole cluster."""
    found: list[Step] = []
    for name in names:
        befallen = lanes if name in ("rollout", "router_restart") else lanes[:1]
        rounds = -(-rollouts // len(lanes)) if name == "rollout" else 1
        found += [(TITLES[name], [getattr(lane, name) for lane in befallen])] * rounds
    return found


def traffic(lanes: Sequence[Faults]) -> list[Traffic]:
    return [Traffic(lane.model.namespace, lane.model.url, lane.model.name, **LOAD) for lane in lanes]


def baseline(release: Release) -> list[Row]:
    plain = Plain(release.models, Router().migration_limit, ENGINE_FLAGS)
    plain.start()
    rolls = [("Rolling update", [lambda n=n: plain.roll(f"v{n}")]) for n in range(PLAIN_ROLLOUTS)]
    load = Traffic(release.models, plain.url, plain.name, **LOAD)
    rows = disturb([load], [*rolls, (TITLES["router_restart"], [plain.restart_routers])])
    plain.delete()
    return rows


def measure(cluster: LocalCluster, options: argparse.Namespace) -> int:
    release, forms, lost = install(cluster), options.form or FORMS, False
    spec = {"engine": {"extraArgs": ENGINE_FLAGS}}
    lanes = [Faults(release, Model(release.models, f"model-{n}", spec)) for n in range(MODELS)]
    if {"main", "sigkill"} & {*forms}:
        lanes[0].set_gpus(4 * MODELS)
        with ThreadPoolExecutor() as threads:
            list(threads.map(Faults.prepare, lanes))
    if "main" in forms:
        planned = steps(lanes, options.fault or GRACEFUL, options.rollouts)
        rows = disturb(traffic(lanes), planned, 0 if options.fault else options.requests)
        print(table("Tandem", rows), table("Tandem", by_client(rows), total=False), sep="\n", flush=True)
        lost = any(stream.lost for _, streams in rows for stream in streams)
    if "sigkill" in forms:
        rows = disturb(traffic(lanes[:1]), steps(lanes, ["decode_kill"] * KILLS, 0))
        print(table("Tandem", rows), flush=True)
    if "baseline" in forms:
        for lane in lanes:
            lane.model.delete()
        print(table("Plain Deployments", baseline(release)), flush=True)
    return int(lost)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--form", action="append", choices=FORMS, help="repeatable; default: all")
    parser.add_argument("--fault", action="append", choices=GRACEFUL, help="for the main form; default: all")
    parser.add_argument("--rollouts", type=int, default=18, help="beside those in other faults; default: %(default)s")
    parser.add_argument("--requests", type=int, default=100_000, help="the least in all; default: %(default)s")
    options = parser.parse_args()
    if options.rollouts < 1:
        parser.error("--rollouts must be at least 1")

    def explained(cluster: LocalCluster) -> int:
        try:
            return measure(cluster, options)
        except Exception:
            to_stderr(describe(cluster))
            raise

    return run_on_local_cluster(explained)


if __name__ == "__main__":
    sys.exit(main())
