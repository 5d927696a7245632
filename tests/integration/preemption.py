"""A spot node is taken away, with a notice shorter than the streams that run on it."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tandem.api import keys
from tandem.sandbox.chat import Reply, chat
from tandem.sandbox.namespace import is_ready
from tandem.sandbox.nodes import StandInNode
from tandem.sandbox.waiting import wait_until
from tests.integration import stress
from tests.integration.serving import MODEL, load, uids, workers

NOTICE = 5
"""Seconds. It outlasts the drain hook's pause, so the hook is waiting for streams when the time runs out."""
STREAMS = 6
TOKENS = 120
_SLOW = ["--speedup-ratio", "0.05"]
_ROLES = (keys.PREFILL, keys.DECODE)
_LEAVING = {"key": "example.com/preempted", "effect": "NoSchedule"}
_PLUG = {
    "name": "plug",
    "image": "python",
    "command": ["python3", "-c", stress.UNPLUG],
    "lifecycle": {"preStop": {"sleep": {"seconds": 40}}},
}


@dataclass
class Preemption:
    replies: list[Reply]
    moved: int
    """Streams that lost their worker. The router counts each as a move, even where it may not make one."""
    moved_in_time: int
    """Those of them that moved before the node stopped."""
    replaced_on: set[str]
    """The nodes of the new workers."""
    spare: str


def _moved(ns):
    return int(stress.router_metric(ns, "dynamo_frontend_model_migration_total"))


def _seated(role, *containers):
    """A node has one seat for each role, so each holds a prefill and a decode worker."""
    main = {"name": "main", "resources": {"limits": {f"a.b/{role}": 1}}}
    return {"replicas": 2, "podTemplate": {"spec": {"containers": [main, *containers]}}}


def preempt(ns, *, silent=False, notice=NOTICE, model=MODEL, tokens=TOKENS, decode_args=_SLOW, **spec):
    """The pods get the notice as their grace period, and are killed when it ends.

    With `silent` they keep their own, as under `kubectl drain`, and the machine stops without closing a connection.
    """
    spot = {"key": "spot", "value": ns.name, "effect": "NoSchedule"}
    doomed, other, spare = (f"{ns.name}-{number}" for number in range(3))

    def add(name):
        seats = {f"a.b/{role}": 1 for role in _ROLES}
        ns.sandbox.add_node(StandInNode(name, labels={"spot": ns.name}, taints=[spot], resources=seats))

    def stream(number):
        return chat(url, model, stress.fresh(20), tokens, on_text=lambda _: begun.add(number), timeout=stress.PATIENCE)

    def both_answer():
        answered.add(chat(url, model, stress.fresh(1), 1).decode_worker)
        return len(answered - {None}) == 2

    def replacements():
        new = [pod for pod in workers(ns) if is_ready(pod) and not uids([pod]) & uids(before)]
        return len(new) == len(victims) and {pod["spec"]["nodeName"] for pod in new}

    add(doomed)
    add(other)
    placed = {"podTemplate": {"spec": {"nodeSelector": {"spot": ns.name}, "tolerations": [spot]}}}
    decode = _seated(keys.DECODE, *[_PLUG] * silent) | {"extraArgs": decode_args}
    url = stress.serve(ns, model={"name": model}, workers=placed, prefill=_seated(keys.PREFILL), decode=decode, **spec)
    before, answered, begun = workers(ns), set(), set()
    victims = _, decoder = [pod for pod in before if pod["spec"]["nodeName"] == doomed]
    wait_until(both_answer, "the router to use both decode workers", stress.PATIENCE)

    with ThreadPoolExecutor(STREAMS) as pool:
        running = [pool.submit(stream, number) for number in range(STREAMS)]
        wait_until(lambda: len(begun) == STREAMS, "the streams to begin", stress.PATIENCE)
        with load(url, tokens=2, model=model, prompt=str):  # New prompts keep both prefill workers in use.
            ns.sandbox.api.patch("node", doomed, {"spec": {"taints": [spot, _LEAVING]}})
            for pod in victims:
                ns.delete("pod", pod["metadata"]["name"], grace=None if silent else notice)
            time.sleep(notice)
            moved_in_time = _moved(ns)
            if silent:
                ns.signal(decoder, signal.SIGUSR1, _PLUG["name"])
                wait_until(lambda: "unplugged" in ns.logs(decoder, _PLUG["name"]), "the link to go down")
            ns.sandbox.remove_node(doomed)
            add(spare)
            replies = [each.result() for each in running]
    replaced_on = wait_until(replacements, "new workers", stress.PATIENCE)
    return Preemption(replies, _moved(ns), moved_in_time, replaced_on, spare)
