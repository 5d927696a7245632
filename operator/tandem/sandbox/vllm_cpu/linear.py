"""Linear layers on oneDNN, with weights packed once. A token's result is the same whatever else is in the batch."""

import torch
from torch import Tensor
from vllm.model_executor.layers import utils

_ROWS_HINT = 32


def _pack(layer: torch.nn.Module, remove_weight: bool) -> None:
    # Without bf16 instructions, a prompt is five times faster in float32.
    native = layer.weight.dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()
    dtype = torch.bfloat16 if native else torch.float32
    packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(dtype), _ROWS_HINT)
    multiply = torch.ops.mkldnn._linear_pointwise.default

    def linear(x: Tensor, _weight: Tensor, bias: Tensor | None) -> Tensor:
        # A single row would get a kernel of its own, which rounds differently.
        rows = torch.cat((x, x)) if len(x) == 1 else x
        result = multiply(rows.to(dtype), packed, None if bias is None else bias.to(dtype), "none", [], "")
        return result[: len(x)].to(x.dtype)

    layer.cpu_linear = linear
    if remove_weight:
        layer.weight = torch.nn.Parameter(layer.weight.new_empty(0), requires_grad=False)


def register() -> None:
    utils.dispatch_cpu_unquantized_gemm = _pack
