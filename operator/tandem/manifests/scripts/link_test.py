"""One end of a link test. The reader pulls blocks from the source through NIXL, as decode pulls KV from prefill.

Arguments: the termination log, `source` or `reader`, the source's name and port, NIXL's backend, and how many GPUs
to test. The reader leaves its findings in the log as JSON; a failure leaves its cause.
"""

import ctypes
import json
import os
import random
import re
import signal
import socket
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

BLOCK, BLOCKS = 2**20, 128
SIZE = BLOCK * BLOCKS
MOST_READS, ENOUGH_SECONDS = 9, 5
READ_SECONDS = 120
GPU_SECONDS = 600
"""For all that is done with one GPU: a broken NIC or driver can block a call for good."""
NO_GPU = (34, 100)
"""CUDA's errors for a stub in place of the driver, and for no device."""
KEEP: list[object] = []
"""Until the process ends: NIXL's shutdown waits for a peer that may be gone."""


class Memory:
    """On a GPU, through CUDA's driver, which needs no library of the image. Without a GPU, on the host."""

    def __init__(self, gpu: int) -> None:
        self.cuda, count = None, ctypes.c_int()
        with suppress(OSError):
            self.cuda = ctypes.CDLL("libcuda.so.1")
        if not self.cuda or self.cuda.cuInit(0) in NO_GPU:
            self.cuda, self.host = None, ctypes.create_string_buffer(SIZE)
            self.kind, self.device, self.address = "DRAM", 0, ctypes.addressof(self.host)
            return
        self.call("cuDeviceGetCount", ctypes.byref(count))
        self.kind, self.device = "VRAM", gpu % count.value
        context, pointer, size = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_size_t(SIZE)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self.device)
        self.call("cuCtxSetCurrent", context)
        if os.environ.get("UCX_CUDA_IPC_ENABLE_MNNVL", "").lower() in ("y", "yes", "on", "1"):
            # NVLink between nodes reaches only memory with a fabric handle (8). This is pinned, and open to RDMA too.
            handle, zero = ctypes.c_uint64(), ctypes.c_uint64(0)
            properties = (ctypes.c_int * 8)(1, 8, 1, self.device, 0, 0, 1 << 8, 0)
            self.call("cuMemCreate", ctypes.byref(handle), size, properties, zero)
            self.call("cuMemAddressReserve", ctypes.byref(pointer), size, zero, zero, zero)
            self.call("cuMemMap", pointer, size, zero, handle, zero)
            self.call("cuMemSetAccess", pointer, size, (ctypes.c_int * 3)(1, self.device, 3), ctypes.c_size_t(1))
        else:
            self.call("cuMemAlloc_v2", ctypes.byref(pointer), size)
        self.address = pointer.value

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.cuda, function)(*arguments):
            raise RuntimeError(f"{function} failed with CUDA error {code}")

    def write(self, data: bytes) -> None:
        if self.cuda:
            self.call("cuMemcpyHtoD_v2", ctypes.c_uint64(self.address), data, ctypes.c_size_t(SIZE))
            self.call("cuCtxSynchronize")
        else:
            ctypes.memmove(self.address, data, SIZE)

    def block(self, index: int) -> bytes:
        start = self.address + index * BLOCK
        if not self.cuda:
            return ctypes.string_at(start, BLOCK)
        copy = ctypes.create_string_buffer(BLOCK)
        self.call("cuMemcpyDtoH_v2", copy, ctypes.c_uint64(start), ctypes.c_size_t(BLOCK))
        return copy.raw


def transports(log: str) -> list[str]:
    """What carries a block, from the tables that UCX_PROTO_INFO prints. NIXL has no call that tells."""
    found: set[str] = set()
    remote = reads = False
    for line in log.splitlines():
        if "cfg#" in line:  # A table's title. Those of `self` are about copies between the host and the GPU.
            remote, reads = "self cfg#" not in line, False
        reads = reads or (remote and "remote memory read" in line)
        if reads and (row := re.search(r"\| *(\d+)([KMG]?)\.\.(\d+|inf)([KMG]?) *\|[^|]*\|(.*)", line)):
            least, most = (float(row[at]) * 1024 ** " KMG".index(row[at + 1] or " ") for at in (1, 3))
            if least <= BLOCK <= most:
                found.update(re.findall(r"(\w+)/\S+", row[5]))
    return sorted(found)


def read(agent: Any, memory: Memory, offer: dict[str, Any], expected: bytes) -> dict[str, Any]:
    peer = agent.add_remote_agent(bytes.fromhex(offer["agent"]))
    # Out of order, or NIXL would join the blocks into one.
    order = [*range(0, BLOCKS, 2), *range(1, BLOCKS, 2)]
    mine, theirs = (
        agent.get_xfer_descs([(end["address"] + index * BLOCK, BLOCK, end["device"]) for index in order], end["kind"])
        for end in (vars(memory), offer)
    )
    times: list[float] = []
    wrong = 0
    # The first read also connects, and so is checked but not timed.
    while len(times) < 2 or (len(times) <= MOST_READS and sum(times[1:]) < ENOUGH_SECONDS):
        memory.write(bytes(SIZE))
        handle, start = agent.initialize_xfer("READ", mine, theirs, peer), time.monotonic()
        state = agent.transfer(handle)
        while state == "PROC":
            if time.monotonic() > start + READ_SECONDS:
                raise TimeoutError(f"a read of {SIZE >> 20} MiB did not finish in {READ_SECONDS} s")
            os.sched_yield()
            state = agent.check_xfer_state(handle)
        if state != "DONE":
            raise RuntimeError(f"a read ended in the state {state}")
        times.append(time.monotonic() - start)
        agent.release_xfer_handle(handle)
        wrong += sum(memory.block(index) != expected[index * BLOCK : (index + 1) * BLOCK] for index in range(BLOCKS))
    return {"gigabytesPerSecond": float(f"{SIZE / statistics.median(times[1:]) / 1e9:.3g}"), "corruptBlocks": wrong}


