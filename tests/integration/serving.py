"""Deployments that really serve, and clients that keep them busy."""

import asyncio
import threading
import time
from contextlib import contextmanager

import aiohttp

from tandem.api import keys
from tandem.sandbox.chat import achat
from tandem.sandbox.waiting import wait_until

MODEL = "org/model"


def manifest(name="chat", **spec):
    base = {"model": {"name": MODEL}, "engine": {"name": "mocker"}, "prefill": {}, "decode": {}}
    spec = {key: value for key, value in (base | {"router": {"replicas": 1}} | spec).items() if value is not None}
    return {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": {"name": name}, "spec": spec}


def serve(ns, name="chat", **spec):
    ns.apply(manifest(name, **spec))
    ns.wait_for(name)
    return ns.service_url(name)


def edit(ns, name="chat", **spec):
    ns.patch("idep", name, {"spec": spec})


def bound_claim(ns, name):
    storage = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    claim = {"claimRef": {"namespace": ns.name, "name": name}, "hostPath": {"path": f"/{name}"}}
    volume = {"metadata": {"name": ns.name}, "spec": storage | claim | {"capacity": {"storage": "1Gi"}}}
    ns.apply({"apiVersion": "v1", "kind": "PersistentVolume", **volume})
    wish = storage | {"volumeName": ns.name, "resources": {"requests": {"storage": "1Gi"}}}
    ns.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": wish})
    wait_until(lambda: ns.get("pvc", name)["status"]["phase"] == "Bound", "the claim to be bound", timeout=30)


def status(ns, name="chat"):
    return ns.get("idep", name)["status"]


def workers(ns, name="chat"):
    return [pod for role in (keys.PREFILL, keys.DECODE) for pod in ns.pods(name, role)]


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def reasons(ns):
    return [event["reason"] for event in ns.list("event") if event["involvedObject"]["kind"] == keys.KIND]


@contextmanager
def load(
    url, clients=2, tokens=40, prompt=lambda number: "Hello", limit=300, model=MODEL, keep_alive=False, headers=None
):
    """Streams back to back for as long as the block runs. Every stream must be whole."""
    replies, done, deadline = [], threading.Event(), time.monotonic() + limit

    async def client():
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=not keep_alive), headers=headers
        ) as session:
            while not done.is_set() and time.monotonic() < deadline:
                replies.append(await achat(url, model, prompt(time.monotonic_ns()), tokens, session=session))
                if not replies[-1].ok:
                    await asyncio.sleep(0.2)

    async def crowd():
        await asyncio.gather(*(client() for _ in range(clients)))

    thread = threading.Thread(target=lambda: asyncio.run(crowd()))
    thread.start()
    try:
        yield replies
    finally:
        done.set()
        thread.join()
    failed = [reply for reply in replies if not reply.ok or reply.tokens != tokens]
    assert replies and not failed, f"{len(failed)} of {len(replies)} streams failed: {failed[:3]}"
