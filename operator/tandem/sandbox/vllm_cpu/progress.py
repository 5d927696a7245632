"""Makes a worker sleep where it would spin, since here it shares its core with the workers that it waits for."""

import sys
from typing import Any

from vllm.distributed import nixl_utils
from vllm.distributed.device_communicators.shm_broadcast import SpinCondition

_WAIT_MICROSECONDS = 10_000


def calm_queues() -> None:
    """An engine and its ranks poll each other's queues for a second after every message."""
    SpinCondition.__init__.__defaults__ = (0,)


def calm_nixl() -> None:
    """NIXL's Python API fixes its progress thread's wait at 0, so an idle worker would burn a whole core."""
    if not nixl_utils.NixlWrapper:
        return
    bindings = sys.modules[nixl_utils.NixlWrapper.__module__].nixlBind
    create = bindings.nixlAgent

    def patient(name: str, config: Any) -> Any:
        config.pthrDelay = _WAIT_MICROSECONDS
        return create(name, config)

    bindings.nixlAgent = patient
