"""What the routers run, and what changing that leaves alone."""

import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from tandem.api import keys
from tandem.api.site import DEFAULT_IMAGES, Site
from tandem.cli import plan, render
from tests.unit.plan.rolling import serving, uids
from tests.unit.plan.virtual import VirtualCluster


def container(cluster, role=keys.ROUTER):
    return cluster.bodies["Deployment", f"chat-{role}"]["spec"]["template"]["spec"]["containers"][0]


def test_the_anthropic_api_changes_the_routers_and_restarts_no_worker():
    cluster = serving()
    before, revision = uids(cluster), cluster.requested
    assert "--enable-anthropic-api" not in container(cluster)["args"]
    cluster.edit(router={"anthropicAPI": True})
    cluster.ready()
    assert "--enable-anthropic-api" in container(cluster)["args"]
    assert (uids(cluster), cluster.requested) == (before, revision)


def test_the_http_route_admits_the_anthropic_api_and_nothing_outside_v1():
    cluster = serving(router={"anthropicAPI": True, "gateway": {"parentRefs": [{"name": "edge"}]}})
    (rule,) = cluster.bodies["HTTPRoute", "chat-router"]["spec"]["rules"]
    assert rule["matches"] == [{"path": {"type": "PathPrefix", "value": "/v1"}}]


def test_the_anthropic_flag_may_be_written_out_but_not_against_the_field():
    cluster = serving(router={"extraArgs": ["--enable-anthropic-api"]})
    assert container(cluster)["args"][-1] == "--enable-anthropic-api"
    cluster.edit(router={"anthropicAPI": True})
    cluster.ready()
    cluster.edit(router={"extraArgs": ["--no-enable-anthropic-api"]})
    assert "spec.router.extraArgs[0]: turns off what spec.router.anthropicAPI" in cluster.stalled().message


@pytest.mark.parametrize("kind", ["NodePort", "LoadBalancer"])
def test_published_routers_draw_a_warning_for_as_long_as_they_are_published(kind):
    cluster = serving()
    before = cluster.status.warnings
    cluster.edit(router={"service": {"type": kind}})
    (warning,) = set(cluster.ready().status.warnings) - set(before)
    assert warning.startswith(f"spec.router.service.type: {kind}") and "no authentication" in warning

    text = yaml.safe_dump({"apiVersion": keys.API_VERSION, "kind": keys.KIND, **cluster.body})
    for command in (plan.command, render.command):
        result = CliRunner().invoke(command, ["-f", "-"], input=text)
        assert result.exit_code == 0 and warning in " ".join(result.output.split())

    cluster.edit(router={"service": None})
    assert cluster.ready().status.warnings == before


def refresh(cluster, **images):
    """As after an upgrade of the operator. Until a promotion, every write must leave the routers' image alone."""
    stable, image = cluster.status.current_revision, container(cluster)["image"]

    def check():
        if stable and cluster.status.current_revision == stable:
            assert container(cluster)["image"] == image

    cluster.checks.append(check)
    cluster.site = Site(images={**DEFAULT_IMAGES, **images})
    cluster.annotate(keys.REFRESH_ANNOTATION, "1")
    cluster.reconcile()


@pytest.mark.parametrize("images", [{"mocker": "crash"}, {"mocker": "babble"}, {"router": "crash"}], ids=str)
def test_a_failed_rollout_never_gives_the_serving_routers_its_image(images):
    cluster = serving()
    stable = cluster.requested
    refresh(cluster, **{"router": "new"} | images)
    cluster.until(lambda: cluster.status.rollout.failure).run(60)
    assert (cluster.status.current_revision, container(cluster)["image"]) == (stable, DEFAULT_IMAGES["router"])


@pytest.mark.parametrize("asleep", [False, True])
def test_a_new_router_image_runs_the_canary_and_serves_after_the_promotion(asleep):
    cluster = VirtualCluster(decode={"autoscaling": {"minReplicas": 0, "maxReplicas": 2}}).ready()
    if asleep:
        cluster.idle = True
        cluster.until(lambda: cluster.status.sleep == "Asleep")
    refresh(cluster, router="new")
    cluster.until(lambda: cluster.pods(keys.CANARY))
    assert container(cluster, keys.CANARY)["image"] == "new"
    cluster.until(lambda: cluster.status.current_revision == cluster.requested)
    assert container(cluster)["image"] == "new"


def test_a_first_install_that_never_served_takes_a_new_router_image_at_once():
    cluster = VirtualCluster()
    cluster.site = Site(images={**DEFAULT_IMAGES, "router": "crash"})
    cluster.stalled()
    cluster.run(120)
    refresh(cluster, router="new")
    assert container(cluster)["image"] == "new"


def test_the_specs_own_router_image_waits_for_no_rollout():
    cluster = serving()
    cluster.edit(engine={"image": "hang"}, router={"image": "mine"})
    cluster.reconcile()
    assert container(cluster)["image"] == "mine"
    cluster.reconcile()
    assert container(cluster, keys.CANARY)["image"] == "mine"


@pytest.mark.parametrize(
    ("addresses", "host", "bound"),
    [
        ("10.0.0.7", "10.0.0.7", "0.0.0.0"),
        ("fd00::7", "fd00::7", "::"),
        ("10.0.0.7,fd00::7", "10.0.0.7", "::"),
        ("10.0.0.7", "127.0.0.1", "127.0.0.1"),
    ],
    ids=["IPv4", "IPv6", "dual stack", "the user's own"],
)
def test_a_router_listens_on_the_wildcard_of_its_pods_address_family(addresses, host, bound):
    _, flag, launcher, *_, module = container(serving())["command"]
    program = ["-c", "import os; print(os.environ['DYN_HTTP_HOST'])"]
    said = subprocess.check_output(
        [sys.executable, flag, launcher, *program], env={"POD_IPS": addresses, "DYN_HTTP_HOST": host}
    )
    assert (module, said.decode().strip()) == ("dynamo.frontend", bound)
