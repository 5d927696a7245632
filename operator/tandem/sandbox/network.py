"""The pod network: a bridge, and for each pod a network namespace with an `eth0` on it."""

import contextlib
import itertools
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from pyroute2 import AsyncIPRoute

from tandem.sandbox import kernel
from tandem.sandbox.addresses import HOST_IP, POD_NETWORK, SERVICE_NETWORK
from tandem.sandbox.errors import SandboxError

_LOOPBACK = 1
_LOCAL = 255
_BRIDGE_MAC = "02:00:0a:f4:00:01"
"""Fixed, or it would change as pods come and go."""


def _own_namespace() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    """Brings this thread back to its network namespace. The block must not await."""
    home = _own_namespace()
    try:
        yield
    finally:
        kernel.call("setns", home, kernel.NEW_NET)
        os.close(home)


@dataclass(frozen=True)
class PodNetwork:
    handle: int

    def enter(self) -> None:
        kernel.call("setns", self.handle, kernel.NEW_NET)

    def listen(self, port: int) -> socket.socket:
        with _returning():
            self.enter()
            return socket.create_server(("0.0.0.0", port))

    def close(self) -> None:
        """The kernel removes the namespace and its link once nothing is left in it."""
        os.close(self.handle)


async def _bring_up(routes: AsyncIPRoute, name: str, ip: str) -> int:
    index: int = (await routes.link_lookup(ifname=name))[0]
    await routes.addr("add", index=index, address=ip, prefixlen=POD_NETWORK.prefixlen)
    for each in (_LOOPBACK, index):
        await routes.link("set", index=each, state="up")
    return index


class Network:
    def __init__(self) -> None:
        self._serials = itertools.count()
        self._bridge = 0

    async def start(self) -> None:
        try:
            async with AsyncIPRoute() as routes:
                await routes.link("add", ifname="pods", kind="bridge", address=_BRIDGE_MAC)
                self._bridge = await _bring_up(routes, "pods", HOST_IP)
                # Makes every cluster IP an address that can be listened on here.
                await routes.route("add", dst=SERVICE_NETWORK, type="local", scope="host", table=_LOCAL, oif=_LOOPBACK)
            (await self.attach(str(POD_NETWORK[-2]))).close()  # To fail here, where the user is told.
        except Exception as error:  # pyroute2's errors share no base class.
            raise SandboxError(
                f"The kernel cannot make the pods' network ({error}). Load its drivers: `sudo modprobe -a bridge veth`."
            ) from error

    async def attach(self, ip: str) -> PodNetwork:
        with _returning():
            kernel.call("unshare", kernel.NEW_NET)
            network = PodNetwork(_own_namespace())
            netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, socket.NETLINK_ROUTE)
        peer = {"ifname": "eth0", "net_ns_fd": network.handle}
        async with AsyncIPRoute() as routes:
            name = f"pod{next(self._serials)}"
            await routes.link("add", ifname=name, kind="veth", peer=peer, master=self._bridge, state="up")
        with netlink:
            async with AsyncIPRoute(use_socket=netlink) as routes:
                await _bring_up(routes, "eth0", ip)
                await routes.route("add", dst=SERVICE_NETWORK, gateway=HOST_IP)
        return network
