"""Causal attention over vLLM's paged KV cache, one request at a time.

A layer's cache is [block, KV head, token, key then value], which is what the NIXL connector moves.

Sums are in float64. Their order depends on how a request was split into steps, and in less precision that would show
after rounding: greedy text would then change with chunking, prefix hits, speculation and KV transfer.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from vllm.config import VllmConfig
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
)
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheLayout

_SPAN = 128
"""A prompt is taken this many tokens at a time, which skips most of what the causal mask would discard."""


@dataclass
class Span:
    """Consecutive new tokens of one request."""

    queries: slice
    """Where they are in the batch."""
    length: int
    """How many tokens the last of them sees."""
    mask: Tensor | None


@dataclass
class Request:
    blocks: Tensor
    spans: list[Span]


@dataclass
class Batch:
    requests: list[Request]


def _spans(start: int, end: int, length: int) -> Iterator[Span]:
    for first in range(start, end, _SPAN):
        last = min(first + _SPAN, end)
        new, seen = last - first, length - (end - last)
        mask = torch.full((new, seen), -torch.inf, dtype=torch.float64).triu(seen - new + 1) if new > 1 else None
        yield Span(slice(first, last), seen, mask)


class Builder(AttentionMetadataBuilder[Batch]):
    def __init__(
        self, kv_cache_spec: AttentionSpec, layer_names: list[str], vllm_config: VllmConfig, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> Batch:
        common, size = common_attn_metadata, self.kv_cache_spec.block_size
        bounds = pairwise(common.query_start_loc.tolist())
        requests = [
            Request(row[: -(-length // size)].long(), list(_spans(start, end, length)))
            for (start, end), length, row in zip(
                bounds, common.seq_lens.tolist(), common.block_table_tensor, strict=False
            )
            if end > start
        ]
        return Batch(requests)


class Attention(AttentionImpl[Batch]):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        features = {
            "ALiBi": alibi_slopes,
            "sliding-window attention": sliding_window,
            "soft-capped attention": logits_soft_cap,
            "attention sinks": sinks is not None,
            "layers that share a KV cache": kv_sharing_target_layer_name,
            f"{attn_type} attention": attn_type != AttentionType.DECODER,
            f"a KV cache in {kv_cache_dtype}": kv_cache_dtype != "auto",
        }
        if missing := [name for name, needed in features.items() if needed]:
            raise ValueError(f"The sandbox's CPU platform cannot run a model with {' or '.join(missing)}.")
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, num_kv_heads, head_size
        self.scale, self.kv_cache_dtype = float(scale), kv_cache_dtype

    def do_kv_cache_update(
        self, layer: object, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        size = kv_cache.shape[2]
        kv_cache[slot_mapping // size, :, slot_mapping % size] = torch.cat((key, value), -1)[: len(slot_mapping)]

    def forward(
        self,
        layer: object,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Batch | None,
        output: Tensor,
        **_: object,
    ) -> Tensor:
        queries, results = query.double().transpose(0, 1)[None], output.transpose(0, 1)[None]
        for request in attn_metadata.requests if attn_metadata else ():
            past = kv_cache.index_select(0, request.blocks).transpose(0, 1)
            past = past.to(torch.float64, memory_format=torch.contiguous_format).flatten(1, 2)[None]
            for span in request.spans:
                keys, values = past[:, :, : span.length].chunk(2, -1)
                results[:, :, span.queries] = scaled_dot_product_attention(
                    queries[:, :, span.queries], keys, values, span.mask, scale=self.scale, enable_gqa=True
                )
        return output


class Backend(AttentionBackend):
    forward_includes_kv_cache_update = False
    supported_dtypes: ClassVar = [torch.float32, torch.bfloat16, torch.float16]
    supported_kv_cache_dtypes: ClassVar = ["auto"]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_impl_cls() -> type[Attention]:
        return Attention

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[KVCacheLayout, ...]:
        return (KVCacheLayout.LBHNC,)
