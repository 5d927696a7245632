"""Causal attention over vLLM's paged KV cache, one request at a time.

A layer's cache is [block, KV head, token, key then value], which is what the NIXL connector moves.
"""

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


@dataclass
class Request:
    queries: slice
    """Its new tokens in the batch."""
    blocks: Tensor
    length: int
    mask: Tensor | None


@dataclass
class Batch:
    requests: list[Request]


class Builder(AttentionMetadataBuilder[Batch]):
    def __init__(
        self, kv_cache_spec: AttentionSpec, layer_names: list[str], vllm_config: VllmConfig, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> Batch:
        common, size = common_attn_metadata, self.kv_cache_spec.block_size
        spans = pairwise(common.query_start_loc.tolist())
        requests = []
        for (start, end), length, row in zip(spans, common.seq_lens.tolist(), common.block_table_tensor, strict=False):
            if new := end - start:
                mask = torch.ones(new, length, dtype=torch.bool).tril(length - new) if new > 1 else None
                requests.append(Request(slice(start, end), row[: -(-length // size)].long(), length, mask))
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
        for request in attn_metadata.requests if attn_metadata else ():
            past = kv_cache.transpose(0, 1)[:, request.blocks].flatten(1, 2)[None, :, : request.length]
            queries = query[None, request.queries].transpose(1, 2)
            result = scaled_dot_product_attention(
                queries, *past.chunk(2, -1), request.mask, scale=self.scale, enable_gqa=True
            )
            output[request.queries] = result[0].transpose(0, 1)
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
