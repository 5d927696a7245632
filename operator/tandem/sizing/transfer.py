"""How long one prompt's KV takes from prefill to decode."""

from dataclasses import dataclass

from tandem.api.keys import DECODE, PREFILL
from tandem.api.revision import Layout
from tandem.sizing import memory
from tandem.sizing.gpus import GPUS
from tandem.sizing.search import TCP_GBPS
from tandem.sizing.size import Sizing

LONG_PROMPT = 32768
_WIRE_SHARE = 0.8


@dataclass(frozen=True)
class Transfer:
    tokens: int
    size: float
    """Bytes, counting the copies that several decode GPUs each need."""
    rdma_seconds: float
    tcp_seconds: float


def long_prompt(sizing: Sizing) -> Transfer | None:
    """None without a prefill pool, a known model and known GPUs."""
    gpus = [GPUS[key] for pool in sizing.pools.values() if (key := pool.gpu_type or "") in GPUS]
    if not sizing.workload or len(gpus) < 2:
        return None
    tokens = min(LONG_PROMPT, sizing.workload.context)
    senders, receivers = (sizing.pools[role].layout.tensor for role in (PREFILL, DECODE))
    size = receivers * memory.sequence_bytes(sizing.workload, Layout(tensor=receivers), tokens)
    # Each GPU has its own NIC, so the side with fewer of them sets the pace.
    rdma = min(senders * gpus[0].network, receivers * gpus[1].network) * _WIRE_SHARE
    return Transfer(tokens, size, size / (rdma * 1e9), size / (TCP_GBPS * 1e9))
