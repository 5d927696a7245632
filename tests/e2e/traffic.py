"""Clients in a pod of their own, which send requests through a ClusterIP Service and never retry."""

import json
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from tandem.api import keys
from tandem.sandbox.errors import SandboxError
from tests.e2e.cluster import Namespace, wait
from tests.e2e.model import RESTRICTED_POD, SMALL_CONTAINER
from tests.e2e.paths import ROOT

CLIENT_LABEL = "e2e.tandem.dev/client"


@dataclass(frozen=True)
class Stream:
    shape: str
    """`long`, `short` or `unstreamed`."""
    kept_alive: bool
    ended: float
    longest_pause: float
    asked: int
    tokens: int
    error: str
    revisions: tuple[str | None, ...]
    """Of the prefill and the decode worker, as far as the router named them. None: a worker that was never seen."""

    @property
    def failed(self) -> bool:
        return bool(self.error) and not self.tokens

    @property
    def cut_short(self) -> bool:
        return not self.failed and (bool(self.error) or self.tokens != self.asked)

    @property
    def crossed(self) -> bool:
        """Also when the revisions of a served request are unknown, so that a blind check cannot pass."""
        return not self.error and (len(self.revisions) != 2 or None in self.revisions or len(set(self.revisions)) > 1)

    @property
    def lost(self) -> bool:
        return self.failed or self.cut_short or self.crossed


class Traffic:
    """A context manager: clients stream from its start to its end, and `streams` then holds the results."""

    def __init__(self, namespace: Namespace, url: str, model: str, **settings: object) -> None:
        """`settings` are those of in_pod/clients.py."""
        self.namespace = namespace
        self.pod = f"clients-{uuid.uuid4().hex[:6]}"
        self.streams: list[Stream] = []
        self._settings = {"url": url, "model": model, **settings}
        self._revisions: dict[str, str] = {}
        self._over = threading.Event()
        self._watcher = threading.Thread(target=self._watch_workers, daemon=True)

    def __enter__(self) -> Self:
        source = (ROOT / "tests/e2e/in_pod/clients.py").read_text()
        command = ["python3", "-c", source, json.dumps(self._settings)]
        container = SMALL_CONTAINER | {"image": self.namespace.cluster.operator_image, "command": command}
        metadata = {"name": self.pod, "labels": {CLIENT_LABEL: "true"}}
        spec = {"restartPolicy": "Never", "securityContext": RESTRICTED_POD, "containers": [container]}
        self.namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        self._watcher.start()
        wait(lambda: self._phase() != "Pending", "the clients to start")
        self.wait_for(1)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if not error:
                self._finish()
        finally:
            self._over.set()
            self._watcher.join()
            self.namespace.kubectl("delete", "pod", self.pod, "--wait=false", "--grace-period=1")

    def count(self) -> int:
        return sum(record["count"] for record in self._records())

    def errors(self) -> int:
        return sum(record["count"] for record in self._records() if record["error"])

    def wait_for(self, streams: int, timeout: float = 150) -> None:
        wait(lambda: self.count() >= streams, f"{streams} streams to end", timeout)

    def _finish(self) -> None:
        if "streams" not in self._settings:
            self.namespace.kubectl("exec", self.pod, "--", "sh", "-c", "kill -TERM 1")
        wait(lambda: self._phase() == "Succeeded", "the last streams to end")
        for record in self._records():
            revisions = tuple(self._revisions.get(str(worker)) for worker in record.pop("workers") if worker)
            count = record.pop("count")
            self.streams += [Stream(**record, revisions=revisions)] * count

    def _phase(self) -> str:
        phase = self.namespace.get("pod", self.pod)["status"]["phase"]
        if phase == "Failed":
            raise SandboxError(f"The clients failed:\n{self.namespace.kubectl('logs', self.pod)}")
        return phase

    def _records(self) -> list[dict]:
        lines = self.namespace.kubectl("logs", self.pod).splitlines()
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]

    def _watch_workers(self) -> None:
        """Dynamo's records tell which pod has which worker id, and they go with the pod."""
        while True:
            with suppress(SandboxError):  # The API server may be down on purpose.
                found = self.namespace.list("dynamoworkermetadatas,pods")
                labels = {
                    each["metadata"]["name"]: each["metadata"].get("labels", {}) for each in found if "status" in each
                }
                for record in (each for each in found if "status" not in each):
                    if revision := labels.get(record["metadata"]["name"], {}).get(keys.REVISION_LABEL):
                        for endpoint in (record["spec"]["data"].get("endpoints") or {}).values():
                            self._revisions[str(endpoint["instance_id"])] = revision
            if self._over.wait(3):
                return


def ask(namespace: Namespace, url: str, model: str) -> Stream:
    """One short stream."""
    with Traffic(namespace, url, model, clients=1, streams=1, tokens=4) as traffic:
        pass
    return traffic.streams[0]
