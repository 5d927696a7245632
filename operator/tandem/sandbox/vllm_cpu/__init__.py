"""A platform plugin that runs vLLM 0.31's published CUDA wheel on a CPU, in plain PyTorch.

The sandbox copies this folder into the engine's environment under another name, so it imports nothing of Tandem's
and names its own modules relatively. vLLM imports this module before it has a platform, so it imports no vLLM.
"""

import sys
from importlib.util import find_spec
from types import ModuleType

_NEEDS_TORCHVISION = "transformers.models.qwen2_vl.image_processing_qwen2_vl"


def _no_images(*_: object, **__: object) -> None:
    raise ValueError("The sandbox's CPU platform serves text only, not images.")


def platform() -> str:
    """The entry point, in the group `vllm.platform_plugins`."""
    if not find_spec("torchvision"):
        # Dynamo imports this one function even for text models, and PyPI's torchvision fails beside a CPU torch.
        stand_in = sys.modules.setdefault(_NEEDS_TORCHVISION, ModuleType(_NEEDS_TORCHVISION))
        vars(stand_in)["smart_resize"] = _no_images
    return f"{__name__}.platform.TorchPlatform"
