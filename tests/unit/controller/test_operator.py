import asyncio
import contextlib
import json
import logging
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from kubernetes.aio.client import Configuration
from yarl import URL

from tandem.api import rbac
from tandem.cli.operator import command
from tandem.controller import drift, logs, workqueue
from tandem.controller.events import MAX_MESSAGE, Events
from tandem.controller.options import Options
from tandem.controller.runtime import Runtime
from tandem.controller.workqueue import Priority, Result
from tandem.kube import kinds
from tandem.kube.client import Api, Conflict
from tandem.kube.kinds import Kind
from tests.unit.controller.test_workqueue import drain


@pytest.mark.parametrize(
    ("flag", "remedy"),
    [
        ("--listen=8080", "HOST:PORT"),
        ("--image=vlm=x", "vllm"),
        ("--namespace=a,b", "one namespace"),
        ("--resync-period=10", "such as 30s"),
        ("--hub-proxy=user:hunter2@proxy:3128", "http://"),
        (f"--hub-ca-file={__file__}", "PEM"),
    ],
)
def test_a_bad_flag_is_named_with_its_remedy(flag, remedy):
    result = CliRunner().invoke(command, [flag])
    assert result.exit_code == 2
    assert flag.partition("=")[0] in result.stderr
    assert remedy in result.stderr
    assert "hunter2" not in result.stderr


def test_a_broken_kubeconfig_is_refused_without_quoting_it(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "configure", lambda *_: None)
    (tmp_path / "config").write_text("users: [{user: {token: hunter2")
    result = CliRunner().invoke(command, ["--kubeconfig", str(tmp_path / "config")])
    assert result.exit_code == 1
    assert "malformed" in result.stderr
    assert "hunter2" not in result.stderr


def test_credentials_that_an_error_quotes_are_blanked_out_of_the_log():
    text = "Bearer abc.def via http://user:p@ss@proxy:3128\nwith hf_" + "x" * 30
    line = logs.Formatter(as_json=True).format(logging.makeLogRecord({"msg": text, "levelname": "ERROR"}))
    assert json.loads(line)["message"] == "Bearer *** via http://***@proxy:3128\nwith ***"


def test_a_name_from_a_spec_stays_one_path_segment():
    secret = kinds.KNOWN["v1", "Secret"]
    assert secret.path("ns", "../../other/secrets/x?y").endswith("/ns/secrets/..%2F..%2Fother%2Fsecrets%2Fx%3Fy")
    assert secret.path("ns", "..").endswith("/secrets/%2E%2E")


def test_a_plural_is_stated_and_never_guessed():
    assert Kind("networking.k8s.io/v1", "Ingress", "ingresses").path() == "/apis/networking.k8s.io/v1/ingresses"
    with pytest.raises(KeyError, match="Gadget"):
        Kind.of({"apiVersion": "example.com/v1", "kind": "Gadget"})


def test_every_kind_is_at_a_path_that_the_operators_roles_name():
    rules = (*rbac.NAMESPACED_RULES, *rbac.CLUSTER_RULES, *rbac.LEASE_RULES)
    granted = {(group, plural) for rule in rules for group in rule["apiGroups"] for plural in rule["resources"]}
    assert {(kind.api_version.rpartition("/")[0], kind.plural) for kind in kinds.KNOWN.values()} <= granted


def test_drift_is_a_lost_field_and_not_a_default_in_a_lists_key():
    desired = {"kind": "Service", "metadata": {"name": "m"}, "spec": {"ports": [{"port": 80, "name": "http"}], "x": {}}}
    port = {".": {}, "f:port": {}, "f:name": {}}
    fields = {"f:metadata": {}, "f:spec": {"f:ports": {'k:{"port":80,"protocol":"TCP"}': port}}}
    assert drift.covers(fields, desired)
    del port["f:name"]
    assert not drift.covers(fields, desired)
    assert not drift.covers({}, desired)


async def test_a_flood_of_events_keeps_the_newest_and_caps_each_message():
    posted = asyncio.Queue()
    events = Events(SimpleNamespace(request=lambda _, __, event: posted.put(event)), busy=lambda: False)
    for index in range(1001):
        events.post({"metadata": {"namespace": "ns", "name": "m", "uid": "u"}}, "Normal", f"R{index}", "é" * 2000)
    task = asyncio.create_task(events.run())
    first = await posted.get()
    task.cancel()
    assert first["reason"] == "R1"
    assert len(first["message"].encode()) <= MAX_MESSAGE


@pytest.mark.parametrize("cancellable", [True, False])
async def test_a_hung_pass_times_out_alone_and_fails_liveness_only_if_that_cannot_end_it(
    cancellable, monkeypatch, caplog
):
    loop, skipped = asyncio.get_running_loop(), 0
    monotonic = time.monotonic
    monkeypatch.setattr(loop, "time", lambda: monotonic() + skipped)
    monkeypatch.setattr(workqueue, "time", SimpleNamespace(monotonic=loop.time))
    runtime, release = Runtime(None, Options(), None), asyncio.Event()

    async def hang(_):
        try:
            await release.wait()
        finally:
            if not cancellable:
                await release.wait()
        return Result()

    runtime._queue.add(("ns", "m"), Priority.EDIT)
    task = asyncio.create_task(runtime._queue.run(hang, lambda: asyncio.sleep(0)))
    stalled = False
    while skipped < 900:
        skipped += 10
        await drain()
        stalled |= "reconciling has stalled" in runtime._stalls()
    release.set()
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    assert stalled != cancellable
    assert "did not end within 300 s" in caplog.text


@pytest.mark.parametrize("server", ["https://127.0.0.1:443", "https://127.0.0.1:6443/clusters/one"])
async def test_without_the_lease_only_the_lease_itself_may_be_written(server):
    async def answer(_):
        return SimpleNamespace(status=200)

    def put(kind):
        return api._send(SimpleNamespace(method="PUT", url=URL(server + kind.path("ns", "x")), headers={}), answer)

    async with contextlib.aclosing(Api(None, Configuration(host=server))) as api:
        api.may_write = lambda: False
        assert (await put(kinds.LEASE)).status == 200
        with pytest.raises(Conflict):
            await put(kinds.POD)


async def test_a_list_holds_no_chunk_while_it_waits_for_the_next():
    chunks, names = [], []

    async def request(*_, params):
        assert not any(chunks)
        chunks.append([{"name": params.get("continue")}])
        return {"items": chunks[-1], "metadata": {"resourceVersion": "7", "continue": "" if chunks[1:] else "second"}}

    async for items, _ in Api.pages(SimpleNamespace(request=request), kinds.POD, "", ""):
        names += [item["name"] for item in items]
    assert names == [None, "second"]
