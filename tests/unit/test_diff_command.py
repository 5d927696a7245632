"""`tandem diff --from`, which needs no cluster, and kubectl's merge."""

import json

import pytest
import yaml
from click.testing import CliRunner

from tandem.api import keys
from tandem.cli import applied
from tandem.cli.diff_view import change_text
from tandem.cli.main import cli
from tandem.revision.fields import Change

QWEN = {"name": "Qwen/Qwen3-32B"}


def manifest(name="qwen", annotations=None, **spec):
    base = {"model": QWEN, "gpu": {"type": "h200"}, "prefill": {"replicas": 2}, "decode": {}}
    metadata = {"name": name, "annotations": annotations or {}}
    return {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": metadata, "spec": base | spec}


@pytest.fixture
def diff(tmp_path):
    def run(old, new, *flags, code=0):
        for name, bodies in (("old", old), ("new", new)):
            (tmp_path / name).write_text(yaml.safe_dump_all(bodies or ()))
        arguments = [
            "diff",
            "--from",
            "/dev/null" if old is None else str(tmp_path / "old"),
            "-f",
            str(tmp_path / "new"),
            *flags,
        ]
        result = CliRunner().invoke(cli, arguments, env={"KUBECONFIG": "/dev/null"}, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "json" in flags else result.output

    return run


def test_each_deployment_of_a_file_has_its_own_answer(diff):
    old = [manifest("same"), manifest("edited"), manifest("gone")]
    new = [manifest("same"), manifest("edited", kvCache={"dtype": "fp8"}), manifest("new")]
    found = diff(old, new, "-o", "json")
    assert (found["restartsWorkers"], found["restartsRouters"]) == (True, False)
    same, edited, added, gone = found["deployments"]
    assert [each["action"] for each in (same, edited, added, gone)] == ["None", "Update", "Create", "Remove"]
    assert [each["name"] for each in found["deployments"] if each["restartsWorkers"]] == ["edited"]
    assert edited["changes"] == [
        {"path": "spec.kvCache.dtype", "from": None, "to": "fp8", "restartsWorkers": True, "restartsRouters": False}
    ]
    assert added["gpus"]["now"] == 0 < added["gpus"]["peak"] == same["gpus"]["now"] < edited["gpus"]["peak"]
    assert found["peakGpus"] == sum(each["gpus"]["peak"] for each in (same, edited, added))
    assert diff(None, new[:1], "-o", "json")["deployments"][0]["action"] == "Create"


@pytest.mark.parametrize(
    ("flags", "codes"),
    [
        ((), (0, 0)),
        (("--fail-on-restart",), (3, 3)),
        (("--fail-on-restart=workers",), (3, 0)),
        (("--fail-on-restart", "routers"), (0, 3)),
    ],
)
def test_a_restart_fails_only_on_request(diff, flags, codes):
    edits = manifest(annotations={keys.RESTART_ANNOTATION: "1"}), manifest(router={"mode": "Random"})
    for new, code in zip(edits, codes, strict=True):
        assert "restart" in diff([manifest()], [new], *flags, code=code)
    diff([manifest()], [manifest(decode={"replicas": 3})], *flags)


def test_only_the_first_list_of_adapters_restarts_workers(diff):
    def serving(*names):
        return [manifest(model=QWEN | {"adapters": [{"name": name, "repository": f"org/{name}"} for name in names]})]

    assert diff([manifest()], serving("sql"), "-o", "json")["restartsWorkers"]
    [found] = diff(serving("sql"), serving("sql", "law"), "-o", "json")["deployments"]
    assert [change["path"] for change in found["changes"]] == ["spec.model.adapters[law].repository"]
    assert not (found["restartsWorkers"] or found["restartsRouters"])


def test_restarts_are_told_even_where_only_the_operator_knows_the_model(diff):
    old, new = (manifest(model={"name": "org/own"}, drainTimeout=time) for time in ("1m", "2m"))
    found = diff([old], [new], "-o", "json")
    assert (found["restartsWorkers"], found["restartsRouters"], found["peakGpus"]) == (True, True, None)
    assert "--model-config" in found["deployments"][0]["notes"][0]
    assert not diff([old], [old], "-o", "json")["restartsWorkers"]


def test_bad_input_exits_1_with_its_line(diff):
    assert "spec.decode.parallelism" in diff([manifest()], [manifest(decode={"parallelism": {"tensor": 3}})], code=1)
    assert "old:" in diff([manifest(decod={})], [manifest()], code=1)
    assert "use --from /dev/null" in diff([], [manifest()], code=1)
    assert "no InferenceDeployment found" in diff(None, [], code=1)
    placed = manifest() | {"metadata": {"name": "qwen", "namespace": "a"}}
    assert "leave out -n" in diff(None, [placed], "-n", "b", code=1)
    assert "defined twice" in diff(None, [placed, manifest()], "-n", "a", code=1)
    assert "uses no cluster" in diff(None, [placed], "--context", "b", code=2)


def test_a_value_cannot_drive_the_terminal_and_a_long_list_shows_what_differs(diff):
    assert "\x1b" not in diff([manifest()], [manifest(annotations={keys.RETRY_ANNOTATION: "\x1b[2J[red]"})])
    flags = [f"--flag-{number}" for number in range(30)]
    assert change_text(Change("", flags, [*flags[:9], "--new", *flags[9:]])) == '... [] -> ["--new"] ...'


def test_a_client_side_apply_removes_only_what_it_applied_before_or_sets_to_null():
    last = {"spec": {"a": 1, "b": {"c": 1}, "list": [1]}}
    spec = {"a": 1, "b": {"c": 1, "d": 2}, "list": [1, 2], "e": 1, "f": 1}
    live = {"metadata": {"name": "x", "annotations": {keys.LAST_APPLIED: json.dumps(last), "own": "1"}}, "spec": spec}
    left = applied.client_side(live, {"metadata": {"name": "x"}, "spec": {"b": {}, "list": [3], "f": None}})
    assert left["spec"] == {"b": {"d": 2}, "list": [3], "e": 1}
    assert left["metadata"]["annotations"]["own"] == "1"
