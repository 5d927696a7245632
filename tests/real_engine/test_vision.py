"""A tiny Qwen2.5-VL with random weights: its text is nonsense, but it follows from the image alone."""

import base64
import hashlib
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tandem.dataplane.picture import data_url
from tandem.sandbox import models, tools
from tandem.sandbox.addresses import HOST_IP
from tandem.sandbox.chat import chat
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.waiting import wait_until
from tandem.toolchain.cache import cached, entry
from tests.integration.serving import edit, load, status
from tests.real_engine.deployments import PATIENCE, deploy, metric, ready

pytestmark = pytest.mark.timeout(3 * PATIENCE)
MODEL = "test/tiny-vision"
WRITER = Path(__file__).with_name("tiny_vision_model.py")
PICTURES = data_url(b"\xff\0\0", b"\xff\xff\0"), data_url(b"\0\0\xff", b"\0\x80\0")
IMAGE_PORT = 18999
REQUESTS = "dynamo_component_requests_total"


class BuiltModel(models.HubModel):
    def fetch(self, progress=None):
        return self.configs


def tiny_model():
    engine, commit = tools.cpu_engine("vllm"), hashlib.sha1(WRITER.read_bytes()).hexdigest()

    def build(folder):
        subprocess.run([engine["python"], WRITER, models.tokenizer(), folder], env=engine["env"], check=True)

    folder = cached(entry("model", MODEL, commit), build)
    return BuiltModel(MODEL, "main", commit, tuple(file.name for file in folder.glob("[!.]*")), folder)


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("vision"), engines=["vllm"], models=[tiny_model()]) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def image_server(sandbox):
    """Inside the sandbox, at a private address. It logs every connection that says anything."""
    (folder := sandbox.state / "pictures").mkdir()
    (folder / "0.png").write_bytes(base64.b64decode(PICTURES[0].partition(",")[2]))
    server = sandbox.spawn("pictures", [sys.executable, "-m", "http.server", "-b", HOST_IP, "-d", folder, IMAGE_PORT])
    server.wait_for(lambda: sandbox.channel.call("accepts", ip=HOST_IP, port=IMAGE_PORT))
    return server


@pytest.fixture(scope="module")
def ns(sandbox):
    ns = sandbox.namespace("vision")
    deploy(ns, model={"name": MODEL}, encode={})
    ready(ns)
    return ns


def asking_about(*images):
    parts = [{"type": "image_url", "image_url": {"url": image}} for image in images]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "What is this?"}]}]


def look(ns, *images):
    return chat(ns.service_url("chat"), MODEL, asking_about(*images), 4, temperature=0, timeout=PATIENCE)


def answers(ns):
    replies = [look(ns, *images) for images in (PICTURES[:1], PICTURES[1:], PICTURES)]
    assert all(reply.ok for reply in replies), replies
    return [reply.text for reply in replies]


@pytest.fixture(scope="module")
def expected(ns):
    return answers(ns)


def stream_of_images(ns):
    def question(_):
        time.sleep(0.15)  # Leaves the cores to the workers that start.
        return asking_about(PICTURES[0])

    return load(ns.service_url("chat"), clients=1, tokens=4, prompt=question, limit=PATIENCE, model=MODEL)


def test_images_pass_through_the_encoder_and_decide_the_answer(ns, expected):
    assert len(set(expected)) == len(expected)
    assert status(ns)["pools"]["encode"]["readyReplicas"] == 1
    (encoder,) = ns.pods("chat", "encode")
    assert metric(ns, encoder, REQUESTS, dynamo_endpoint="generate") == len(expected)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_url_inside_the_cluster_is_refused_and_never_asked(ns, image_server, scheme):
    before = image_server.logs()
    reply = look(ns, f"{scheme}://{HOST_IP}:{IMAGE_PORT}/0.png")
    assert reply.status == 400, reply
    assert image_server.logs() == before


@pytest.mark.slow
def test_the_encode_pool_leaves_under_load_with_no_answer_changed_and_urls_are_let_in(ns, expected, image_server):
    before = status(ns)["currentRevision"]
    with stream_of_images(ns):
        edit(ns, encode=None, model={"allowInternalMediaURLs": True})
        wait_until(lambda: status(ns)["currentRevision"] != before, "the new revision to be promoted", PATIENCE)
        ready(ns)
    assert set(status(ns)["pools"]) == {"prefill", "decode"}
    assert not [warning for warning in status(ns).get("warnings", ()) if "image" in warning or "placeh" in warning]
    assert answers(ns) == expected

    reply = look(ns, f"http://{HOST_IP}:{IMAGE_PORT}/0.png")
    assert reply.text == expected[0], reply
    assert "GET /0.png" in image_server.logs()
