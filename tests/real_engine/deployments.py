"""Deployments of a real model, and what their workers report."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tandem.api import keys
from tandem.sandbox.chat import chat
from tandem.sandbox.models import SMALL_MODEL as MODEL
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import manifest

PATIENCE = 400
"""Seconds for anything that includes a worker's start."""
BATCH = 4
"""The most requests that a decode worker runs at once."""
PROMPTS = (
    "What is the capital of France?",
    "Count from one to ten in words.",
    "Repeat this three times: the quick brown fox jumps over the lazy dog.",
    "A ferry leaves the harbour at nine and returns at five. " * 20 + "When does the ferry leave?",
)
_HTTP = httpx.Client(trust_env=False, timeout=30, headers={"Connection": "close"})


def deploy(ns, **spec):
    ns.apply(manifest(**{"model": {"name": MODEL}, "engine": {"name": "vllm"}} | spec))


def ready(ns):
    ns.wait_for("chat", timeout=PATIENCE)
    return ns.service_url("chat")


def greedy(url, prompt, tokens=24, **options):
    return chat(url, MODEL, prompt, tokens, **{"temperature": 0, "ignore_eos": False, "timeout": PATIENCE} | options)


def answers(url):
    replies = [greedy(url, prompt) for prompt in PROMPTS]
    assert all(reply.ok for reply in replies), replies
    return [reply.text for reply in replies]


def metric(ns, pod, name, port=keys.SYSTEM_PORT, **labels):
    lines = _HTTP.get(f"{ns.pod_url(pod, port)}/metrics").text.splitlines(keepends=True)
    text = "".join(line for line in lines if line.startswith(name))
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples if each.name == name]
    assert samples, f"no {name}"
    return sum(each.value for each in samples if labels.items() <= each.labels.items())


def name_of(pod):
    return pod["metadata"]["name"]


def settle(ns, **counts):
    """Waits until each role has just that many pods, and the router knows them all."""

    def settled():
        for role, count in counts.items():
            assert len(ns.pods("chat", role)) == len(ns.pods("chat", role, ready=True)) == count, role
        url = f"{ns.service_url('chat')}/v1/models/{MODEL}/ready"
        (revision,) = _HTTP.get(url).json()["namespaces"].values()
        return {role: revision["worker_types"].get(role, {}).get("workers") for role in counts} == counts

    wait_until(settled, f"the pools to be {counts}", PATIENCE)


class Cancelled(Exception):
    pass


@dataclass
class Stream:
    pieces: list = field(default_factory=list)
    reply: object = None
    """A future."""


@contextmanager
def streams(url, count, tokens):
    """Long replies that are all under way when the block begins. Those still running at its end are cancelled."""
    ended = threading.Event()

    def run(stream, number):
        def take(text):
            stream.pieces.append(text)
            if ended.is_set():
                raise Cancelled

        return greedy(url, f"Tell story number {number}, at length.", tokens, ignore_eos=True, on_text=take)

    with ThreadPoolExecutor(count) as pool:
        running = [Stream() for _ in range(count)]
        try:
            for number, stream in enumerate(running):
                stream.reply = pool.submit(run, stream, number)
                wait_until(lambda stream=stream: stream.pieces, "a stream to begin", PATIENCE)
            yield running
        finally:
            ended.set()


def assert_whole(running, tokens):
    replies = [stream.reply.result(PATIENCE) for stream in running]
    assert [(reply.ok, reply.tokens) for reply in replies] == [(True, tokens)] * len(running), replies
