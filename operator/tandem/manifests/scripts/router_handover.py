"""Runs the router, and before it stops moves its kept-alive clients away. Arguments: port, `-m`, module, flags.

At SIGTERM Dynamo closes each connection as it falls idle, which loses a request that the client is just sending. So
SIGTERM is held back. Meanwhile the next request on each connection is taken here, and put to the same router with
`Connection: close`. The reply then says so too, and the client makes its next connection to another router.

It also turns on TCP keepalives towards the workers, which Dynamo does not: a dead node closes no connection.
"""

import contextlib
import os
import re
import runpy
import select
import signal
import socket
import struct
import sys
import threading
import time
from pathlib import Path

QUIET_SECONDS = 10
"""A connection that has carried nothing for this long is not waited for."""
TICK = 0.01
TICKS_PER_SCAN = 25
MOST_BYTES = 2**21
MOST_PATIENCE = 100
"""Ticks for which a connection's bytes are waited on, or left to the router, before it is given up: HTTP/2, say."""
KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 3, socket.TCP_KEEPCNT: 5}
_HEAD = re.compile(rb"[A-Z]+ \S+ HTTP/1\.1\r\n(?:[^\r\n]+\r\n)*\r\n")
_LENGTH = re.compile(rb"(?i)\ncontent-length:[ \t]*(\d{1,9})[ \t]*\r")
_UNKNOWN_LENGTH = re.compile(rb"(?i)\n(?:transfer-encoding|expect|upgrade):")
_CONNECTION = re.compile(rb"(?i)(?<=\n)connection:[^\r\n]*\r\n")
_own_ports: set[int] = set()


def closing(data: bytes) -> bytes | None:
    """The request with `Connection: close`, if `data` is exactly one whole request."""
    head = _HEAD.match(data)
    if not head or _UNKNOWN_LENGTH.search(head[0]):
        return None
    length = _LENGTH.search(head[0])
    if len(data) != head.end() + (int(length[1]) if length else 0):
        return None
    return _CONNECTION.sub(b"", head[0])[:-2] + b"Connection: close\r\n\r\n" + data[head.end() :]


def relay(client: socket.socket, request: bytes) -> None:
    with client, socket.socket(client.family) as router:
        with contextlib.suppress(OSError):
            host, port, *_ = client.getsockname()
            router.bind((host, 0))
            _own_ports.add(router.getsockname()[1])
            router.connect((host, port))
            router.sendall(request)
            client.settimeout(3600)
            events = select.poll()
            events.register(router, select.POLLIN)
            events.register(client, select.POLLRDHUP)  # A client that leaves cancels its request.
            while client.fileno() not in dict(events.poll()) and (data := router.recv(2**16)):
                client.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


class Connection:
    """A second handle on a connection of the router's. While it is held, the router is not woken for new bytes."""

    def __init__(self, handle: socket.socket) -> None:
        self.socket, self.seen, self.patience = handle, b"", MOST_PATIENCE
        handle.setblocking(False)
        self.hold(True)

    def hold(self, held: bool) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, MOST_BYTES if held else 1)

    def quiet(self) -> bool:
        info = self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 56)
        since_sent, _, since_received = struct.unpack_from("III", info, 44)
        return bool(min(since_sent, since_received) > 1000 * QUIET_SECONDS)

    def poll(self) -> bytes | None:
        """Takes the next request, once all of it is there. Raises OSError when there is no more to be done here."""
        before, self.seen = self.seen, b""
        try:
            self.seen = self.socket.recv(MOST_BYTES, socket.MSG_PEEK)
        except BlockingIOError:
            if before:
                self.hold(True)
            return None
        self.patience -= 1
        if not self.seen or not self.patience:
            self.hold(False)
            raise ConnectionError
        # Bytes that lie unchanged for a tick are not being read by the router, nor added to by the client.
        if self.seen != before:
            return None
        if request := closing(self.seen):
            self.socket.recv(len(self.seen))
        elif not _HEAD.match(self.seen) or self.patience < MOST_PATIENCE // 2:
            self.hold(False)
        return request


def accepted(port: int, known: set[int]) -> list[Connection]:
    """This process's connections on `port`, but for those whose inode is `known`, to which they are added."""
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.is_socket() and link.stat().st_ino not in known:
                handle = socket.socket(fileno=os.dup(int(link.name)))
                with contextlib.ExitStack() as unwanted:
                    unwanted.enter_context(handle)
                    known.add(os.fstat(handle.fileno()).st_ino)
                    if handle.family in (socket.AF_INET, socket.AF_INET6) and handle.getsockname()[1] == port:
                        host, peer_port, *_ = handle.getpeername()
                        if host != handle.getsockname()[0] or peer_port not in _own_ports:
                            found.append(Connection(handle))
                            unwanted.pop_all()
    return found


def hand_over(port: int) -> None:
    known: set[int] = set()
    held = accepted(port, known)
    relays: list[threading.Thread] = []
    while any(each.is_alive() for each in relays) or not all(each.quiet() for each in held):
        for _ in range(TICKS_PER_SCAN):
            time.sleep(TICK)
            for connection in list(held):
                try:
                    if request := connection.poll():
                        held.remove(connection)
                        relays.append(threading.Thread(target=relay, args=(connection.socket, request), daemon=True))
                        relays[-1].start()
                except OSError:
                    held.remove(connection)
                    connection.socket.close()
        held += accepted(port, known)
    for connection in held:
        connection.hold(False)
        connection.socket.close()


def keep_alive(port: int) -> None:
    """On every listener but the clients', and on what each has accepted. Later connections inherit it."""
    with contextlib.ExitStack() as opened:
        handles = []
        for path in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):
                handle = socket.socket(fileno=int(path.name))
                opened.callback(handle.detach)
                if handle.family in (socket.AF_INET, socket.AF_INET6) and handle.getsockname()[1] != port:
                    listens = handle.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                    handles.append((handle, handle.getsockname()[1], listens))
        own = {local for _, local, listens in handles if listens}
        for handle in (handle for handle, local, _ in handles if local in own):
            with contextlib.suppress(OSError):
                for option, value in KEEPALIVE.items():
                    handle.setsockopt(socket.IPPROTO_TCP, option, value)
                handle.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def watch_listeners(port: int) -> None:
    while True:  # Dynamo listens for replies only once it has a request.
        time.sleep(5)
        with contextlib.suppress(OSError):
            keep_alive(port)


def await_sigterm(port: int) -> None:
    signal.sigwait({signal.SIGTERM})
    try:
        hand_over(port)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    http_port, _, module, *sys.argv[1:] = sys.argv[1:]
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # Every later thread inherits this.
    for target in (await_sigterm, watch_listeners):
        threading.Thread(target=target, args=(int(http_port),), daemon=True).start()
    runpy.run_module(module, run_name="__main__", alter_sys=True)
