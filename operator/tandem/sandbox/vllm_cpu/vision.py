"""What images need on the CPU, in workers and in Dynamo's encoder."""

import torch

_EMBEDDING_BUFFER_BYTES = 64 << 20


def declare_operators() -> None:
    """PyPI's torchvision is built for CUDA. Beside a CPU torch it imports once these two exist; nothing calls them."""
    for name in ("nms", "qnms"):
        if not hasattr(torch.ops.torchvision, name):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")


def fit_embedding_transfer() -> None:
    """Dynamo would fill 8 GiB to receive embeddings in, and its own NIXL agents would spin."""
    from dynamo.common.multimodal.embedding_transfer import NixlWriteEmbeddingReceiver

    from . import progress

    NixlWriteEmbeddingReceiver.__init__.__defaults__ = (_EMBEDDING_BUFFER_BYTES,)
    progress.calm_nixl()
