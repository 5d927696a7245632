"""Hangs, a dead node and overload, on Dynamo's routers and mocker. Each scenario returns what it saw.

They mostly wait, so the tests run them side by side. `python -m benchmarks.stress` prints their times.
"""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx

from tandem.api import keys
from tandem.api.site import DEAD_NODE_TAINTS
from tandem.sandbox.chat import Reply, achat, chat
from tandem.sandbox.namespace import is_ready
from tandem.sandbox.nodes import StandInNode
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import MODEL, edit, manifest, status, uids, workers

PATIENCE = 240
TOKENS = 1500
UNPLUG = """
import fcntl, signal, socket, struct
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
signal.sigwait({signal.SIGUSR1})
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"eth0", 0))  # SIOCSIFFLAGS: down
print("unplugged", flush=True)
signal.pause()
"""


@dataclass
class Recovery:
    """Seconds from the fault."""

    out_of_routing: float
    replaced: float
    streams_ended: float
    replies: list[Reply]
    moved: int
    """Streams that ended on another worker than they began on."""


def serve(ns, **spec):
    ns.apply(manifest(**spec))
    ns.wait_for("chat", timeout=PATIENCE)
    return ns.service_url("chat")


def fresh(words):
    return os.urandom(8).hex() + " word" * words


def restarts(ns, pod):
    return ns.get("pod", pod["metadata"]["name"])["status"]["containerStatuses"][0]["restartCount"]


def router_metric(ns, name):
    pages = (
        httpx.get(f"{ns.pod_url(pod, keys.HTTP_PORT)}/metrics", trust_env=False) for pod in ns.pods("chat", "router")
    )
    return sum(float(line.split()[-1]) for page in pages for line in page.text.splitlines() if line.startswith(name))


def recover(ns, url, pod, fault, replaced, streams=0, ask=None):
    """Applies the fault once `streams` replies are under way."""
    ask = ask or (lambda on_text: chat(url, MODEL, fresh(100), TOKENS, on_text=on_text, timeout=PATIENCE))
    name, begun = pod["metadata"]["name"], set()

    def stream(number):
        return ask(lambda _: begun.add(number)), time.monotonic()

    with ThreadPoolExecutor(streams + 1) as pool:
        running = [pool.submit(stream, number) for number in range(streams)]
        wait_until(lambda: len(begun) == streams, "the streams to begin", PATIENCE)
        began = time.monotonic()
        fault()
        wait_until(lambda: not (now := ns.get("pod", name)) or not is_ready(now), f"{name} to leave routing", 60)
        left = time.monotonic() - began
        wait_until(replaced, f"{name} to be replaced", 180 - left)
        back = time.monotonic() - began
        ended = [each.result() for each in running]
    last = max((at - began for _, at in ended), default=0)
    moved = router_metric(ns, "dynamo_frontend_model_migration_total")
    return Recovery(left, back, last, [reply for reply, _ in ended], int(moved))


def frozen_pod(ns, role, streams):
    """SIGSTOP for one of two pods."""
    url = serve(ns, **{role: {"replicas": 2}} | ({"prefill": None} if role == "router" else {}))
    pod = ns.pods("chat", role)[0]

    def replaced():
        return restarts(ns, pod) and len(ns.pods("chat", role, ready=True)) == 2 and chat(url, MODEL, timeout=10).ok

    return recover(ns, url, pod, lambda: ns.signal(pod, signal.SIGSTOP), replaced, streams)


def dead_node(ns):
    """A worker's link goes down, so that no connection of its is ever closed, and its node is marked unreachable.

    The sandbox has no node controller. A real one adds the taint after 50 s of silence.
    """
    nodes = [f"{ns.name}-{number}" for number in range(3)]
    own = {"key": "stress", "value": ns.name, "effect": "NoSchedule"}
    for name in nodes:
        ns.sandbox.add_node(StandInNode(name, 0, labels={"stress": ns.name}, taints=[own], resources={"a.b/seat": 1}))
    try:
        plug = {"name": "plug", "image": "python", "command": ["python3", "-c", UNPLUG]}
        main = {"name": "main", "resources": {"limits": {"a.b/seat": 1}}}
        placed = {"nodeSelector": {"stress": ns.name}, "tolerations": [own], "containers": [main, plug]}
        url = serve(ns, prefill=None, decode={"replicas": 2, "podTemplate": {"spec": placed}})
        pod = ns.pods("chat", "decode")[0]

        def die():
            ns.signal(pod, signal.SIGUSR1, "plug")
            taints = [{"key": DEAD_NODE_TAINTS[0], "effect": effect} for effect in ("NoSchedule", "NoExecute")]
            ns.sandbox.api.patch("node", pod["spec"]["nodeName"], {"spec": {"taints": [own, *taints]}})

        return recover(
            ns, url, pod, die, lambda: len(uids(ns.pods("chat", "decode", ready=True)) - uids([pod])) == 2, 6
        )
    finally:
        for name in nodes:
            ns.sandbox.remove_node(name)


