"""What share of a GPU's peak each kind of kernel reaches, and what it costs however small.

The same for every model and GPU. Fitted to aiconfigurator's measured kernel times (docs/design/layout-benchmark.md).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tandem.sizing.precision import Format

_EXPERT_MATMUL: Mapping[Format, float] = {
    "bf16": 0.63,
    "fp8": 0.62,
    "int8": 0.62,
    "nvfp4": 2,
    "mxfp4": 0.31,
    "int4": 0.14,
}


@dataclass(frozen=True, kw_only=True)
class Kernels:
    bandwidth: float = 0.87
    kv: float = 0.85
    quantized_kv: float
    """Before Blackwell, half the bytes of KV take more than half the time."""
    matmul: float = 0.75
    attention: float = 0.6
    link: float = 0.6
    layer: float = 33e-6
    """Seconds for each layer."""
    norm_passes: float = 17
    block_fp8: float = 0
    """The least seconds for a product with block-scaled FP8 weights, whose activations are quantized first."""
    hop: float = 2.4e-6
    network_hop: float = 58e-6

    expert_bandwidth: float = 0.73
    expert_matmul: Mapping[Format, float] = field(default_factory=lambda: _EXPERT_MATMUL)
    """Of the 16-bit peak, by the weights' format."""
    expert_rows: float = 38
    expert_layer: float = 23e-6
    own_passes: float
    """Over the activations that a GPU's own experts take."""
    all_passes: float
    """Over those of all experts."""
    evenness: float = 0.59
    """The shape of a gamma distribution of the experts' popularity."""
    straggler: float = 0.32
    """How many more experts than the mean the busiest GPU reads, as a share of what independent draws would give."""
    favourite: float = 0.84
    """How many of each token's picks go to the one GPU that has the most popular experts. The rest spread evenly."""


KERNELS = {
    "vllm": Kernels(quantized_kv=0.52, own_passes=1.2, all_passes=4.3, block_fp8=62e-6),
    "sglang": Kernels(quantized_kv=0.45, own_passes=0.1, all_passes=6.6),
    "trtllm": Kernels(quantized_kv=0.7, own_passes=8, all_passes=1.6),
}
