"""Runs Dynamo's vLLM worker, and ends each reply that loops. Arguments: the most repeated tokens, then `-m` and so on.

vLLM's own detector cannot tell a table from a loop, and tries every period at every token in the scheduler's thread.
This one wraps a private method of Dynamo's worker, which a contract test pins.
"""

import inspect
import os
import runpy
import sys
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from importlib import import_module
from typing import Any

REASON = "repetition_detected"
LONGEST_UNIT = 512
LEAST_REPEATS = 5
LAYOUT_FACTOR = 4
CHECK_EVERY = 16


def is_layout(text: str) -> bool:
    """Rules, indentation, rows of numbers and the rows of a table all repeat by right."""
    drawn = (each.isspace() or each.isdigit() or "\u2500" <= each <= "\u259f" for each in text)
    plain = (each in "-=_*#~.:+`/\\,;[]{}()<>\"'^\u2014\u2013\u00b7\u2026" for each in text)
    return "|" in text or "\u2502" in text or (bool(text) and all(map(max, drawn, plain)))


class Reply:
    """The end of one reply, with each token as a character, so that searching it is done in C."""

    def __init__(self, limit: int, decode: Callable[[list[int]], str]) -> None:
        self.limit, self.decode = limit, decode
        self.tail, self.length, self.checked = "", 0, 0

    def loops_after(self, tokens: list[int]) -> bool:
        self.tail += "".join(map(chr, tokens))
        self.length += len(tokens)
        if self.length < self.checked + CHECK_EVERY:
            return False
        self.checked, limit = self.length, self.limit
        tail = self.tail = self.tail[-LAYOUT_FACTOR * limit - LEAST_REPEATS * LONGEST_UNIT :]
        earlier = tail.rfind(tail[-limit:], -limit - LONGEST_UNIT, -1)
        if earlier < 0:
            return False
        unit = tail[earlier + limit :]
        if not tail.endswith(unit * LEAST_REPEATS):
            return False
        # A token may be part of a character, so the unit is read from the middle of the run.
        text = self.decode(list(map(ord, unit * 3))).strip("\ufffd")
        return not is_layout(text) or tail.endswith(unit * (LAYOUT_FACTOR * limit // len(unit) + 1))


def guarded(generate: Any, limit: int, replies: Any, stopped: Any) -> Any:
    async def generate_tokens(
        self: Any, prompt: Any, sampling_params: Any, *args: Any, **kwargs: Any
    ) -> AsyncGenerator[dict[str, Any], None]:
        decode = partial(self.engine_client.tokenizer.decode, skip_special_tokens=True)
        choices: dict[int, Reply] = defaultdict(lambda: Reply(limit, decode))
        ended, cut = set(), False
        async with aclosing(generate(self, prompt, sampling_params, *args, **kwargs)) as chunks:
            async for chunk in chunks:
                if (index := chunk.get("index", 0)) in ended:
                    continue
                if index not in choices:
                    replies.inc()
                loops = choices[index].loops_after(chunk.get("token_ids") or [])
                if loops and not chunk.get("finish_reason") and choices[index].length >= sampling_params.min_tokens:
                    # Dynamo answers 500 to a finish reason of our own, and `stop` would call the reply complete.
                    chunk.update(finish_reason="length", stop_reason=REASON)
                    stopped.inc()
                    cut = True
                if chunk.get("finish_reason"):
                    ended.add(index)
                yield chunk
                if cut and len(ended) == sampling_params.n:
                    return  # vLLM aborts a request that nobody reads.

    return generate_tokens


def install(limit: int) -> None:
    import_module("dynamo.vllm.main")  # In the order in which Dynamo imports itself.
    try:
        handler = import_module("dynamo.vllm.handlers").BaseWorkerHandler
        registry = import_module("dynamo.vllm.publisher").DYNAMO_COMPONENT_REGISTRY
        if list(inspect.signature(handler.generate_tokens).parameters)[1:3] != ["prompt", "sampling_params"]:
            raise AttributeError("generate_tokens has other parameters")
    except (ImportError, AttributeError) as error:
        raise RuntimeError(f"spec.model.loopGuard does not work with this image's Dynamo ({error})") from None
    counter = partial(import_module("prometheus_client").Counter, registry=registry)
    replies = counter("tandem_loop_guard_replies", "Replies that the loop guard has watched.")
    stopped = counter("tandem_loop_guard_stopped", "Replies that the loop guard has ended.")
    handler.generate_tokens = guarded(handler.generate_tokens, limit, replies, stopped)


if __name__ == "__main__":
    _, limit, _, module = sys.argv[:4]
    del sys.argv[1:4]
    os.environ.setdefault("PYTHONHASHSEED", "0")  # As the module itself does, before its imports.
    install(int(limit))
    runpy.run_module(module, run_name="__main__", alter_sys=True)
