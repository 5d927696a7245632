"""What `tandem tune` prints."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import click

from tandem.api.base import Json
from tandem.cli import simulation
from tandem.cli.terminal import show, table
from tandem.sizing.search import describe
from tandem.tune.candidate import Candidate, Result
from tandem.tune.finals import Verdict
from tandem.tune.lab import Lab

_SHOWN = 6


def summary(candidate: Candidate) -> str:
    pools = []
    for role, (low, high) in candidate.bounds.items():
        name = role if len(candidate.layouts) > 1 else "aggregated"
        pools.append(f"{name} {low if low == high else f'{low}-{high}'} x {describe(candidate.layouts[role])}")
    return "; ".join([*pools, ", ".join(candidate.settings)] if candidate.settings else pools)


def progress(result: Result) -> None:
    stage = "search " if result.unseen_attainment is None else "confirm"
    size = f"{result.outcome.gpu_hours:.2f} GPU-h" if stage == "confirm" else f"{result.candidate.gpus} GPUs"
    mark = "holds" if result.holds else "fails"
    click.echo(f"{stage} {size:>12} {result.outcome.attainment:5.1f}% {mark}  {summary(result.candidate)}", err=True)


@dataclass(frozen=True)
class Report:
    lab: Lab
    verdict: Verdict
    winner: Result
    given: Json
    """The spec as the user wrote it."""
    price: float | None

    def as_json(self) -> Json:
        sample = self.lab.sample
        return {
            "simulated": True,
            **self._figures(self.winner),
            "startupSeconds": self.lab.setup.startup_seconds,
            "gpuPrice": self.price,
            "traffic": {
                "requests": len(sample.whole),
                "searchedRequests": len(sample.seen),
                "unseenRequests": sum(sample.is_unseen(request.millisecond) for request in sample.whole),
            },
            "candidates": [self._figures(result) for result in self._ranked()],
            "levers": list(self._levers()),
            "changes": dict(_changes(self.given, self.spec, "spec")),
            "spec": self.spec,
            "replays": self.lab.replays,
        }

    @cached_property
    def spec(self) -> Json:
        return self.lab.spec_of(self.winner.candidate)

    @cached_property
    def _million_tokens(self) -> float:
        return sum(request.input_length + request.output_length for request in self.lab.sample.whole) / 1e6

    def _ranked(self) -> list[Result]:
        others = [result for result in self.verdict.results if result.outcome is not self.winner.outcome]
        return [self.winner, *sorted(others, key=lambda result: (not result.holds, result.outcome.gpu_hours))]

    def _figures(self, result: Result) -> Json:
        candidate, hours = result.candidate, result.outcome.gpu_hours
        return simulation.figures(result.outcome) | {
            "unseenSloAttainment": round(result.unseen_attainment or 0, 2),
            "gpuHoursPerMillionTokens": round(hours / self._million_tokens, 6),
            "cost": self.price and round(self.price * hours, 2),
            "costPerMillionTokens": self.price and round(self.price * hours / self._million_tokens, 6),
            "mode": "disaggregated" if len(candidate.layouts) > 1 else "aggregated",
            "pools": {
                role: {"parallelism": candidate.layouts[role].to_json(), "minReplicas": low, "maxReplicas": high}
                for role, (low, high) in candidate.bounds.items()
            },
            "settings": {f"spec.{each.path}": each.value for each in candidate.settings.values()},
            "rejected": result.objection,
        }

    def _levers(self) -> Iterator[Json]:
        """GPU-hours at a fixed size are its GPUs times the traffic's length."""
        fixed, baseline = self.verdict.fixed, self.verdict.baseline
        assert fixed and baseline
        hours = fixed.outcome.gpu_hours / fixed.candidate.gpus
        steps: list[tuple[str, int | None, float]] = [("replicas alone", baseline.gpus, baseline.gpus * hours)]
        for gain in self.verdict.gains:
            steps.append((" + ".join(gain.levers) or "unseen traffic", gain.gpus_after, gain.gpus_after * hours))
        if self.winner.candidate.autoscaled:
            steps.append(("bounds", None, self.winner.outcome.gpu_hours))
        for (lever, gpus, after), (_, _, before) in zip(steps, steps[:1] + steps, strict=False):
            saved = round(100 * (1 - after / before), 1) + 0.0
            yield {"lever": lever, "gpus": gpus, "gpuHours": round(after, 4), "savedPercentage": saved}

    def print(self) -> None:
        unit = "COST/M TOKENS" if self.price else "GPU-H/M TOKENS"
        rows = [
            (
                "*" if result is self.winner else "",
                f"{result.outcome.gpu_hours:.2f}",
                f"{(self.price or 1) * result.outcome.gpu_hours / self._million_tokens:.4f}",
                f"{result.outcome.attainment:.1f}%",
                f"{result.unseen_attainment:.1f}%",
                f"{result.outcome.ttft_p99:.1f} s",
                f"{result.outcome.ttft_worst:.1f} s",
                summary(result.candidate) + (f" (rejected: {result.objection})" if result.objection else ""),
            )
            for result in self._ranked()[:_SHOWN]
        ]
        startup = self.lab.setup.startup_seconds
        click.echo(f"Simulated on {simulation.described(self.lab.sample.whole)}, with a start-up of {startup:g}s\n")
        show(table(("", "GPU-HOURS", unit, "IN SLO", "UNSEEN", "TTFT P99", "WORST", "DEPLOYMENT"), rows))
        levers = [
            (
                each["lever"],
                each["gpus"] or "",
                f"{each['gpuHours']:.2f}",
                f"{each['savedPercentage']:z.0f}%" if at else "",
            )
            for at, each in enumerate(self._levers())
        ]
        click.echo()
        show(table(("LEVER", "GPUS", "GPU-HOURS", "SAVED"), levers))
        if self.price:
            hourly = self.price * self.winner.outcome.gpu_hours * 3600 / self.winner.outcome.seconds
            click.echo(f"\nCost: {hourly:,.2f} an hour on average, at {self.price:g} for a GPU-hour")
        changes = [(path, "removed" if to is None else to) for path, to in _changes(self.given, self.spec, "spec")]
        click.echo()
        show(table(("FIELD", "VALUE"), changes) if changes else "The manifest needs no change")


def _changes(before: Any, after: Any, path: str) -> Iterator[tuple[str, Any]]:
    """None stands for a field that was removed."""
    if isinstance(after, dict) and after:
        before = before if isinstance(before, dict) else {}
        for key in after | before:
            yield from _changes(before.get(key), after.get(key), f"{path}.{key}")
    elif before != after:
        yield path, after
