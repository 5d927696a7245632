import json
import resource
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

from tandem.cli import live_traffic, simulation, tune
from tandem.cli.errors import InputError
from tandem.cli.live_traffic import Totals
from tandem.cli.main import cli
from tandem.cli.target import Target
from tandem.simulate import traces
from tests.unit.tune.model import REQUESTS, SPEC, Model

WORKLOAD = {"inputTokens": 4000, "outputTokens": 100, "requestsPerSecond": 1}
HEAD = {"apiVersion": "serving.tandem.dev/v1alpha1", "kind": "InferenceDeployment", "metadata": {"name": "q"}}


@pytest.mark.parametrize(
    ("arguments", "changes", "status", "message"),
    [
        (["--allow", "fp8-kv,int4"], {}, 2, "'int4' is not one of fp8-kv, fp8-weights"),
        (["--keep", "colour"], {}, 2, "'colour' is not one of mode"),
        (["--gpu-price", "nan"], {}, 2, "a number above 0"),
        (["--gpu-price", "0"], {}, 2, "a number above 0"),
        (["--write", "no/such/folder/x.yaml"], {}, 1, "cannot be written"),
        (["--write", "long.jsonl", "--trace", "./long.jsonl"], {}, 1, "a file of its own"),
        (["--trace", "absent"], {}, 1, "absent: cannot be read"),
        ([], {"slo": None}, 1, "spec.slo: is what the search has to hold"),
        ([], {"workload": None}, 1, "spec.workload: is needed without --trace"),
        ([], {"workload": WORKLOAD | {"requestsPerSecond": None}}, 1, "spec.workload.requestsPerSecond: is needed"),
        ([], {"workload": WORKLOAD | {"requestsPerSecond": 9000}}, 1, "at most 500 a second"),
        ([], {"gpu": {"type": "h20"}}, 1, "the simulator has no timings for 'h20'"),
        (["--trace", "long.jsonl"], {"model": SPEC["model"] | {"maxContextLength": 4096}}, 1, "100% of the requests"),
    ],
)
def test_bad_input_is_refused_before_the_simulator_starts(tmp_path, monkeypatch, arguments, changes, status, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(simulation, "environment", lambda: pytest.fail("the simulator was started"))
    rows = ({"timestamp": at * 1000, "input_length": 5000, "output_length": 5} for at in range(100))
    (tmp_path / "long.jsonl").write_text("\n".join(map(json.dumps, rows)))
    manifest = HEAD | {"spec": SPEC | {"workload": WORKLOAD} | changes}
    result = CliRunner().invoke(cli, ["tune", "-f", "-", *arguments], input=json.dumps(manifest))
    assert result.exit_code == status, result.output
    assert message in result.stderr


def test_it_needs_a_file_or_a_name():
    result = CliRunner().invoke(cli, ["tune"])
    assert (result.exit_code, "NAME of a running deployment" in result.stderr) == (2, True)


def test_live_traffic_is_what_all_routers_counted_between_two_readings():
    first = {"a": Totals(100, 1e6, 100, 1e6, 1e6, 0), "b": Totals(0, 0, 0, 0, 0, 0)}
    last = {"a": Totals(110, 1.02e6, 110, 1.001e6, 1.02e6, 0), "b": Totals(20, 40_000, 20, 2000, 40_000, 30_000)}
    asked = {"inputTokens": 2000, "outputTokens": 100, "sharedPrefixPercentage": 50, "requestsPerSecond": 0.5}
    assert live_traffic.workload(first, last, 60) == asked
    for before, after, said in ((last, first, "started or stopped"), (first, {}, "or stopped"), (last, last, "only 0")):
        with pytest.raises(InputError, match=said):
            live_traffic.workload(before, after, 60)


@pytest.fixture
def tune_in_place(tmp_path, monkeypatch):
    """Tunes q.yaml on the stand-in for the simulator."""
    monkeypatch.chdir(tmp_path)
    traces.write(REQUESTS, Path("trace.jsonl"))

    def run(data, model=None):
        monkeypatch.setattr(simulation.Session, "start", lambda session: (session.setup, model or Model()))
        Path("q.yaml").write_bytes(data)
        arguments = ["tune", "-f", "q.yaml", "--trace", "trace.jsonl", "--keep", "layout", "--write", "q.yaml"]
        return CliRunner().invoke(cli, arguments, catch_exceptions=False)

    return run


def manifest_text(**changes):
    return yaml.safe_dump(HEAD | {"spec": SPEC | changes})


def test_it_warns_when_it_lowers_a_written_minimum(tune_in_place):
    pools = {
        role: SPEC[role] | {"autoscaling": {"minReplicas": least, "maxReplicas": 40}}
        for role, least in (("prefill", 1), ("decode", 30))
    }
    warnings = tune_in_place(manifest_text(**pools).encode()).stderr
    assert "spec.decode.autoscaling.minReplicas falls from 30 to " in warnings
    assert "spec.prefill.autoscaling.minReplicas" not in warnings


def test_the_mocker_is_tuned_as_vllm(tune_in_place):
    result = tune_in_place(manifest_text(engine={"name": "mocker"}).encode())
    assert result.exit_code == 0, result.output
    assert yaml.safe_load(Path("q.yaml").read_text())["spec"]["engine"] == {"name": "mocker"}


@pytest.mark.parametrize(
    ("encoding", "mark", "newline"),
    [("utf-8", "", "\r\n"), ("utf-8", "\ufeff", "\n"), ("utf-16-le", "\ufeff", "\r\n"), ("utf-16-be", "\ufeff", "\n")],
)
def test_the_file_keeps_its_encoding_and_line_ends(tune_in_place, encoding, mark, newline):
    tune_in_place(f"{mark}# caf\u00e9\n{manifest_text()}".replace("\n", newline).encode(encoding))
    tuned = Path("q.yaml").read_bytes().decode(encoding)
    assert tuned.startswith(f"{mark}# caf\u00e9{newline}")
    assert tuned.count("\n") == tuned.count(newline)
    assert "minReplicas" in tuned


def test_an_edit_made_during_the_search_is_not_overwritten(tune_in_place):
    model = Model(worst_wait=lambda job: Path("q.yaml").write_text("edited"))
    result = tune_in_place(manifest_text().encode(), model)
    assert (result.exit_code, Path("q.yaml").read_text()) == (1, "edited")
    assert "changed during the search" in result.stderr
    assert "minReplicas" in result.stdout


def test_a_write_that_finds_no_room_leaves_the_file_as_it_was(tmp_path):
    path, limits = tmp_path / "q.yaml", resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_bytes(b"before")
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot be written"):
            tune._save(path, b"much longer than before", b"before")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"before"
    tune._save(path, b"less", b"before")
    assert path.read_bytes() == b"less"


def test_routers_that_serve_no_metrics_are_refused_before_the_wait():
    pod = {"metadata": {"name": "r"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    cluster = SimpleNamespace(get=lambda path, **query: {"items": [pod]}, raw=lambda path: None)
    with pytest.raises(InputError, match="no router of llm/q serves /metrics"):
        live_traffic.observe(Target(cluster, "llm", "q"), 0)
