"""Fits NIXL to a KV cache in main memory, on cores that other workers share."""

from importlib import import_module
from typing import Any

_WAIT_MICROSECONDS = 10_000


def adapt_nixl() -> None:
    bindings = import_module("nixl._api").nixlBind
    bindings.VRAM_SEG = bindings.DRAM_SEG  # SGLang registers its cache as VRAM on every device.
    create = bindings.nixlAgent

    def patient(name: str, config: Any) -> Any:
        config.pthrDelay = _WAIT_MICROSECONDS  # The Python API fixes it at 0, so the progress threads would spin.
        return create(name, config)

    bindings.nixlAgent = patient
