"""What the routers run, and what changing that leaves alone."""

import pytest
import yaml
from click.testing import CliRunner

from tandem.api import keys
from tandem.cli import plan, render
from tests.unit.decide.rolling import serving, uids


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
