"""Dynamo's simulator in a process of its own, since its pins conflict with the operator's."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import tandem
from tandem.api.base import Json
from tandem.simulate import engines
from tandem.simulate.errors import SimulationError, Unsupported
from tandem.simulate.job import Job, Outcome, Question, Replay, Timings
from tandem.sizing import catalog

REQUIREMENTS = Path(__file__).with_name("requirements.txt")

# Lends it this very package, and none of the packages installed beside it.
_START = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("tandem", sys.argv[1])
sys.modules["tandem"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["tandem"])
from tandem.simulate.replay import main
main()
"""
_SETTINGS = {"DYN_LOG": "error", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Progress = Callable[[float], None]
"""Is told the second that a replay has reached."""


def _quiet(second: float) -> None:
    pass


def known_as(environment: Path, name: str) -> str:
    """The model, or a twin of it, whose config ships with the simulator. It would ask the hub for any other."""
    shipped = {path.name for path in environment.glob("lib/*/site-packages/aisimulate_core/model_configs/*")}
    names = (name, *catalog.twins(name))
    return next((each for each in names if f"{each.replace('/', '--')}_config.json" in shipped), name)


class Simulator:
    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self._process = process
        self._log = log

    def __call__(self, job: Job, progress: Progress = _quiet) -> Outcome:
        return Outcome.model_validate(self._ask(Replay(job=job, routing=engines.routing(job.spec)), progress))

    def look_up(self, question: Question) -> Timings:
        return Timings.model_validate(self._ask(question, _quiet))

    def _ask(self, what: Replay | Question, progress: Progress) -> Json:
        process = self._process
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(type(what).__name__, what.model_dump_json(by_alias=True), file=process.stdin)
        for line in process.stdout:
            answer: Json = json.loads(line)
            if "HuggingFaceDownloadError" in answer.get("error", ""):
                raise SimulationError(
                    "The simulator does not know this model, and could not fetch its config.json from the hub; "
                    "pass that file with --model-config"
                )
            if "error" in answer:
                raise Unsupported(
                    f"The simulator refused this model, engine, GPU or layout; try another. It said: {answer['error']}"
                )
            if "progress" not in answer:
                return answer
            progress(answer["progress"])
        said = self._log.read_text(errors="replace")[-2000:].strip()
        raise SimulationError(
            f"The simulator stopped with status {process.wait()}. If out of memory, shorten the trace.\n{said}"
        )


@contextmanager
def simulator(environment: Path) -> Iterator[Simulator]:
    """Only the first job pays for loading the timing tables."""
    with TemporaryDirectory(prefix="tandem-simulator-") as folder, Path(folder, "log").open("w") as log:
        process = subprocess.Popen(
            [environment / "bin/python", "-I", "-c", _START, tandem.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            bufsize=1,
            cwd=folder,
            env=os.environ | _SETTINGS,
        )
        try:
            yield Simulator(process, Path(log.name))
        finally:
            process.kill()
            process.communicate()
