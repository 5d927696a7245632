"""How much an engine is told to run at once, where its own default would stop or starve it."""

from math import inf

from tandem.engines import experts
from tandem.engines.base import Worker
from tandem.sizing import gpus, memory, workload
from tandem.sizing.gpus import GIB, Gpu
from tandem.sizing.workload import Workload

_SGLANG_CHUNKS = ((20, 2048), (60, 4096), (160, 8192), (inf, 16384))
"""Its own prefill chunk, for GPUs below so many GiB."""
_LARGEST_PAGE = 256
"""Of those that SGLang picks for a model, whatever it is told."""
_SGLANG_SPECULATING = 48
_MOST_SPECULATING = 128
_ALL_TO_ALL_TOKENS = 128
"""What one of SGLang's ranks may dispatch in a step through DeepEP and its kin."""


def vllm(worker: Worker) -> int | None:
    """vLLM stops at start if its limit is more than the recurrent states that fit. None: its own is safe."""
    work, gpu = _sized(worker)
    if not (work and gpu and work.facts.attention.state_bytes):
        return None
    layout = worker.placement.layout
    fitting = int(memory.on_gpu(work, layout, gpu).kv / memory.state_bytes(work, layout))
    own = 1024 if gpu.memory >= 70 * GIB and "a100" not in (worker.placement.gpu_type or "") else 256
    # It lowers its own limit to the token budget, but refuses a given one that is above it.
    return fitting if 0 < fitting < min(own, vllm_step(worker) or own) else None


def vllm_step(worker: Worker) -> int | None:
    """The tokens in one step. None: vLLM's usual thousands."""
    own = experts.LOW_LATENCY_TOKENS if experts.low_latency(worker) else None
    return worker.batch_tokens or _number(worker, "--max-num-batched-tokens") or vllm_wider_step(worker) or own


def vllm_wider_step(worker: Worker) -> int | None:
    """vLLM stops at start if the user's sequences outnumber the tokens of its own low-latency step."""
    needed = (_number(worker, "--max-num-seqs") or 0) * _tokens_a_request(worker)
    return needed if experts.low_latency(worker) and needed > experts.LOW_LATENCY_TOKENS else None


def sglang(worker: Worker) -> int | None:
    """With speculation, SGLang shares 48 requests among all data ranks. It never fits its limit to DeepEP's buffers."""
    spec, layout, step = worker.spec, worker.placement.layout, _tokens_a_request(worker)
    sendable = experts.LOW_LATENCY_TOKENS // step if experts.low_latency(worker) else None
    if not worker.speculative:
        return sendable and sendable * layout.data
    work, gpu = _sized(worker)
    each = _SGLANG_SPECULATING
    if work and gpu:
        # It reserves a recurrent state for each drafted token at start, from less of the GPU than sizing assumes.
        states = 2 * (step + 1) * memory.state_bytes(work, layout)
        sequence = memory.sequence_bytes(work, layout, work.prompt + work.reply) + states
        each = min(_MOST_SPECULATING, int(memory.on_gpu(work, layout, gpu).kv / max(1, sequence)))
    if workload.mentions(spec, "moe.a2a"):
        each = min(each, _ALL_TO_ALL_TOKENS // step)
    if sendable:
        return max(1, min(each, sendable)) * layout.data
    return max(_SGLANG_SPECULATING, max(1, each) * layout.data)


def sglang_step(worker: Worker) -> int:
    """The tokens that a GPU may send to experts in one decode step."""
    requests = _number(worker, "--max-running-requests") or sglang(worker) or 0
    layout = worker.placement.layout
    return max(experts.LOW_LATENCY_TOKENS, -(-requests // layout.data * _tokens_a_request(worker) // layout.tensor))


def decode_step(worker: Worker) -> int:
    return sglang_step(worker) if worker.spec.engine.name == "sglang" else vllm_step(worker) or 0


def sglang_prompt_step(worker: Worker) -> int:
    """The tokens of prompts that a data rank takes in one step."""
    data = worker.placement.layout.data
    return worker.batch_tokens or (_number(worker, "--chunked-prefill-size") or _own_chunk(worker)) // data


def _tokens_a_request(worker: Worker) -> int:
    return worker.speculative.tokens + 1 if worker.speculative else 1


def _number(worker: Worker, flag: str) -> int | None:
    return workload.number(worker.spec, worker.role, flag)


def _own_chunk(worker: Worker) -> int:
    gpu = gpus.GPUS.get(worker.placement.gpu_type or "")
    return next(tokens for below, tokens in _SGLANG_CHUNKS if (gpu.memory_gib if gpu else 80) < below)


def sglang_chunk(worker: Worker, page: int) -> int | None:
    """SGLang shares its prefill chunk among data ranks, and stops unless each gets whole pages. None: each does."""
    data, own = worker.placement.layout.data, _own_chunk(worker)
    whole = data == 1 or not worker.reads_prompts or (data.bit_count() == 1 and own // data >= page)
    if whole and not worker.batch_tokens:
        return None
    page = max(page, _LARGEST_PAGE)
    return data * page * max(1, (worker.batch_tokens or own // data) // page)


def _sized(worker: Worker) -> tuple[Workload | None, Gpu | None]:
    work = workload.of(worker.spec, worker.facts, worker.role) if worker.facts else None
    return work, gpus.GPUS.get(worker.placement.gpu_type or "")
