"""Stands in for kube-proxy: a Service's cluster IP leads to the port `http` of one of its pods."""

import asyncio
import socket
from collections.abc import Mapping
from functools import partial

from tandem.api.base import Json
from tandem.sandbox import proxy

_PORT_NAME = "http"


class ClusterIps:
    def __init__(self, slices: Mapping[tuple[str, str], Mapping[str, Json]]) -> None:
        self._slices = slices
        self._addresses: dict[tuple[str, str], proxy.Address] = {}
        self.changed = asyncio.Event()

    def observe(self, service: Json, gone: bool) -> None:
        key, ip = (service["metadata"]["namespace"], service["metadata"]["name"]), service["spec"].get("clusterIP")
        self._addresses.pop(key, None)
        for port in service["spec"].get("ports", ()) if not gone and ip not in (None, "", "None") else ():
            if port.get("name") == _PORT_NAME:
                self._addresses[key] = ip, port["port"]
        self.changed.set()

    def _pick(self, key: tuple[str, str]) -> proxy.Address | None:
        return proxy.pick_endpoint(self._slices.get(key, {}).values(), _PORT_NAME)

    async def run(self) -> None:
        """Listens only while there is a pod to lead to, so that a connection is otherwise refused."""
        servers: dict[tuple[tuple[str, str], proxy.Address], asyncio.Server] = {}
        while await self.changed.wait():
            self.changed.clear()
            wanted = {(key, address) for key, address in self._addresses.items() if self._pick(key)}
            for stale in servers.keys() - wanted:
                servers.pop(stale).close()
            for key, address in wanted - servers.keys():
                servers[key, address] = await proxy.serve(socket.create_server(address), partial(self._pick, key))
