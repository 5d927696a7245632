"""Causal attention over vLLM's paged KV cache, one request at a time.

A layer's cache is [block, KV head, token, key then value], which is what the NIXL connector moves.

Queries are taken in whole tiles, at fixed positions in their request. So a token's sums have the same shape and order
however the request was split into steps, and greedy text does not change with chunking, prefix hits, speculation or
KV transfer.
"""

from dataclasses import dataclass
from functools import cache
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

_TILE = 8
"""In tokens. Larger tiles make prompts a little faster and decoding much slower."""


@dataclass
class Request:
    blocks: Tensor
    tile_ends: range
    """For each tile with a new token, how many tokens its last position sees."""


@dataclass
class Batch:
    requests: list[Request]
    tiled: Tensor
    """The token of the batch at each position of each tile. Positions that are not new repeat a neighbour."""
    new: Tensor
    """Where each token of the batch is among those positions."""


@cache
def _mask(heads: int, width: int) -> Tensor:
    """Its last columns are the causal mask of any tile, with a row for each token and each query head of a KV head."""
    mask = torch.full((_TILE, width), -torch.inf, dtype=torch.float32).triu(width - _TILE + 1)
    return mask.repeat_interleave(heads, 0)


class Builder(AttentionMetadataBuilder[Batch]):
    def __init__(
        self, kv_cache_spec: AttentionSpec, layer_names: list[str], vllm_config: VllmConfig, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        if kv_cache_spec.block_size % _TILE:
            raise ValueError(f"The sandbox's CPU platform needs a KV block size that is a multiple of {_TILE}.")

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> Batch:
        common, size = common_attn_metadata, self.kv_cache_spec.block_size
        bounds, lengths = pairwise(common.query_start_loc.tolist()), common.seq_lens.tolist()
        requests = []
        tiled: list[int] = []
        new: list[int] = []
        for (start, end), length, row in zip(bounds, lengths, common.block_table_tensor, strict=False):
            if count := end - start:
                before, after = (length - count) % _TILE, -length % _TILE
                new += range(len(tiled) + before, len(tiled) + before + count)
                tiled += [*[start] * before, *range(start, end), *[start] * after]
                ends = range(length - count - before + _TILE, length + after + 1, _TILE)
                requests.append(Request(row[: -(-length // size)].long(), ends))
        return Batch(requests, torch.tensor(tiled), torch.tensor(new))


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
        if not attn_metadata or not attn_metadata.requests:
            return output
        heads = self.num_heads // self.num_kv_heads
        # As [tile, 1, KV head, token and query head, channel].
        queries = query[attn_metadata.tiled].float().view(-1, _TILE, self.num_kv_heads, heads, self.head_size)
        tiles = iter(queries.transpose(1, 2).flatten(2, 3).split(1))
        results = []
        for request in attn_metadata.requests:
            past = kv_cache.index_select(0, request.blocks).transpose(0, 1)
            past = past.to(torch.float32, memory_format=torch.contiguous_format).flatten(1, 2)[None]
            keys, values = past.chunk(2, -1)
            mask = _mask(heads, 1 << request.tile_ends[-1].bit_length())
            results += [
                scaled_dot_product_attention(
                    next(tiles), keys[:, :, :end], values[:, :, :end], mask[:, -end:], scale=self.scale
                )
                for end in request.tile_ends
            ]
        by_token = torch.cat(results).unflatten(2, (_TILE, heads)).transpose(1, 2).reshape(-1, *output.shape[1:])
        output[: len(attn_metadata.new)] = by_token[attn_metadata.new]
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
