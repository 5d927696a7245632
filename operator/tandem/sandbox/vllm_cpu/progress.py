"""Lets NIXL's progress thread sleep. Its Python API fixes the wait at 0, so an idle worker would burn a whole core."""

import sys
from typing import Any

from vllm.distributed import nixl_utils

_WAIT_MICROSECONDS = 10_000


def calm() -> None:
    if not nixl_utils.NixlWrapper:
        return
    bindings = sys.modules[nixl_utils.NixlWrapper.__module__].nixlBind
    create = bindings.nixlAgent

    def patient(name: str, config: Any) -> Any:
        config.pthrDelay = _WAIT_MICROSECONDS
        return create(name, config)

    bindings.nixlAgent = patient
