"""`tandem diff --from`, which needs no cluster, and kubectl's merge."""

import json

import pytest
import yaml
from click.testing import CliRunner

from tandem.api import keys
from tandem.cli import applied
from tandem.cli.change_view import as_text
from tandem.cli.main import cli
from tandem.revision.fields import Change

QWEN = {"name": "Qwen/Qwen3-32B"}


def manifest(name="qwen", annotations=None, **spec):
    base = {"model": QWEN, "gpu": {"type": "h200"}, "prefill": {"replicas": 2}, "decode": {}}
    metadata = {"name": name, "annotations": annotations or {}}
    return {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": metadata, "spec": base | spec}


def endpoint(*secrets, **spec):
    tenants = [{"name": name, "keySecretRef": {"name": name, "key": "key"}} for name in secrets]
    spec = {"deployments": [{"name": "qwen"}], "tenants": tenants, **spec}
    return manifest("api") | {"kind": keys.ENDPOINT_KIND, "spec": spec}


def with_env(**values):
    env = [{"name": name, "value": value} for name, value in values.items()]
    return {"podTemplate": {"spec": {"containers": [{"name": "main", "env": env}]}}}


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
        (("--fail-on-restart=workers", "--fail-on-restart=routers"), (3, 3)),
    ],
)
def test_a_restart_fails_only_on_request(diff, flags, codes):
    edits = manifest(annotations={keys.RESTART_ANNOTATION: "1"}), manifest(router={"mode": "Random"})
    for new, code in zip(edits, codes, strict=True):
        assert "restart" in diff([manifest()], [new], *flags, code=code)
    diff([manifest()], [manifest(decode={"replicas": 3})], *flags)


@pytest.mark.parametrize("new", [manifest("renamed"), manifest(suspend=True)])
def test_workers_that_stop_fail_the_check_too(diff, new):
    assert diff([manifest()], [new], "--fail-on-restart=workers", "-o", "json", code=3)["stopsWorkers"]
    assert not diff([new], [new], "--fail-on-restart", "-o", "json")["stopsWorkers"]


def test_any_difference_fails_on_request(diff):
    assert diff([manifest()], [manifest()], "--fail-on-change") == "default/qwen does not change\n"
    diff([manifest()], [manifest(decode={"replicas": 3})], "--fail-on-change", code=3)


def test_every_file_is_read(diff, tmp_path):
    (other := tmp_path / "other").write_text(json.dumps(manifest("other")))
    found = diff([manifest()], [manifest()], "-f", str(other), "-o", "json")["deployments"]
    assert [(each["name"], each["action"]) for each in found] == [("qwen", "None"), ("other", "Create")]
    assert "defined twice" in diff(None, [manifest("other")], "-f", str(other), code=1)


def test_an_endpoint_restarts_its_proxies_for_a_new_secret_and_not_for_a_count(diff):
    [found] = diff([endpoint("a")], [endpoint("a", "b", replicas=5)], "-o", "json")["endpoints"]
    assert {each["path"]: each["restartsProxies"] for each in found["changes"]} == {
        "spec.tenants[b].keySecretRef.name": True,
        "spec.tenants[b].keySecretRef.key": True,
        "spec.replicas": False,
    }
    assert "Proxies  restart" in diff([endpoint("a")], [endpoint("b")], "--fail-on-restart", code=3)
    assert "Proxies  no restart" in diff([endpoint("a")], [endpoint("a", replicas=5)], "--fail-on-restart")
    assert "api (endpoint) is not in" in diff([endpoint("a")], [manifest()], "--fail-on-restart=proxies", code=3)


@pytest.mark.parametrize("flags", [(), ("-o", "json")])
def test_no_secret_value_is_printed(diff, flags):
    def holding(secret):
        workers = with_env(HF_TOKEN=secret, PROXY=f"http://me:{secret}@proxy", LEVEL=secret[:3])
        return [manifest(workers=workers, engine={"extraArgs": ["--api-key", secret, f"--hf-token={secret}"]})]

    said = str(diff(holding("old-sesame"), holding("new-sesame"), *flags))
    assert "sesame" not in said
    assert all(word in said for word in ("env[HF_TOKEN].value", "<hidden>", "--api-key", "@proxy", "old", "new"))


def test_a_new_order_is_named(diff):
    old, new = ([manifest(workers=with_env(**dict.fromkeys(names, "1")))] for names in ("AB", "BA"))
    [change] = diff(old, new, "-o", "json")["deployments"][0]["changes"]
    assert change["path"] == "spec.workers.podTemplate.spec.containers[main].env"
    assert (change["from"], change["to"], change["restartsWorkers"]) == (["A", "B"], ["B", "A"], True)


@pytest.mark.parametrize("days", ["1", "4"])
def test_two_files_count_the_highest_scheduled_floor_whatever_its_day(diff, days):
    def scheduled(floor):
        schedule = {"start": f"0 0 * * {days}", "end": f"0 9 * * {days}", "minReplicas": floor}
        return [manifest(decode={"autoscaling": {"minReplicas": 1, "maxReplicas": 50, "schedules": [schedule]}})]

    [found] = diff(scheduled(4), scheduled(20), "-o", "json")["deployments"]
    assert [each["path"] for each in found["changes"]] == ["spec.decode.autoscaling.schedules[0].minReplicas"]
    fixed = [[manifest(decode={"replicas": count})] for count in (4, 20)]
    assert found["gpus"] == diff(*fixed, "-o", "json")["deployments"][0]["gpus"]


def test_a_model_that_clients_would_lose_is_warned_of(diff):
    other = {"name": "Qwen/Qwen3-8B"}
    assert "get 404" in diff([manifest()], [manifest(model=other)])
    assert "get 404" not in diff([manifest()], [manifest(model=other | {"servedName": QWEN["name"]})])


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
    assert "use -f /dev/null" in diff([manifest()], [], code=1)
    assert "no InferenceDeployment found" in diff(None, [{"kind": "ConfigMap"}], code=1)
    placed = manifest() | {"metadata": {"name": "qwen", "namespace": "a"}}
    assert "leave out -n" in diff(None, [placed], "-n", "b", code=1)
    assert "defined twice" in diff(None, [placed, manifest()], "-n", "a", code=1)
    assert "uses no cluster" in diff(None, [placed], "--context", "b", code=2)


def test_a_value_cannot_drive_the_terminal_and_a_long_list_shows_what_differs(diff):
    assert "\x1b" not in diff([manifest()], [manifest(annotations={keys.RETRY_ANNOTATION: "\x1b[2J[red]"})])
    flags = [f"--flag-{number}" for number in range(30)]
    edited = as_text(Change("args", [*flags, "8", *flags], [*flags, "16", *flags]))
    assert edited == '[..., "--flag-29", "8", ...] -> [..., "--flag-29", "16", ...]'
    assert as_text(Change("image", "r" * 200 + ":1", "r" * 200 + ":2")).endswith(":2")


def test_a_client_side_apply_removes_only_what_it_applied_before_or_sets_to_null():
    last = {"spec": {"a": 1, "b": {"c": 1}, "list": [1]}}
    spec = {"a": 1, "b": {"c": 1, "d": 2}, "list": [1, 2], "e": 1, "f": 1}
    live = {"metadata": {"name": "x", "annotations": {keys.LAST_APPLIED: json.dumps(last), "own": "1"}}, "spec": spec}
    left = applied.client_side(live, {"metadata": {"name": "x"}, "spec": {"b": {}, "list": [3], "f": None}})
    assert left["spec"] == {"b": {"d": 2}, "list": [3], "e": 1}
    assert left["metadata"]["annotations"]["own"] == "1"
