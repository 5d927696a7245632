"""What live clients see of a canary and of a leaving router, through real routers. The decisions are in tests/unit."""

import signal

from tandem.api import keys
from tandem.sandbox.chat import chat
from tandem.sandbox.namespace import is_ready
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import MODEL, edit, load, serve, status, uids


def of_update(ns, role):
    revision = status(ns)["updateRevision"]
    return [pod for pod in ns.pods("chat", role) if pod["metadata"]["labels"][keys.REVISION_LABEL] == revision]


def failure(ns):
    return ns.wait_for("chat", "Stalled", reason="CanaryFailed")["status"]["rollout"]["failure"]["message"]


def test_bad_canaries_get_no_live_request_and_neither_a_good_one_nor_a_router_restart_loses_any(ns):
    url = serve(ns, rollout={"autoRollback": False})
    (router,) = ns.pods("chat", keys.ROUTER)
    good = chat(url, MODEL).decode_worker
    # Requests this short and close together would meet a route that is still being built, or a closing connection.
    with load(url, clients=4, tokens=2, prompt=lambda number: "word " * 40, keep_alive=True) as replies:
        edit(ns, model={"maxContextLength": 16})
        assert "A probe request failed" in failure(ns)

        edit(ns, model={"maxContextLength": None}, decode={"extraArgs": ["--decode-speedup-ratio", "0.02"]})
        wait_until(lambda: not status(ns)["rollout"].get("failure"), "the next rollout")
        (victim,) = wait_until(lambda: [*filter(is_ready, of_update(ns, keys.DECODE))], "the new decode worker")
        wait_until(lambda: "request received" in ns.logs(victim), "the probe to reach it")
        ns.signal(victim, signal.SIGKILL)
        assert f"{victim['metadata']['name']} crashed under the probe" in failure(ns)
        assert {reply.decode_worker for reply in replies} == {good}

        edit(ns, decode={"extraArgs": ["--max-num-seqs", "100"]})
        wait_until(lambda: replies[-1].decode_worker != good, "the good canary to get a request")
        assert "placeholder" not in status(ns).get("rollout", {}).get("canaryWarning", "")
        assert "still activating" not in ns.logs(router)

        ns.kubectl("rollout", "restart", "deploy/chat-router")
        wait_until(lambda: not uids([router]) & uids(ns.pods("chat", keys.ROUTER)), "the old router to go")
