"""`tandem plan`'s GPU count against the fewest that pass in the simulator: python -m benchmarks.layouts.counts

Exits 1 if a count is more than 15% away, or cannot be checked.
"""

import hashlib
import sys
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.layouts.workloads import CASES, Case
from tandem.api.units import seconds
from tandem.cli.simulate import environment
from tandem.simulate import engines, process, traces, traffic
from tandem.simulate.errors import SimulationError
from tandem.simulate.job import Job, Outcome
from tandem.sizing import catalog, fleet
from tandem.sizing.fleet import Fleet
from tandem.sizing.size import size
from tandem.toolchain.cache import cache_dir

MISSES, ALLOWANCE, LAYOUTS = 5, 0.15, 4
Counts = Mapping[str, int]


@dataclass(frozen=True)
class Replay:
    case: Case
    run: Callable[[Job], Outcome]
    installed: Path
    trace: Path
    warm: float
    scored: int

    def __call__(self, layouts: Fleet, counts: Counts) -> dict[str, float]:
        """The percentage of requests that each pool makes miss. Answers are kept, as each takes seconds."""
        pools = {r: {"replicas": n, "parallelism": layouts.pools[r].layout.to_json()} for r, n in counts.items()}
        spec, name = self.case.spec(pools), self.case.model
        settings, gpus = engines.describe(spec, catalog.lookup(name), process.known_as(self.installed, name))
        key = hashlib.sha256(repr((tuple(self.case), pools, settings)).encode() + self.trace.read_bytes()).hexdigest()
        kept = cache_dir() / f"{self.installed.name}-answers" / f"{key[:16]}.json"
        if not kept.exists():
            sized = {"start": counts, "engines": settings, "gpus": gpus, "list_misses": True}
            outcome = self.run(Job(spec=spec, trace=str(self.trace), policy="static", startup_seconds=0, **sized))
            kept.parent.mkdir(exist_ok=True)
            kept.write_text(outcome.model_dump_json(by_alias=True))
        outcome = Outcome.model_validate_json(kept.read_text())
        misses = {
            role: 100 * sum(at >= self.warm for at in outcome.misses.get(role, ())) / self.scored for role in counts
        }
        figures = ", ".join(f"{role} misses {share:.1f}%" for role, share in misses.items())
        click.echo(f"    {describe(layouts, counts)}: {figures}", err=True)
        return misses


def write_trace(case: Case, path: Path) -> tuple[float, int]:
    """The millisecond at which caches and batches have filled, and how many requests come after it."""
    reply = case.reply * seconds(case.itl)
    warm, scored = max(30, 2 * reply), max(1500 / case.rate, 4 * reply)
    mix = traffic.Mix(case.prompt, case.reply, case.shared, context=catalog.lookup(case.model).context)
    requests = traffic.generate(mix, case.rate, warm + scored, zlib.crc32(repr(tuple(case)).encode()))
    traces.write(requests, path)
    return warm * 1000, sum(request.millisecond >= warm * 1000 for request in requests)


def gpus_of(layouts: Fleet, counts: Counts) -> int:
    return sum(count * layouts.pools[role].layout.gpus for role, count in counts.items())


def describe(layouts: Fleet, counts: Counts) -> str:
    shapes = {role: pool.layout for role, pool in layouts.pools.items()}
    return " + ".join(f"{counts[role]} x {each.tensor},{each.data},{each.expert}" for role, each in shapes.items())


def largest_below(layouts: Fleet, floors: Counts, gpus: int) -> Counts:
    """From `floors`, in the proportion of the estimate."""
    counts = dict(floors)
    while room := [role for role in counts if gpus_of(layouts, counts) + layouts.pools[role].layout.gpus < gpus]:
        counts[min(room, key=lambda role: counts[role] / layouts.replicas[role])] += 1
    return counts


def smallest(replay: Replay, candidates: list[Fleet]) -> tuple[Fleet, Counts]:
    """Each failure rules out one pool's count. Goes on until no split of fewer GPUs is left, for any candidate."""
    best, too_few = None, {}
    for layouts in candidates:
        floors = {role: too_few.get((role, pool.layout), 0) + 1 for role, pool in layouts.pools.items()}
        while not best or gpus_of(layouts, floors) < gpus_of(*best):
            if best:
                counts = largest_below(layouts, floors, gpus_of(*best))
            else:
                counts = {role: max(count, floors[role]) for role, count in layouts.replicas.items()}
            if gpus_of(layouts, counts) > 3 * layouts.gpus:
                break
            misses = replay(layouts, counts)
            if sum(misses.values()) <= MISSES:
                best = layouts, counts
                continue
            least = min(MISSES, max(misses.values()))
            floors |= {role: counts[role] + 1 for role, share in misses.items() if share >= least}
            too_few |= {(role, layouts.pools[role].layout): counts[role] for role in counts if misses[role] > MISSES}
    if not best:
        raise click.ClickException(f"{replay.case}: nothing passes within three times the estimate")
    return best


def compare(replay: Replay) -> tuple[str, bool]:
    spec, facts = replay.case.spec(), catalog.lookup(replay.case.model)
    planned = fleet.needed(spec, facts, size(spec, facts, None).pools)
    others = [each for each in fleet.candidates(spec, facts) if each.pools != planned.pools]
    best = smallest(replay, [planned, *others][:LAYOUTS])
    attainment, ratio = 100 - sum(replay(planned, planned.replicas).values()), planned.gpus / gpus_of(*best)
    row = f"{planned.gpus}: {describe(planned, planned.replicas)} | {attainment:.1f}%"
    return f"{replay.case} | {row} | {gpus_of(*best)}: {describe(*best)} | {ratio:.2f}", abs(ratio - 1) <= ALLOWANCE


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the rows that contain this text, such as `fitted`.")
def main(only: str) -> None:
    installed, passed = environment(), True
    print("set | model | mode | in (shared) / out at requests/s | slo | planned | within slo | smallest | ratio")
    for group, cases in CASES.items():
        for case in (case for case in cases if only in f"{group} | {case}"):
            with TemporaryDirectory() as folder, process.simulator(installed) as run:
                trace = Path(folder, "trace.jsonl")
                try:
                    row, met = compare(Replay(case, run, installed, trace, *write_trace(case, trace)))
                except SimulationError as error:
                    row, met = f"{case} | no score: {error}", False
            print(f"{group} | {row}", flush=True)
            passed &= met
    sys.exit(not passed)


if __name__ == "__main__":
    main()
