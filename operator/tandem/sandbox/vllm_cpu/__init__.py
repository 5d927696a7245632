"""A platform plugin that runs vLLM 0.31's published CUDA wheel on a CPU, in plain PyTorch.

The sandbox copies this folder into the engine's environment under another name, so it imports nothing of Tandem's
and names its own modules relatively. vLLM imports this module before it has a platform, so it imports no vLLM.
"""

import gc
import os

from . import vision

_ENVIRONMENT = {
    # Compiling the n-gram search costs more than it saves here.
    "NUMBA_DISABLE_JIT": "1",
    # Numba's OpenMP layer would give PyTorch a thread for every core, whatever OMP_NUM_THREADS says.
    "NUMBA_THREADING_LAYER": "workqueue",
    "NUMBA_NUM_THREADS": "1",
    # Or each rank needs a NUMA node to itself.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    # vLLM sets this only in a process that has yet to import NIXL, which a fork of Dynamo's is not.
    "UCX_RCACHE_MAX_UNRELEASED": "1024",
}


def platform() -> str:
    """The entry point, in the group `vllm.platform_plugins`."""
    gc.set_threshold(100_000)  # The default spends a fifth of the start on collecting during imports.
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    vision.declare_operators()
    return f"{__name__}.platform.TorchPlatform"
