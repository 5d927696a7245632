"""One release and one model, from install to uninstall. Each test also runs alone; the uninstall must come last."""

import json
import re
import shutil
from datetime import datetime

import pytest
import yaml
from click.testing import CliRunner

from benchmarks.faults.faults import Faults
from tandem.api import keys
from tandem.cli.main import cli
from tandem.sandbox.errors import SandboxError
from tests.e2e.cluster import is_ready, wait
from tests.e2e.model import Model
from tests.e2e.paths import CHART, ROOT
from tests.e2e.port_forward import port_forward
from tests.e2e.traffic import Traffic, ask

CRD = f"{keys.PLURAL}.{keys.GROUP}"


@pytest.fixture(scope="module")
def model(release):
    example = yaml.safe_load((ROOT / "examples/qwen3-8b.yaml").read_text())
    model = Model(release.models, example["metadata"]["name"], example["spec"])
    model.apply()
    model.settle()
    yield model
    model.delete()


@pytest.fixture
def deploy(release):
    """Makes further models, with one router each, that go with the test."""
    made = []

    def deploy(name, **spec):
        # The upgrade may have left default images that do not exist.
        image = {"image": release.cluster.dynamo_image}
        made.append(Model(release.models, name, {"engine": image, "router": {"replicas": 1, **image}, **spec}))
        made[-1].apply()
        return made[-1]

    yield deploy
    for model in made:
        model.delete()


def lives(pods):
    """Changes when a pod is replaced, or a container restarts."""
    return {
        pod["metadata"]["uid"]: [each["restartCount"] for each in pod["status"]["containerStatuses"]] for pod in pods
    }


def tandem(release, *args):
    where = ("--kubeconfig", str(release.cluster.kubeconfig), "--namespace", release.models.name)
    result = CliRunner().invoke(cli, [*args, *where], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def losses(traffic):
    assert traffic.streams
    return [stream for stream in traffic.streams if stream.lost]


def test_an_example_streams_through_its_service_under_restricted_pod_security(release, model):
    with pytest.raises(SandboxError, match="violates PodSecurity"):
        release.system.kubectl("run", "root", "--image=none", "--dry-run=server")
    assert [is_ready(pod) for pod in release.system.list("pods")] == [True, True]
    status = model.status()
    stream = ask(release.models, status["url"], model.name)
    assert not stream.lost, stream
    assert stream.revisions == (status["currentRevision"],) * 2
    (listed,) = json.loads(tandem(release, "status", "--output=json"))["deployments"]
    assert (listed["name"], listed["ready"]) == (model.name, True)
    last = tandem(release, "logs", model.name, "--role=router", "--tail=1", "--timestamps").splitlines()
    assert last and all(re.match(rf"\[{model.name}-router-\S+\] \d{{4}}-\S+ ", line) for line in last), last


def test_port_forward_reaches_the_routers_and_the_operator(release, model):
    with port_forward(release.models, f"service/{model.name}", keys.HTTP_PORT) as router:
        body = {"model": model.name, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}
        assert router.post("/v1/chat/completions", json=body).json()["choices"]
    with port_forward(release.system, f"pod/{release.leader()['metadata']['name']}", 8080) as operator:
        assert "tandem_deployment_condition" in operator.get("/metrics").text


def test_the_builtin_roles_cover_the_resource(release):
    def may(role, verb):
        question = ("auth", "can-i", verb, CRD, f"--as={role}er")
        try:
            return release.models.kubectl(*question).strip() == "yes"
        except SandboxError:
            return False

    for role in ("view", "edit", "admin"):
        release.models.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}er")
    wait(
        lambda: may("view", "list") and may("edit", "create") and may("admin", "delete"), "the roles to take effect", 30
    )
    assert not may("view", "create")


