"""Collectives between the ranks of a replica, over gloo."""

import os
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator


class Communicator(CpuCommunicator):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        # Gloo's I/O thread spins on a lock, so on waking it must not take the core from the thread that holds it.
        for thread in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))

    def all_reduce(self, input_: Tensor) -> Tensor:
        # Gloo's own takes several hops, and sums in an order that depends on a token's place in the batch.
        sent = torch.stack([input_] * self.world_size)
        received = torch.empty_like(sent)
        torch.distributed.all_to_all_single(received, sent, group=self.device_group)
        return received.sum(0, dtype=torch.float64).to(input_.dtype)
