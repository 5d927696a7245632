"""What `tandem simulate` and `tandem tune` share: their options, and the simulator's life."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tandem.api.base import Json
from tandem.api.spec import Spec
from tandem.cli import durations
from tandem.cli.errors import InputError
from tandem.cli.reader import Manifest, blame
from tandem.simulate import engines, process, traces
from tandem.simulate.errors import SimulationError
from tandem.simulate.job import Outcome
from tandem.simulate.setup import STARTUP, TRACE_START, Setup
from tandem.simulate.traces import Request
from tandem.sizing import catalog
from tandem.sizing.facts import from_config
from tandem.toolchain.environments import python_env
from tandem.toolchain.errors import ToolchainError


def environment() -> Path:
    """The simulator's own Python environment, installed on first use."""
    if sys.platform != "linux":
        raise SimulationError("Dynamo's simulator runs on Linux only; use a Linux machine, VM or container")
    try:
        return python_env("simulator", process.REQUIREMENTS, _installing, flags=("--only-binary", ":all:"))
    except ToolchainError as error:
        raise SimulationError(str(error)) from None


def _installing(message: str) -> None:
    click.echo(f"{message}: 1.9 GB, about a minute", err=True)


trace_option = click.option(
    "--trace", type=Path, metavar="FILE", help="Mooncake JSONL or Azure CSV; may be gzipped. Default: spec.workload."
)
startup_option = click.option(
    "--startup", default=STARTUP, show_default=True, callback=durations.any_length, help="A replica's time to load."
)


def _time(context: click.Context, option: click.Parameter, value: str | None) -> datetime | None:
    if value is None:
        return None
    with suppress(ValueError):
        if 1971 <= (found := datetime.fromisoformat(value)).year < 9000:
            return found
    raise click.BadParameter("give a date and time, such as 2026-01-05T07:30 or 2026-01-05T06:30Z")


trace_start_option = click.option(
    "--trace-start",
    callback=_time,
    metavar="TIME",
    help="When the first request comes, for schedules. Without an offset, in the first schedule's zone. "
    f"Default: the trace's own date, or else {TRACE_START:%Y-%m-%dT%H:%M}.",
)


def check_writable(path: Path, option: str) -> None:
    if path.is_dir() or not path.parent.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path}: cannot be written; give {option} a file in a writable folder")


def check_plot(plot: Path | None) -> None:
    if plot:
        check_writable(plot, "--plot")
        if plot.suffix.lower() != ".png":
            raise InputError(f"{plot}: the plot is a PNG; give --plot a name that ends in .png")


@dataclass
class Session:
    folder: Path
    setup: Setup
    """Enough to check the input before the simulator is installed."""
    _stack: ExitStack
    _trace_start: datetime | None

    def read(self, trace: Path) -> list[Request]:
        """From here on, `setup` has the trace's own date, unless another was given."""
        requests, began = traces.read_dated(trace)
        self.setup = replace(self.setup, trace_start=self._trace_start or began or TRACE_START)
        return requests

    def start(self) -> tuple[Setup, process.Simulator]:
        installed = environment()
        setup = replace(self.setup, model=process.known_as(installed, self.setup.model))
        return setup, self._stack.enter_context(process.simulator(installed))


@contextmanager
def session(
    manifest: Manifest, config: Json | None, startup: float, trace_start: datetime | None = None
) -> Iterator[Session]:
    name = manifest.deployment.spec.model.name
    with TemporaryDirectory(prefix="tandem-simulate-") as folder, blame(manifest), ExitStack() as stack:
        engines.refuse_encoder(manifest.deployment.spec)
        if config:
            Path(folder, "config.json").write_text(json.dumps(config))
        setup = Setup(from_config(config), folder, startup) if config else Setup(catalog.lookup(name), name, startup)
        try:
            yield Session(Path(folder), replace(setup, trace_start=trace_start or TRACE_START), stack, trace_start)
        except SimulationError as error:
            raise InputError(str(error)) from None


@contextmanager
def progress(requests: Sequence[Request]) -> Iterator[process.Progress]:
    """A bar on a terminal, and nothing in a log."""
    length = max(1, round(requests[-1].millisecond / 1000))
    with click.progressbar(length=length, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        yield lambda second: bar.update(min(round(second), length) - bar.pos)
        bar.update(length - bar.pos)


def described(requests: Sequence[Request]) -> str:
    return f"{len(requests):,} requests over {requests[-1].millisecond / 6e4:.1f} min"


def say_when(setup: Setup, spec: Spec) -> None:
    if any(pool.schedules for pool in spec.pools.values()):
        click.echo(f"For the schedules, the traffic starts on {setup.when(spec)}; --trace-start moves it", err=True)


def figures(outcome: Outcome) -> Json:
    return {
        "gpuHours": round(outcome.gpu_hours, 4),
        "sloAttainment": round(outcome.attainment, 2),
        "ttftP95Seconds": round(outcome.ttft_p95, 4),
        "ttftP99Seconds": round(outcome.ttft_p99, 4),
        "ttftWorstSeconds": round(outcome.ttft_worst, 4),
        "itlP95Seconds": round(outcome.itl_p95, 4),
    }
