"""Freezing an engine's core, and the loads that must not look like that."""

import os
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tandem.manifests.scripts.supervise import processes
from tests.integration.stress import fresh
from tests.real_engine.deployments import MODEL, PATIENCE, greedy

HANG_SECONDS = 10
"""A quarter of the default, so that all the load of the tests also tries the watchdog."""
WATCHFUL = {"name": "TANDEM_HANG_SECONDS", "value": str(HANG_SECONDS)}


def core_of(pod):
    """The host's number for the process that holds the model: the largest in that pod of the sandbox."""
    mark, sizes = f"POD_UID={pod['metadata']['uid']}".encode(), {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # A process that sets its title overwrites its environment, so children are found by their parents.
            if mark in (folder / "environ").read_bytes().split(b"\0"):
                for pid in processes(int(folder.name)):
                    sizes[pid] = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return max(sizes, key=sizes.get)


def signal_core(pod, number):
    os.kill(core_of(pod), number)


def last_words(ns, pod):
    (container,) = ns.get("pod", pod["metadata"]["name"])["status"]["containerStatuses"]
    return container["lastState"].get("terminated", {}).get("message", "")


def long_prefill(url, words):
    began = time.monotonic()
    reply = greedy(url, fresh(words), 1, ignore_eos=True)
    reply.first_token_seconds = time.monotonic() - began  # The one token may be a special one, which has no text.
    return reply


def too_long(url):
    """The status and the text for a prompt over the model's 8,192 tokens, unstreamed and streamed."""
    body = {"model": MODEL, "messages": [{"role": "user", "content": fresh(9000)}]}
    answers = [
        httpx.post(f"{url}/v1/chat/completions", json=body | more, trust_env=False, timeout=PATIENCE)
        for more in ({}, {"stream": True}, {"stream": True, "max_tokens": 4})
    ]
    return [(answer.status_code, answer.text) for answer in answers]
