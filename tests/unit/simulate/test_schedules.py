"""The simulator's loop on idle pools, and what `tandem tune` does with schedules."""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

from tandem.api.spec import Spec
from tandem.autoscaling.signals import PoolSample, Sample
from tandem.cli import simulation
from tandem.cli.main import cli
from tandem.simulate import traces
from tandem.simulate.control_loop import ControlLoop
from tests.unit.simulate.test_setup import POOL, SETUP, spec
from tests.unit.tune.model import REQUESTS, SPEC, Model
from tests.unit.tune.test_command import HEAD

PEAK = {"start": "0 8 * * 1", "end": "10 8 * * 1", "timeZone": "Asia/Tokyo", "minReplicas": 4}


def job(begins, policy="tandem", mode="Builtin", **changes):
    pool = POOL | {"autoscaling": {"mode": mode, "maxReplicas": 9, "schedules": [PEAK]}}
    return replace(SETUP, trace_start=datetime.fromisoformat(begins)).job(spec(decode=pool, **changes), Path(), policy)


def changes_when_idle(job):
    loop = ControlLoop(job)
    for second in range(5, 2400, 5):
        pools = {role: PoolSample(count, 0, 0, 0, 0, "DCGM", 0) for role, count in loop._desired.items()}
        sample = Sample(second, pools, in_flight=0, requests_per_second=0)
        loop._sampler = SimpleNamespace(feed=lambda frame: None, sample=lambda sample=sample: sample)
        loop.on_telemetry({"kind": "periodic", "sample_ordinal": second})
    return [(change.second, change.replicas, change.reason) for change in loop.changes]


@pytest.mark.parametrize("begins", ["2026-01-05T07:50", "2026-01-04T22:50Z"])
@pytest.mark.parametrize(
    ("policy", "mode", "down"),
    [
        ("tandem", "Builtin", (1255, 1, "Load")),
        ("tandem", "External", (1200, 1, "External")),
        ("hpa", "External", (1205, 1, "KVCacheUtilization")),
    ],
)
def test_the_floor_comes_a_start_up_early_and_goes_after_the_window(begins, policy, mode, down):
    assert changes_when_idle(job(begins, policy, mode)) == [(450, 4, "Schedule"), down]


def test_a_replay_that_begins_within_a_window_starts_at_its_floor():
    within = "2026-01-05T08:01"
    assert job(within).start == {"prefill": 1, "decode": 4}
    assert job(within, gpu={"type": "h200", "budget": 8}).start == {"prefill": 1, "decode": 3}
    assert job(within, "static").start == {"prefill": 1, "decode": 1}
    assert changes_when_idle(job(within, mode="External")) == [(540, 1, "External")]


def test_traffic_that_meets_no_window_draws_a_warning():
    scheduled = job("2026-01-05").spec
    (warning,) = SETUP.warnings(scheduled, REQUESTS)
    assert "starts on Mon 2026-01-05 at 00:00 (Asia/Tokyo); set --trace-start" in warning
    assert not replace(SETUP, trace_start=datetime(2026, 1, 5, 7, 50)).warnings(scheduled, REQUESTS)


@pytest.mark.parametrize("time", ["8:00", "monday", "0001-01-01", "9999-12-31T23:59"])
def test_a_start_that_is_no_date_is_refused(time):
    result = CliRunner().invoke(cli, ["simulate", "-f", "-", "--trace-start", time])
    assert (result.exit_code, "give a date and time" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("header", "first", "given", "begins", "replicas"),
    [
        ("TIMESTAMP,ContextTokens,GeneratedTokens", "2026-07-05 23:05:00", [], "Mon 2026-07-06 at 08:05", 4),
        ("TIMESTAMP,ContextTokens,GeneratedTokens", "2026-07-06T08:05:00+09:00", [], "Mon 2026-07-06 at 08:05", 4),
        ("timestamp,input_length,output_length", "1783292700000", [], "Mon 2026-07-06 at 08:05", 4),
        ("timestamp,input_length,output_length", "1783292700000", ["2026-07-07T08:05"], "Tue 2026-07-07 at 08:05", 1),
        ("timestamp,input_length,output_length", "1500", [], "Mon 2026-01-05 at 00:00", 1),
    ],
)
def test_a_trace_with_dates_meets_the_windows_of_those_dates(
    tmp_path, monkeypatch, header, first, given, begins, replicas
):
    def simulator(job, progress):
        return Model(needs={"prefill": 1, "decode": 1})(job.model_copy(update={"policy": "static"}))

    monkeypatch.setattr(simulation.Session, "start", lambda session: (session.setup, simulator))
    (tmp_path / "trace.csv").write_text(f"{header}\n{first},100,10\n")
    manifest = yaml.safe_dump(HEAD | {"spec": job("2026-01-05").spec.to_json()})
    arguments = ["-f", "-", "--trace", str(tmp_path / "trace.csv"), *(f"--trace-start={time}" for time in given)]
    result = CliRunner().invoke(cli, ["simulate", "-o", "json", *arguments], input=manifest, catch_exceptions=False)
    assert f"the traffic starts on {begins} (Asia/Tokyo)" in result.stderr
    assert json.loads(result.stdout)["pools"]["decode"]["startReplicas"] == replicas


def test_tune_writes_the_schedules_and_layouts_that_it_replayed(tmp_path, monkeypatch):
    schedules, model = [PEAK | {"minReplicas": 40}], Model(needs={"prefill": 16, "decode": 8, "aggregated": 4})
    prefill = SPEC["prefill"] | {"autoscaling": {"maxReplicas": 40, "schedules": schedules}}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(simulation.Session, "start", lambda session: (session.setup, model))
    traces.write(REQUESTS, Path("trace.jsonl"))
    Path("q.yaml").write_text(yaml.safe_dump(HEAD | {"spec": SPEC | {"prefill": prefill}}))
    arguments = ["-f", "q.yaml", "--trace", "trace.jsonl", "--trace-start", "2026-01-05T07:50", "--write", "q.yaml"]
    result = CliRunner().invoke(cli, ["tune", *arguments], catch_exceptions=False)
    assert "the mode and the layouts are kept" in result.stderr
    written = yaml.safe_load(Path("q.yaml").read_text())["spec"]
    assert written["prefill"]["autoscaling"]["schedules"] == schedules
    assert written["prefill"]["parallelism"] == {"tensor": 2}
    (replayed,) = [each for each in model.jobs if each.spec == Spec.model_validate(written)]
    assert (replayed.policy, replayed.trace_start) == ("tandem", job("2026-01-05T07:50").trace_start)
