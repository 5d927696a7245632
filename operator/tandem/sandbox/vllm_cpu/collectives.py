"""Collectives between the ranks of a replica, over gloo."""

from torch import Tensor
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator


class Communicator(CpuCommunicator):
    def all_reduce(self, input_: Tensor) -> Tensor:
        # The order of gloo's sum depends on a token's place in the batch, and in bf16 that would change the text.
        return super().all_reduce(input_.double()).to(input_.dtype)
