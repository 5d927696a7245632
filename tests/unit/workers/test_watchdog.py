"""What the supervisor takes for a hang: first on a virtual clock, then with real processes."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tandem.manifests import scripts
from tandem.manifests.scripts.supervise import HANG_SECONDS, Watchdog
from tandem.plan.exits import describe_exit

DYNAMO, CORE, STEP = 1, 2, 2.5


def metrics(in_flight, *, engine="vllm", running=0, kv=0.0, sent=0):
    generate = '{dynamo_component="backend",dynamo_endpoint="generate"}'
    own = {
        "vllm": f'vllm:num_requests_running{{engine="0"}} {running}\nvllm:kv_cache_usage_perc{{engine="0"}} {kv}\n',
        "sglang": f'sglang:num_running_reqs{{tp_rank="0"}} {running}\n',
        "silent": "",
    }
    return (
        f"dynamo_component_inflight_requests{generate} {in_flight}\n"
        f"dynamo_component_response_bytes_total{generate} {sent}\n{own[engine]}"
    )


def hung_after(scrape, *, core=0.0, dynamo=0.05, state="S", children=lambda at: (), engine="vllm"):
    """Seconds until the verdict, or None after an hour. The engine is idle until time 0. CPU use is in cores."""
    watchdog = Watchdog(DYNAMO, HANG_SECONDS)
    watchdog.look(STEP, {DYNAMO: ("S", 0), CORE: ("S", 0)}, metrics(0, engine=engine))
    for step in range(1, round(3600 / STEP)):
        at = step * STEP
        seen = {DYNAMO: ("S", dynamo * at), CORE: (state, core * at)} | dict.fromkeys(children(at), ("S", 0))
        if watchdog.look(STEP, seen, scrape(at)):
            return at
    return None


HANGS = {
    "stopped while idle": (lambda at: metrics(0), {"state": "T"}),
    "stopped beside a rank that spins": (lambda at: metrics(1), {"state": "T", "core": 1}),
    "deadlocked before its first step": (lambda at: metrics(1), {}),
    "deadlocked in mid-reply": (lambda at: metrics(3, running=3), {}),
    "in the driver, while requests pile up": (metrics, {"state": "D", "dynamo": 0.3}),
    "deadlocked, with a client that gives up and retries": (lambda at: metrics(int(at % 20 > 0)), {}),
    "Dynamo's own process deadlocked": (lambda at: None, {}),
    "SGLang deadlocked in mid-reply": (lambda at: metrics(2, engine="sglang", running=2, sent=9), {"engine": "sglang"}),
}
HEALTHY = {
    "idle": (lambda at: metrics(0), {}),
    "loading": (lambda at: "", {}),
    "a long prefill in chunks of two minutes": (lambda at: metrics(1, running=1, kv=at // 120), {"core": 1}),
    "a deep queue": (lambda at: metrics(900, running=4, sent=at), {"core": 0.001}),
    "steps that leave the CPU idle": (lambda at: metrics(1, running=1, kv=at // 30), {}),
    "compiling kernels": (lambda at: metrics(1), {"children": lambda at: [10 + int(at // 30)]}),
    "a finished reply that its client does not read": (lambda at: metrics(1, sent=9), {}),
    "SGLang's decode behind a prefill queue": (lambda at: metrics(9, engine="sglang"), {"core": 1, "engine": "sglang"}),
    "a long prefill with no statistics": (lambda at: metrics(1, engine="silent"), {"core": 1, "engine": "silent"}),
    "throttled": (lambda at: metrics(1, running=1, kv=at // 120), {"state": "R"}),
}


@pytest.mark.parametrize("case", HANGS)
def test_a_frozen_engine_is_found_within_a_minute(case):
    scrape, how = HANGS[case]
    assert HANG_SECONDS <= hung_after(scrape, **how) <= 50


@pytest.mark.parametrize("case", HEALTHY)
def test_slow_work_is_no_hang(case):
    scrape, how = HEALTHY[case]
    assert hung_after(scrape, **how) is None


def test_vllm_that_spins_without_finishing_a_step_is_found_within_three_minutes():
    assert 120 < hung_after(lambda at: metrics(1, running=1), core=1) < 170


def supervise(tmp_path, program, patience):
    (log := tmp_path / "log").touch()
    argv = [sys.executable, *scripts.command("supervise", log, sys.executable, "-uc", program)[1:]]
    env = os.environ | {"TANDEM_HANG_SECONDS": patience}
    return log, subprocess.Popen(argv, env=env, start_new_session=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_a_stopped_grandchild_ends_the_whole_engine_and_is_named_as_the_cause(tmp_path):
    program = "import os, time\nos.fork() or os.fork() or os.kill(os.getpid(), 19)\ntime.sleep(600)"
    log, process = supervise(tmp_path, program, "0.2")
    try:
        _, said = process.communicate(timeout=60)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    told = describe_exit("main", {"exitCode": process.returncode, "message": log.read_text()})
    assert "SIGKILL" in told and "EngineHungError: one of its processes has been stopped" in told
    assert b"EngineHungError" in said


@pytest.mark.parametrize("patience", ["", "2m", "-1", "nan"])
def test_a_patience_that_is_no_number_is_refused_before_the_engine_starts(tmp_path, patience):
    _, process = supervise(tmp_path, "print('started')", patience)
    out, said = process.communicate(timeout=60)
    assert (process.returncode, out) == (1, b"") and b"TANDEM_HANG_SECONDS" in said
