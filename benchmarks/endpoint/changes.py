"""Requests through an endpoint that the operator runs, while its keys, certificate, weights, limits and pods change."""

import asyncio
import threading
import time
from collections import Counter
from pathlib import Path

from benchmarks.endpoint.traffic import Stream, back_to_back
from tandem.api import keys
from tandem.api.base import Json
from tandem.sandbox import pki
from tandem.sandbox.namespace import Namespace
from tandem.sandbox.waiting import wait_until
from tests.integration import endpoints

REQUESTS, CHANGES, CLIENTS = 10_000, 20, 40
KINDS = ("key", "pods", "certificate", "weight", "limit")
_LONGEST_SECONDS = 400


class Changing:
    def __init__(self, ns: Namespace, folder: Path) -> None:
        self._ns, self._folder = ns, folder
        self._spec: Json = {"tls": {"secretName": "tls"}, "replicas": 2}
        for kind in ("key", "certificate", "limit", "weight"):
            self._change(kind, 0)

    def _change(self, kind: str, number: int) -> None:
        if kind == "key":
            self._ns.apply(endpoints.secret(load=f"steady\nkey-{number}"))
        elif kind == "certificate":
            pki.write_pki(folder := self._folder / str(number), ["127.0.0.1"])
            files = {f"tls.{end}": (folder / f"server.{end}").read_text() for end in ("crt", "key")}
            self._ns.apply(endpoints.secret("tls", **files))
        elif kind == "pods":
            self._spec["podTemplate"] = {"metadata": {"annotations": {"change": str(number)}}}
        elif kind == "limit":
            self._spec["tenants"] = [endpoints.tenant("load", maxConcurrent=1000 + 2 * number)]
        else:
            share = (0, 100, 10, 90)[number % 4]
            self._spec["deployments"] = [{"name": "a", "weight": share}, {"name": "b", "weight": 100 - share}]
        if "deployments" in self._spec:
            # A new generation has the operator look at the Secrets now, and not within 15 s.
            self._ns.apply(endpoints.manifest(**self._spec, service={"annotations": {"n": str(number)}}))

    def run(self) -> str:
        ns, streams, done = self._ns, list[Stream](), threading.Event()
        ns.wait_for("api", kind=keys.ENDPOINT_KIND)
        url, began = ns.service_url("api").replace("http:", "https:"), time.monotonic()

        def more() -> bool:
            return time.monotonic() < began + _LONGEST_SECONDS and not (done.is_set() and len(streams) >= REQUESTS)

        load = back_to_back(url, "steady", "fast", 8, clients=CLIENTS, ramp=1, pause=0.28, more=more, into=streams)
        thread = threading.Thread(target=asyncio.run, args=(load,))
        thread.start()
        try:
            for number in range(CHANGES):
                self._change(KINDS[number % len(KINDS)], number + 1)
                ns.wait_for("api", kind=keys.ENDPOINT_KIND)
            wait_until(lambda: len(endpoints.proxies(ns)) == 2, "the old proxies to leave")
        finally:
            done.set()
            thread.join()
        lost = Counter(each.outcome for each in streams if each.outcome != "whole")
        took = time.monotonic() - began
        causes = f": {dict(lost)}" if lost else ""
        return f"{lost.total()} of {len(streams):,} requests lost through {CHANGES} changes in {took:.0f} s{causes}"
