"""LoRA as two small products for each adapter in a batch. vLLM's own CPU code copies the weights for every token."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from vllm.lora.punica_wrapper.punica_cpu import PunicaWrapperCPU

Groups = Sequence[tuple[int, Tensor]]


def _groups(slots: Tensor) -> Groups:
    """Each slot in use, with its rows. -1 is the base model."""
    return [(slot, (slots == slot).nonzero().flatten()) for slot in slots.unique().tolist() if slot >= 0]


def _add(y: Tensor, x: Tensor, a: Tensor, b: Tensor, scale: float, groups: Groups) -> None:
    for slot, rows in groups:
        delta = linear(linear(x[rows].float(), a[slot, 0].float()), b[slot, 0].float())
        width = min(y.shape[1], delta.shape[1])
        y[:, :width].index_add_(0, rows, delta[:, :width].to(y.dtype), alpha=scale)


class Punica(PunicaWrapperCPU):
    tokens: Groups = ()
    samples: Groups = ()

    def update_metadata(self, *args: Any, **options: Any) -> None:
        super().update_metadata(*args, **options)
        self.tokens, self.samples = _groups(self.token_lora_indices), _groups(self.sampler_indices)

    def add_lora_linear(
        self,
        y: Tensor,
        x: Tensor,
        a: Sequence[Tensor],
        b: Sequence[Tensor],
        scale: float,
        sizes: Sequence[int],
        **_: Any,
    ) -> None:
        if self.tokens:
            for part, first, second in zip(y.split(list(sizes), dim=-1), a, b, strict=True):
                _add(part, x, first, second, scale, self.tokens)

    def add_lora_embedding(self, y: Tensor, x: Tensor, b: Tensor, add_inputs: bool = True, **_: Any) -> None:
        for slot, rows in self.tokens:
            y.index_add_(0, rows, linear(x[rows].float(), b[slot, 0].float()).to(y.dtype))

    def add_lora_logits(self, y: Tensor, x: Tensor, a: Tensor, b: Tensor, scale: float, **_: Any) -> None:
        # A prompt's own log-probabilities come in chunks of other sizes.
        _add(y, x, a, b, scale, [(slot, rows[torch.lt(rows, len(x))]) for slot, rows in self.samples])
