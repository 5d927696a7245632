"""The routers' hand-over, as a pod runs it, around a server that stops as Dynamo's does."""

import asyncio
import http.client
import signal
import socket
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from tandem.manifests import scripts
from tandem.manifests.scripts.router_handover import closing
from tandem.sandbox.waiting import wait_until

SERVER = """
import asyncio, os, signal, sys
from aiohttp import web

async def echo(request):
    body = await request.read()
    reply = web.StreamResponse()
    await reply.prepare(request)
    await asyncio.sleep(0.02)
    await reply.write(b"%d" % len(body))
    return reply

async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, os._exit, 7)
    runner = web.ServerRunner(web.Server(echo))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(sys.argv[1])).start()
    print("up", flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture
def router(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "server.py").write_text(SERVER)
    argv = [sys.executable, *scripts.command("router_handover", port, "-m", "server", port)[1:]]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"up\n"
            process.port = port
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("size", [10, 300_000])
async def test_every_busy_connection_is_told_to_close_before_the_router_gets_sigterm(router, size):
    started = asyncio.Barrier(9)

    async def client():
        async with aiohttp.ClientSession() as session:
            for number in range(2000):
                async with session.post(f"http://127.0.0.1:{router.port}/", data=b"x" * size) as reply:
                    assert await reply.read() == b"%d" % size
                if reply.headers.get("Connection") == "close":
                    return number
                if number == 2:
                    await started.wait()
        raise AssertionError("the connection was never told to close")

    clients = asyncio.gather(*(client() for _ in range(8)))
    await started.wait()
    router.send_signal(signal.SIGTERM)
    assert all(number > 2 for number in await clients)
    assert await asyncio.to_thread(router.wait, 30) == 7


def test_a_request_of_unknown_length_is_left_to_the_router_and_the_next_one_closes(router):
    def descriptors():
        return len(list(Path(f"/proc/{router.pid}/fd").iterdir()))

    def ask(body):
        connection.request("POST", "/", body)
        reply = connection.getresponse()
        return reply.read(), reply.getheader("Connection")

    connection = http.client.HTTPConnection("127.0.0.1", router.port, timeout=30)
    assert ask(b"a") == (b"1", None)
    before = descriptors()
    router.send_signal(signal.SIGTERM)
    wait_until(lambda: descriptors() > before, "the connection to be held")
    assert ask(iter([b"ab", b"cd"])) == (b"4", None)
    assert (b"3", "close") in (ask(b"abc") for _ in range(20))
    assert router.wait(30) == 7


def test_a_router_without_connections_just_stops(router):
    router.send_signal(signal.SIGTERM)
    assert router.wait(30) == 7


def test_only_one_whole_request_is_taken():
    head = b"POST /v1 HTTP/1.1\r\nHost: a\r\nconnection: keep-alive\r\nContent-Length: 2\r\n\r\n"
    assert closing(head + b"{}") == b"POST /v1 HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}"
    assert closing(b"GET / HTTP/1.1\r\n\r\n") == b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"
    expecting = head.replace(b"Host", b"Expect")
    for data in (head[:-1], head + b"{", head + b"{}" + head, expecting + b"{}", b"PRI * HTTP/2.0\r\n\r\n", b'"}'):
        assert closing(data) is None
