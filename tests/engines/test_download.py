"""The download container, with the real huggingface_hub, against a hub on loopback."""

import socket
import ssl
import subprocess

import pytest

from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.revision.freeze import Lookups, freeze
from tandem.sandbox.pki import write_pki
from tests.engines.environments import interpreter
from tests.engines.hub import FILES, NEWER, PINNED, serving


@pytest.fixture
def server():
    with serving(socket.create_server(("127.0.0.1", 0))) as server:
        yield server


@pytest.fixture
def download(server, tmp_path):
    """Starts what the Job's pod would run. Returns the process and the folder that the workers load."""
    (tmp_path / "message").touch()

    def start(commit=PINNED, token="secret", engine="vllm", cache=True, **site):
        model = {"name": "org/model", "cache": {"claimName": "models"} if cache else None}
        spec = {"model": model, "engine": {"name": engine}, "decode": {"parallelism": {"tensor": 1}}}
        deployment = InferenceDeployment.model_validate({"metadata": {"name": "m"}, "spec": spec})
        revision = freeze(deployment, Lookups(model_commit=commit), Site(**{"hub_endpoint": server.url, **site}), None)
        worker = revision.templates["decode"]["spec"]
        [container] = revision.download["spec"]["containers"] if cache else worker["initContainers"]

        def moved(text):
            return text.replace("/models/hub", str(tmp_path)).replace("/dev/termination-log", f"{tmp_path}/message")

        env = {item["name"]: moved(item["value"]) for item in container["env"]}
        env |= {"HF_TOKEN": token, "HOME": str(tmp_path), "TMPDIR": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
        argv = [interpreter("vllm"), *container["command"][1:], *map(moved, container["args"])]
        return subprocess.Popen(argv, env=env), tmp_path / moved(worker["containers"][0]["args"][1])

    return start


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if not path.name.startswith(".")}


def test_two_downloads_at_once_and_a_third_later_fetch_the_pinned_commit_once(download, server):
    (first, folder), (second, _) = download(), download()
    assert (first.wait(), second.wait()) == (0, 0)
    server.broken = set(FILES)
    assert download()[0].wait() == 0
    assert contents(folder) == {name: f"{name}@{PINNED}" for name in FILES[:3]}
    assert sorted(server.sent) == sorted(FILES[:3])


def test_a_download_that_broke_off_is_retried_and_keeps_what_it_had(download, server, tmp_path):
    server.broken = {"model.safetensors"}
    assert download()[0].wait() == 1
    assert f"Cannot download org/model at {PINNED}" in (tmp_path / "message").read_text()
    server.broken = set()
    process, folder = download()
    assert process.wait() == 0
    assert set(contents(folder)) == set(FILES[:3])
    assert server.sent.count("config.json") == 1


@pytest.mark.parametrize(
    ("fault", "said"), [({"token": "wrong"}, "model.tokenSecretRef"), ({"commit": "c" * 40}, "Check the revision")]
)
def test_a_hopeless_download_says_why_and_asks_for_no_retry(download, tmp_path, fault, said):
    assert download(**fault)[0].wait() == 2
    assert said in (tmp_path / "message").read_text()


def test_without_a_commit_all_files_still_come_from_one(download):
    process, folder = download(commit=None, cache=False)
    assert process.wait() == 0
    assert contents(folder) == {name: f"{name}@{NEWER}" for name in FILES[:3]}


def test_a_mocker_gets_only_its_tokenizer_through_the_sites_proxy(download, server):
    # Nothing listens on this port, so only the proxy can have answered.
    process, folder = download(engine="mocker", cache=False, hub_endpoint="http://127.0.0.1:1", hub_proxy=server.url)
    assert process.wait() == 0
    assert set(contents(folder)) == {"config.json", "tokenizer.json"}


def test_a_private_hub_is_trusted_only_with_the_sites_certificate(download, server, tmp_path):
    pki = tmp_path / "pki"
    pki.mkdir()
    write_pki(pki, ["127.0.0.1"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki / "server.crt", pki / "server.key")
    plain = server.get_request
    server.get_request = lambda: (context.wrap_socket((accepted := plain())[0], server_side=True), accepted[1])
    url = server.url.replace("http", "https")
    assert download(hub_endpoint=url)[0].wait() == 1
    assert "certificate" in (tmp_path / "message").read_text().lower()
    assert download(hub_endpoint=url, hub_ca=(pki / "ca.crt").read_text())[0].wait() == 0
