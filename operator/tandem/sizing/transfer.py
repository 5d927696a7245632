"""How long one prompt's KV takes from prefill to decode."""

from dataclasses import dataclass

from tandem.api.keys import DECODE, PREFILL
from tandem.api.revision import Layout
from tandem.sizing import memory
from tandem.sizing.speed import Replica

LONG_PROMPT = 32768
TCP_GBPS = 1.5
"""GB/s that one pod is assumed to reach over TCP."""
_WIRE_SHARE = 0.8


@dataclass(frozen=True)
class Transfer:
    size: float
    """Bytes, counting the copies that several decode GPUs each need."""
    seconds: float
    link_seconds: dict[str, float]
    """What it takes of the time of all the links of one replica, by role."""


def crosses_nvlink(engine: str) -> bool:
    """Another node can map only memory that has a fabric handle. SGLang gives its KV cache one only for Mooncake."""
    return engine != "sglang"


def between(prefill: Replica, decode: Replica, tokens: int, *, tcp: bool) -> Transfer:
    """The whole prompt moves, cached or not: a decode worker is not picked for what it has cached."""
    receivers = decode.layout.tensor
    size = receivers * memory.sequence_bytes(decode.work, Layout(tensor=receivers), tokens)
    one, whole = [], {}
    for role, replica in ((PREFILL, prefill), (DECODE, decode)):
        # Over RDMA each GPU has its own NIC. Over TCP the GPUs of a pod share one.
        wire = replica.gpu.link if replica.in_rack and crosses_nvlink(replica.engine) else replica.gpu.network
        each = TCP_GBPS / replica.gpus_per_pod if tcp else wire * _WIRE_SHARE
        one.append(max(each * replica.layout.tensor, TCP_GBPS))
        whole[role] = size / (each * replica.layout.gpus * 1e9)
    return Transfer(size, size / (min(one) * 1e9), whole)
