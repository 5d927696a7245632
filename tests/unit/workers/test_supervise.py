"""The supervisor as a process: it must lose nothing of the engine's, and never keep a pod from ending."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tandem.manifests import scripts
from tests.unit.workers.building import REAL_ENGINES, frozen, main


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "termination-log").touch()
    return path


@pytest.fixture
def supervise(log):
    started = []

    def start(program, **streams):
        argv = [sys.executable, *scripts.command("supervise", log, sys.executable, "-uc", program)[1:]]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        started.append(subprocess.Popen(argv, start_new_session=True, **streams))
        return started[-1]

    yield start
    for process in started:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def test_every_byte_and_the_exit_code_pass_through(supervise, log):
    process = supervise("import sys; sys.stdout.buffer.write(bytes(range(256)) * 99999); sys.exit('x' * 99999)")
    assert process.communicate(timeout=60) == (bytes(range(256)) * 99999, b"x" * 99999 + b"\n")
    assert (process.returncode, log.read_text()) == (1, "")


def test_the_cause_is_kept_however_much_follows_it(supervise, log):
    process = supervise("print('ValueError: no room\\n\\n' + 'INFO leaving\\n' * 9999); exit(3)")
    process.communicate(timeout=60)
    assert (process.returncode, log.read_text()) == (3, "ValueError: no room")


def test_sigterm_reaches_the_engine_which_ends_in_its_own_way(supervise, log):
    process = supervise(
        "import signal, time; signal.signal(15, lambda *_: exit(print('drained')))\n"
        "print('KeyError: handled')\nwhile True: time.sleep(0.05)"
    )
    assert process.stdout.readline()
    process.terminate()
    assert (process.communicate(timeout=60)[0], process.returncode, log.read_text()) == (b"drained\n", 0, "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_death_by_a_signal_gives_the_code_that_the_kubelet_would(supervise, number):
    assert supervise(f"import os; os.kill(os.getpid(), {number})").wait(60) == 128 + number


def test_a_child_that_outlives_the_engine_does_not_hold_the_container(supervise):
    assert supervise("import os, time; os._exit(4) if os.fork() else time.sleep(3600)").wait(60) == 4


def test_a_log_that_cannot_be_written_changes_nothing(supervise, log):
    log.unlink()
    with Path("/dev/full").open("wb") as full:
        assert supervise("print('x' * 999999); raise SystemExit(5)", stdout=full).wait(60) == 5
    assert not log.exists()


@pytest.mark.parametrize("engine", REAL_ENGINES)
def test_every_real_engine_runs_under_it(engine):
    container = main(frozen(engine={"name": engine}))
    assert container["command"] == scripts.command(
        "supervise", "/dev/termination-log", "python3", "-m", f"dynamo.{engine}"
    )