async def timed(url, words, tokens, delay=0.0):
    await asyncio.sleep(delay)
    began = time.monotonic()
    return await achat(url, MODEL, fresh(words), tokens, timeout=PATIENCE), time.monotonic() - began


def send(*requests):
    """Each is a URL, the prompt's words, the reply's tokens and a delay. Gives each reply with its seconds."""

    async def together():
        return await asyncio.gather(*(timed(*request) for request in requests))

    return asyncio.run(together())


SMALL_BATCH = {"extraArgs": ["--max-num-seqs", "2", "--speedup-ratio", "0.25"]}
"""Serves about 0.85 replies of 100 tokens a second."""


def tenfold(url, seconds):
    return send(*((url, 100, 100, number / 8.5) for number in range(round(8.5 * seconds))))


def overload_decode(ns):
    """Ten times what decode carries: on a fixed pool, and then until the autoscaler has grown it."""
    url = serve(ns, decode=SMALL_BATCH, router={"replicas": 1, "queue": {"limit": 4}})
    replies = tenfold(url, 8)
    counted = router_metric(ns, 'dynamo_frontend_requests_total{endpoint="chat_completions",error_type="overload"')
    # A full queue of 4 is below this target, so only the refusals can make the pool grow.
    edit(ns, decode={"autoscaling": {"maxReplicas": 2, "targetQueueDepth": 50}})
    wait_until(lambda: tenfold(url, 10) and status(ns)["pools"]["decode"]["desiredReplicas"] > 1, "growth", PATIENCE)
    return replies, counted


def reorder_then_limit(ns):
    """On two routers: one long prompt in a stream of short ones that overloads the worker. Then a limit is added."""
    slow = {"extraArgs": ["--max-num-seqs", "2", "--speedup-ratio", "0.1"]}
    serve(ns, prefill=None, decode=slow, router={"replicas": 2, "queue": {"order": "ShortestFirst"}})
    urls, before = router_urls(ns), uids(workers(ns))
    overtaking = send(
        *((urls[number % 2], 3000, 1, number / 50) for number in range(8)),
        *((urls[number % 2], 200, 1, 0.4 + number / 50) for number in range(4)),
    )
    starving = send((urls[0], 3000, 1, 0.5), *((urls[number % 2], 200, 1, number / 40) for number in range(100)))

    old = uids(ns.pods("chat", "router"))
    edit(ns, router={"queue": {"order": "Arrival", "limit": 4}})
    wait_until(lambda: len(uids(ns.pods("chat", "router", ready=True)) - old) == 2, "new routers", PATIENCE)
    urls = router_urls(ns, old)
    limited = send(*((urls[number % 2], 100, 40, number / 50) for number in range(30)))
    return overtaking, starving, limited, uids(workers(ns)) == before


def router_urls(ns, without=frozenset()):
    pods = [pod for pod in ns.pods("chat", "router", ready=True) if pod["metadata"]["uid"] not in without]
    urls = [ns.pod_url(pod, keys.HTTP_PORT) for pod in pods]
    for url in urls:
        wait_until(lambda url=url: chat(url, MODEL, max_tokens=1).ok, "the router to route")
    return urls


SCENARIOS = {
    "frozen-decode": lambda ns: frozen_pod(ns, "decode", 6),
    "frozen-router": lambda ns: frozen_pod(ns, "router", 0),
    "dead-node": dead_node,
    "overload": overload_decode,
    "order": reorder_then_limit,
}


def run(sandbox, name, scenario):
    ns = sandbox.namespace(f"stress-{name}")
    try:
        return scenario(ns)
    finally:
        ns.remove()
