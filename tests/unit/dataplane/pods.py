"""Stand-ins for pods: real HTTP servers, each on a loopback address of its own and the pod's real port."""

import asyncio
import secrets
from pathlib import Path

from aiohttp import web

from tandem.dataplane.collector import Worker


def address():
    return "127." + ".".join(str(1 + secrets.randbelow(254)) for _ in range(3))


def captured(name):
    """Trimmed from Dynamo 1.6.1's router and mocker, with default router flags."""
    return (Path(__file__).parent / "data" / f"{name}.txt").read_text()


async def until(check):
    async with asyncio.timeout(30):
        while not await check():
            await asyncio.sleep(0.01)


async def hang(request):
    await asyncio.Event().wait()


async def drop(request):
    request.transport.abort()
    return web.Response()


def in_turn(*handlers):
    remaining = list(handlers)

    async def reply(request):
        return await remaining.pop(0)(request)

    return reply


class Pod:
    """Answers with `reply`: text, bytes, or a handler."""

    def __init__(self, reply):
        self.ip = address()
        self.reply = reply
        self.requests = []

    async def handle(self, request):
        self.requests.append(request)
        if callable(self.reply):
            return await self.reply(request)
        return web.Response(body=self.reply.encode() if isinstance(self.reply, str) else self.reply)

    def worker(self, role="decode", engine="vllm", **fields):
        plain = {"pod": self.ip, "ip": self.ip, "node": "node", "replica": "", "ready": True, "serves": True}
        return Worker(role=role, engine=engine, **plain | fields)


class Pods:
    def __init__(self):
        self._runners = []

    async def start(self, port, reply):
        pod = Pod(reply)
        runner = web.ServerRunner(web.Server(pod.handle, handler_cancellation=True), shutdown_timeout=0.01)
        await runner.setup()
        self._runners.append(runner)
        await web.TCPSite(runner, pod.ip, port).start()
        return pod

    async def aclose(self):
        await asyncio.gather(*(runner.cleanup() for runner in self._runners))


def transfers(count=0, failed=0, requests=None, received=None, computed=0, cached=0):
    """A vLLM decode worker's counters. By default each request has received 1,000 tokens."""
    source = "vllm:prompt_tokens_by_source_total"
    return (
        f'vllm:nixl_bytes_transferred_count{{engine="0"}} {count}\n'
        f'vllm:nixl_num_failed_transfers_total{{engine="0"}} {failed}\n'
        f'vllm:nixl_num_kv_expired_reqs_total{{engine="0"}} 0\n'
        f'vllm:time_to_first_token_seconds_count{{engine="0"}} {count if requests is None else requests}\n'
        f'{source}{{source="external_kv_transfer"}} {count * 1000 if received is None else received}\n'
        f'{source}{{source="local_compute"}} {computed}\n'
        f'{source}{{source="local_cache_hit"}} {cached}\n'
    )


def prefilled(requests, expired=0):
    """A vLLM prefill worker's counters."""
    return (
        f'vllm:time_to_first_token_seconds_count{{engine="0"}} {requests}\n'
        f'vllm:nixl_num_kv_expired_reqs_total{{engine="0"}} {expired}\n'
    )


def without_nixl(text):
    return "".join(line for line in text.splitlines(keepends=True) if "nixl" not in line)
