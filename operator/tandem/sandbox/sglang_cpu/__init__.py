"""A platform plugin that runs SGLang 0.5.21's published CUDA wheel on a CPU, in plain PyTorch.

The sandbox copies this folder into the engine's environment under another name, so it imports nothing of Tandem's
and names its own modules relatively. SGLang imports this module before it has a platform, so it imports no SGLang.
"""

import torch


def platform() -> str:
    """The entry point, in the group `sglang.srt.platforms`."""
    # SGLang needs torchvision even for text. PyPI's is a CUDA build, which imports only once these two are declared.
    for operator in ("nms", "qnms"):
        torch.library.define(f"torchvision::{operator}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    return f"{__name__}.platform.TorchPlatform"
