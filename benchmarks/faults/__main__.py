"""Keeps clients streaming through faults on two real kubelets, and prints what they lost. Needs root."""

import argparse
import sys
import time
from bisect import bisect

from benchmarks.faults.baseline import Plain
from benchmarks.faults.faults import TITLES, Faults
from benchmarks.faults.report import Row, table
from tandem.toolchain.progress import to_stderr
from tests.e2e.model import Model
from tests.e2e.nodes.local import LocalCluster, run_on_local_cluster
from tests.e2e.release import Release, describe, install
from tests.e2e.traffic import Traffic

FORMS = ("main", "keep-alive", "sigkill", "baseline")
GRACEFUL = [name for name in TITLES if name != "decode_kill"]
KILLS = 2


def disturb(faults: Faults, names: list[str], at_least: int = 0, **load: object) -> list[Row]:
    """One unbroken load. A stream counts for the fault during which it ended."""
    model, starts = faults.model, []
    faults.prepare()
    with Traffic(model.namespace, model.url, model.name, **load) as traffic:
        for name in names:
            starts.append(time.time())
            getattr(faults, name)()
            faults.prepare()
            # A request that hangs ends late, and should not be blamed on the next fault.
            traffic.wait_for(traffic.count() + load["clients"] // 2)
            to_stderr(f"{TITLES[name]}: {time.time() - starts[-1]:.0f} s, {traffic.errors()} errors so far")
        traffic.wait_for(at_least, timeout=1800)
    rows: list[Row] = [(TITLES[name], []) for name in names]
    for stream in traffic.streams:
        rows[bisect(starts[1:], stream.ended)][1].append(stream)
    return rows


def baseline(release: Release, migration_limit: int, clients: int) -> Row:
    plain = Plain(release.models, migration_limit)
    plain.start()
    with Traffic(release.models, plain.url, plain.name, clients=clients) as traffic:
        plain.roll()
    plain.delete()
    return f"Rolling update, `--migration-limit {migration_limit}`", traffic.streams


def measure(cluster: LocalCluster, options: argparse.Namespace) -> int:
    release = install(cluster)
    faults = Faults(release, Model(release.models, "model", {}))
    forms, names, clients = options.form or FORMS, options.fault or GRACEFUL, options.clients
    lost = False
    if "main" in forms:
        rows = disturb(faults, names, 0 if options.fault else options.streams, clients=clients)
        print(table("New connections", rows), flush=True)
        lost = any(stream.lost for _, streams in rows for stream in streams)
    if "keep-alive" in forms:
        rows = disturb(faults, names, clients=clients, keep_alive=True, pause=options.pause)
        print(table("Kept-alive connections", rows), flush=True)
    if "sigkill" in forms:
        print(table("New connections", disturb(faults, ["decode_kill"] * KILLS, clients=clients)), flush=True)
    if "baseline" in forms:
        faults.model.delete()
        rows = [baseline(release, limit, clients) for limit in (0, 3)]
        print(table("Plain Deployments", rows, total=False), flush=True)
    return int(lost)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--form", action="append", choices=FORMS, help="repeatable; default: all")
    parser.add_argument("--fault", action="append", choices=GRACEFUL, help="for main and keep-alive; default: all")
    parser.add_argument("--clients", type=int, default=48, help="default: %(default)s")
    parser.add_argument(
        "--streams", type=int, default=2000, help="the least in a whole main form; default: %(default)s"
    )
    parser.add_argument("--pause", type=float, default=0, help="seconds between a kept-alive client's requests")
    options = parser.parse_args()
    if options.clients < 1:
        parser.error("--clients must be at least 1")

    def explained(cluster: LocalCluster) -> int:
        try:
            return measure(cluster, options)
        except Exception:
            to_stderr(describe(cluster))
            raise

    return run_on_local_cluster(explained)


if __name__ == "__main__":
    sys.exit(main())
