"""What `router.extraArgs` may hold."""

import json

import pytest
from click.testing import CliRunner

from tandem.api import keys
from tandem.api.problems import Refusal
from tandem.api.site import DEFAULT_IMAGES, Site
from tandem.cli.main import cli
from tandem.manifests import router
from tests.unit.plan.rolling import serving
from tests.unit.workers.building import deployment, on_main


def build(*arguments, site_image=DEFAULT_IMAGES["router"], **fields):
    """The routers' warnings."""
    made = deployment(router={"extraArgs": list(arguments), **fields})
    router.build_deployment(made.metadata, made.spec, Site(), site_image, 1)
    return router.warnings(made.spec.router)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--api-key", "secret"], "has no --api-key; remove it"),
        (["--api-key=secret"], "has no --api-key; remove it"),
        (["--api-key secret"], "has no --api-key; remove it"),
        (["--router_temperature", "1"], "did you mean --router-temperature?"),
        (["--router-temperature 1"], "its own item"),
        (["--router-track"], "could mean --router-track-active-blocks or"),
        (["--router-kv-events", "false"], "or --no-router-kv-events alone"),
        (["--router-kv-events=false"], "takes no value"),
        (["--router-temperature"], "needs a value"),
        (["\u2014router-temperature", "secret"], "two hyphens"),
        (["--http-p", "1"], "Tandem sets --http-port"),
    ],
)
def test_a_flag_that_would_stop_the_router_is_refused_without_its_value(arguments, said):
    with pytest.raises(Refusal, match=r"^spec\.router\.extraArgs\[1\]") as raised:
        build("--router-ttl-secs=1", *arguments)
    assert said in str(raised.value) and "secret" not in str(raised.value)


@pytest.mark.parametrize("flag", ["--tls-cert-path", "--tls-key-path", "--tls-client-ca-cert-path"])
def test_tls_is_refused_as_unsupported_with_any_image(flag):
    with pytest.raises(Refusal, match=f"{flag} is not supported.*end TLS at a Gateway"):
        build(flag, "/c", image="mine")


@pytest.mark.parametrize(
    "own",
    [
        {"image": "mine"},
        {"site_image": "the-administrators"},
        on_main(image="mine"),
        on_main(command=["mine"]),
        on_main(env=[{"name": "DYN_CHAT_PROCESSOR", "value": "vllm"}]),
        on_main(envFrom=[{"configMapRef": {"name": "mine"}}]),
    ],
)
def test_an_unknown_flag_is_only_a_warning_where_another_parser_may_read_it(own):
    [warning] = build("--api-key", "secret", **own)
    assert warning.startswith("spec.router.extraArgs[0]") and "has no --api-key" in warning


def test_known_flags_and_their_values_pass_in_silence():
    assert build("--router-temp", "-1", "--no-router-kv-events", "--model-name", "-a b", "--tokenizer=default") == []


@pytest.mark.parametrize("image", ["", "mine"])
def test_plan_render_and_status_name_an_unknown_flag(image):
    cluster = serving()
    cluster.edit(router={"image": image, "extraArgs": ["--api-key", "secret"]})
    assert "has no --api-key" in (" ".join(cluster.ready().status.warnings) if image else cluster.stalled().message)
    text = json.dumps({"apiVersion": keys.API_VERSION, "kind": keys.KIND, **cluster.body})
    for command in ("plan", "render"):
        result = CliRunner().invoke(cli, [command, "-f", "-"], input=text)
        assert result.exit_code == (0 if image else 1) and "has no --api-key" in " ".join(result.output.split())
