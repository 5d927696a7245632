"""Rolls a change out on real workers under live traffic, and sees what the fidelity gate makes of it."""

import json
from dataclasses import dataclass

from tandem.api import keys
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import load, status, workers
from tests.real_engine.deployments import MODEL, PATIENCE


def rope(theta=100_000, **parameters):
    """The model's own base is 100,000."""
    overrides = {"rope_parameters": {"rope_type": "default", "rope_theta": theta, **parameters}}
    return {"engine": {"extraArgs": ["--hf-overrides", json.dumps(overrides)]}}


@dataclass
class Outcome:
    fidelity: dict
    promoted: bool
    live: int
    """Live requests during the rollout."""
    served_by_new: int


def roll_out(ns, patch):
    """One client asks throughout. Returns once only one revision has pods."""
    url, before = ns.service_url("chat"), status(ns)
    with load(url, clients=1, tokens=4, model=MODEL, limit=3 * PATIENCE) as replies:
        wait_until(lambda: replies, "a live reply", PATIENCE)
        ns.patch("idep", "chat", patch)

        def ended():
            now = status(ns)
            assert now["updateRevision"] not in (before["updateRevision"], before["currentRevision"])
            assert now["currentRevision"] == now["updateRevision"] or now.get("rollout", {}).get("failure")
            assert {pod["metadata"]["labels"][keys.REVISION_LABEL] for pod in workers(ns)} == {now["currentRevision"]}
            return now

        after = wait_until(ended, "the rollout to end", 3 * PATIENCE)
    assert after.get("fidelity", {}).get("revision") == after["updateRevision"], after
    return Outcome(
        after["fidelity"],
        promoted=after["currentRevision"] == after["updateRevision"],
        live=len(replies),
        served_by_new=sum(reply.decode_worker != replies[0].decode_worker for reply in replies),
    )
