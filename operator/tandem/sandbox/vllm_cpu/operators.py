"""Stand-ins for the operators of vLLM's CPU extension that a dense text model needs, under their own names."""

from collections.abc import Iterator

import torch
from torch import Tensor
from vllm.utils import cpu_triton_utils


def init_cpu_memory_env(nodes: list[int]) -> None:
    """Binds memory to a NUMA node, which a demo can do without."""


def compute_slot_mapping_kernel_impl(
    query_starts: Tensor, positions: Tensor, block_table: Tensor, slots: Tensor, block_size: int
) -> None:
    rows = torch.repeat_interleave(query_starts.diff().long())
    positions = positions[: len(rows)]
    slots[: len(rows)] = block_table[rows, positions // block_size].long() * block_size + positions % block_size


# The rest verifies n-gram drafts. `ends` holds where each request's drafts end in the flat tensors.


def _spans(ends: Tensor) -> Iterator[tuple[int, range]]:
    stops = ends.tolist()
    return enumerate(map(range, [0, *stops], stops))


def _verify(
    output: Tensor, ends: Tensor, wanted: Tensor, accepted: Tensor, drafts: Tensor, corrections: Tensor, bonus: Tensor
) -> None:
    for request, span in _spans(ends):
        if not wanted[request]:
            continue
        for place, index in enumerate(span):
            output[request, place] = drafts[index] if accepted[index] else corrections[index]
            if not accepted[index]:
                break
        else:
            output[request, len(span)] = bonus.flatten()[request]


def rejection_greedy_sample_kernel_impl(
    output: Tensor, ends: Tensor, drafts: Tensor, best: Tensor, bonus: Tensor, is_greedy: Tensor | None, _longest: int
) -> None:
    wanted = torch.ones_like(ends) if is_greedy is None else is_greedy
    _verify(output, ends, wanted, drafts == best, drafts, best, bonus)


def rejection_random_sample_kernel_impl(
    output: Tensor,
    ends: Tensor,
    drafts: Tensor,
    draft_odds: Tensor | None,
    odds: Tensor,
    bonus: Tensor,
    recovered: Tensor,
    uniform: Tensor,
    is_greedy: Tensor,
    *_: object,
) -> None:
    if draft_odds is not None:
        raise ValueError("The sandbox's CPU platform speculates with n-grams only, not with a draft model.")
    accepted = (drafts >= 0) & (odds[range(len(drafts)), drafts] >= uniform)
    _verify(output, ends, ~is_greedy, accepted, drafts, recovered, bonus)


def sample_recovered_tokens_kernel_impl(
    output: Tensor, ends: Tensor, drafts: Tensor, _draft_odds: None, odds: Tensor, noise: Tensor, *_: object
) -> None:
    for request, span in _spans(ends):
        for index in span:
            scores = odds[index] * noise[request]
            scores[drafts[index]] = 0
            output[index] = scores.argmax()


def _expand(
    output: Tensor, values: Tensor, ends: Tensor, old: int, new: int, MAX_NUM_TOKENS: int | None = None
) -> None:
    for request, span in _spans(ends):
        output[span.start : span.stop] = new if values[request] == old else values[request]


def register() -> None:
    for operator in (
        init_cpu_memory_env,
        compute_slot_mapping_kernel_impl,
        rejection_greedy_sample_kernel_impl,
        rejection_random_sample_kernel_impl,
        sample_recovered_tokens_kernel_impl,
    ):
        setattr(torch.ops._C, operator.__name__, operator)
    # vLLM's adapter would hand over integer copies of the temperatures, and drop the result.
    cpu_triton_utils._expand_kernel_impl = _expand