def run_end(role: str, backend: str, gpu: int, peer: socket.socket) -> dict[str, Any]:
    from nixl._api import nixl_agent, nixl_agent_config

    expected, memory = random.Random(0).randbytes(SIZE), Memory(gpu)
    # The reader makes progress itself, as it polls.
    agent = nixl_agent(f"{role}-{gpu}", nixl_agent_config(role == "source", backends=[backend]))
    agent.register_memory([(memory.address, SIZE, memory.device, "")], memory.kind)
    KEEP.extend((agent, memory))
    if role == "source":
        memory.write(expected)
        offer = {"agent": agent.get_agent_metadata().hex(), "address": memory.address}
        peer.sendall(json.dumps(offer | {"device": memory.device, "kind": memory.kind}).encode() + b"\n")
        peer.recv(1)  # Until the reader hangs up.
        return {}
    offer = json.loads(peer.makefile().readline() or '{"error": "it hung up"}')
    if "error" in offer:
        raise ConnectionError(f"the source failed: {offer['error']}")
    return read(agent, memory, offer, expected) | {"memory": "GPU" if memory.cuda else "Host"}


def fail(cause: str) -> NoReturn:
    Path(sys.argv[1]).write_text(cause[:600])
    sys.exit(cause)


def in_own_process(role: str, backend: str, gpu: int, peer: socket.socket) -> dict[str, Any]:
    """As in an engine, each GPU has one. That also catches UCX's output, and survives its crash."""
    with tempfile.TemporaryFile("w+", errors="replace") as output, tempfile.TemporaryFile("w+") as answer:
        if not (child := os.fork()):
            try:
                signal.alarm(GPU_SECONDS)
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
                json.dump(run_end(role, backend, gpu, peer), answer)
            except Exception as error:
                json.dump({"error": f"{type(error).__name__}: {error}"}, answer)
            finally:
                answer.flush()
                ctypes.CDLL(None).fflush(None)
                os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        answer.seek(0)
        log, text = output.read(), answer.read()
    print(log, flush=True)
    ending = f"it hung for {GPU_SECONDS} s" if code == -signal.SIGALRM else f"it crashed with code {code}"
    found: dict[str, Any] = json.loads(text) if text else {"error": ending}
    if "error" in found:
        said = re.findall(r"UCX +(?:ERROR|WARN) +(.*)", log)
        cause = found["error"] + (f" (UCX: {said[-1][:300]})" if said else "")
        with suppress(OSError):  # The operator may see the other end fail first.
            peer.sendall(json.dumps({"error": cause}).encode() + b"\n")
        fail(cause)
    # libfabric prints no tables, but is held to one provider.
    return found | {"transports": transports(log) if backend == "UCX" else [os.environ.get("FI_PROVIDER", backend)]}


def call(name: str, port: int) -> socket.socket:
    """The source may have to wait for a node and an image. The Job's deadline ends this."""
    said = ""
    while True:
        try:
            source = socket.create_connection((name, port), 5)
            source.sendall(name.encode() + b"\n")
            source.settimeout(None)
            return source
        except OSError as error:
            if str(error) != said:
                said = str(error)
                print(f"waiting for {name}: {error}", flush=True)
            time.sleep(0.5)


def accept(server: socket.socket, name: str) -> socket.socket:
    """Others may call too, as Prometheus does on this port."""
    while True:
        caller, _ = server.accept()
        with suppress(OSError):
            caller.settimeout(5)
            if caller.makefile("rb").readline(512).strip() == name.encode():
                caller.settimeout(None)
                return caller
        caller.close()


def main() -> None:
    # Process 1 ignores the signals that it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: fail("it was stopped"))
    log, role, name, port, backend, rounds = sys.argv[1:]
    os.environ |= {"UCX_PROTO_INFO": "y", "UCX_LOG_FILE": "stdout"}
    found = []
    if role == "source":
        host = os.environ["DYN_SYSTEM_HOST"]
        server = socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    for gpu in range(int(rounds)):
        with accept(server, name) if role == "source" else call(name, int(port)) as peer:
            found.append(in_own_process(role, backend, gpu, peer))
        print(f"GPU {gpu}: {json.dumps(found[-1])}", flush=True)
    if role == "reader":
        slowest = min(found, key=lambda one: one["gigabytesPerSecond"])
        overall = {
            "corruptBlocks": sum(one["corruptBlocks"] for one in found),
            "transports": sorted({name for one in found for name in one["transports"]}),
        }
        Path(log).write_text(json.dumps(slowest | overall | {"slowestGpu": found.index(slowest)}))


if __name__ == "__main__":
    main()