def test_an_upgrade_adds_a_field_and_replaces_no_pod(release, model, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "tandem")
    file = chart / f"files/crds/{CRD}.yaml"
    definition = yaml.safe_load(file.read_text())
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"]["properties"]["addedLater"] = {"type": "string"}
    file.write_text(yaml.safe_dump(definition))
    pods, revision, operators = (
        lives(model.pods()),
        model.status()["currentRevision"],
        lives(release.system.list("pods")),
    )

    # It also narrows the operator to one namespace, so that the later tests run with those permissions.
    images = dict.fromkeys(("mocker", "router"), "localhost/dynamo:next")
    release.upgrade(chart, images=images, namespaces=[release.models.name])
    wait(lambda: not lives(release.system.list("pods")).keys() & operators.keys(), "the old operators to go")
    model.apply(slo={"ttft": "9s"})
    status = model.wait_for()

    assert "addedLater" in json.dumps(release.system.get("crd", CRD)["spec"])
    assert status["currentRevision"] == status["updateRevision"] == revision
    assert status["resolved"]["routerImage"] == status["resolved"]["engineImage"] == release.cluster.dynamo_image
    assert lives(model.pods()) == pods


def test_a_standby_takes_over_from_a_killed_leader_and_no_stream_fails(release, model):
    leader = release.leader()
    with Traffic(release.models, model.url, model.name, tokens=60) as traffic:
        before = release.lease()
        release.cluster.kill(leader)
        model.apply(slo={"ttft": "8s"})
        model.wait_for()
        after = release.lease()
    assert after["holderIdentity"] != before["holderIdentity"]
    # From the dead leader's last renewal, which is earlier than its death.
    assert (datetime.fromisoformat(after["acquireTime"]) - datetime.fromisoformat(before["renewTime"])).seconds < 20
    assert not losses(traffic)


def test_a_replica_of_two_pods_finds_its_leader_and_is_replaced_whole(release, deploy):
    model = deploy("wide", gpu={"perNode": 1}, decode={"parallelism": {"tensor": 2}})

    def members_agree():
        model.settle()
        leader, follower = sorted(model.workers(), key=lambda pod: pod["metadata"]["name"])
        log = release.models.kubectl("logs", follower["metadata"]["name"])
        assert f"resolved leader {leader['metadata']['name']}." in log
        assert f" to {leader['status']['podIP']}\n" in log
        said = tandem(release, "logs", "wide", "--role=decode", "--since=1h")
        assert f"[{follower['metadata']['name']}] rank 1 resolved leader " in said
        assert f"[{leader['metadata']['name']}] " in said
        return leader, follower

    first = members_agree()
    release.cluster.kill(first[1])
    old = {pod["metadata"]["uid"] for pod in first}
    wait(lambda: not old & {pod["metadata"]["uid"] for pod in model.workers()}, "both members to be replaced")
    members_agree()
    stream = ask(release.models, model.url, model.name)
    assert (stream.error, stream.tokens) == ("", stream.asked)


def test_a_sleeping_model_answers_its_first_request(release, deploy):
    pool = {"autoscaling": {"minReplicas": 0, "maxReplicas": 1}}
    model = deploy("sleepy", decode=pool, idleTimeout="5s")
    model.wait_for(reason="Sleeping")
    wait(lambda: not model.workers(), "the workers to go")
    with port_forward(release.models, f"service/{model.name}", keys.HTTP_PORT) as activator:
        assert activator.get("/health").json() == {"status": "sleeping"}
    stream = ask(release.models, model.url, model.name)
    assert (stream.error, stream.tokens) == ("", stream.asked)


def test_a_rollout_a_router_restart_and_a_scale_down_lose_no_stream(release, model):
    faults = Faults(release, model)
    faults.prepare()
    first = model.status()["currentRevision"]
    with Traffic(release.models, model.url, model.name, short_clients=4) as traffic:
        faults.rollout()
        faults.router_restart()
        faults.scale_down()
    assert not losses(traffic)
    assert {stream.revisions[0] for stream in traffic.streams} == {first, model.status()["currentRevision"]} != {first}


def test_uninstalling_leaves_the_model_serving_and_reinstalling_adopts_it(release, model):
    pods = lives(model.pods())
    release.uninstall()
    assert not ask(release.models, model.url, model.name).lost

    release.upgrade()
    model.apply(slo={"ttft": "7s"})
    model.wait_for()
    assert lives(model.pods()) == pods
