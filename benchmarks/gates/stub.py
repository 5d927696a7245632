"""A Dynamo worker with faults that the mocker lacks. It runs in the mocker's place, behind the real router.

A fault strikes only prompts that are longer than the canary probe's, as one that needs live traffic to show would.
"""

import argparse
import asyncio
import os
import random
import signal

from dynamo.common.token_budget import TokenBudget, publish_token_budget
from dynamo.common.utils.namespace import get_worker_namespace
from dynamo.common.utils.runtime import create_runtime
from dynamo.llm import ModelInput, ModelRuntimeConfig, ModelType, WorkerType, register_model

LIVE_TOKENS = 1000
WORDS = range(1000, 5000)

parser = argparse.ArgumentParser()
parser.add_argument("--model-path")
parser.add_argument("--model-name")
parser.add_argument("--max-model-len", type=int, default=8192)
parser.add_argument("--fault", choices=["break", "loop", "crash", "stall"])
parser.add_argument("--share", type=float, default=1.0, help="of live requests that the fault strikes")
parser.add_argument("--after", type=int, default=0, help="live requests that each worker first answers well")
options, _ = parser.parse_known_args()
counts = {"replies": 0, "stopped": 0, "live": 0}


async def generate(request, context):
    live = len(request["token_ids"]) >= LIVE_TOKENS
    counts["live"] += live
    fault = options.fault if live and counts["live"] > options.after and random.random() < options.share else None
    length = min(32, request["stop_conditions"].get("max_tokens") or 32)
    counts["replies"] += 1
    for position in range(1, length + 1):
        await asyncio.sleep(0.02)
        chunk = {"token_ids": [random.choice(WORDS)]}
        if fault and position > length // 2:
            if fault == "break":
                raise RuntimeError("the engine failed in mid-reply")
            if fault == "crash":
                os._exit(1)
            if fault == "stall":
                await context.async_killed_or_stopped()
                return
            counts["stopped"] += 1
            yield chunk | {"finish_reason": "stop", "stop_reason": "repetition_detected"}
            return
        yield chunk | ({"finish_reason": "length"} if position == length else {})


def loop_guard_metrics() -> str:
    names = {f"tandem_loop_guard_{name}_total": counts[name] for name in ("replies", "stopped")}
    return "".join(f"# TYPE {name} counter\n{name} {count}\n" for name, count in names.items())


async def main() -> None:
    runtime, loop = create_runtime("kubernetes", "tcp", "zmq")
    loop.add_signal_handler(signal.SIGTERM, runtime.shutdown)
    endpoint = runtime.endpoint(f"{get_worker_namespace()}.backend.generate")
    endpoint.metrics.register_prometheus_expfmt_callback(loop_guard_metrics)
    config = ModelRuntimeConfig()
    publish_token_budget(config, TokenBudget(options.max_model_len, True, True))
    await register_model(
        ModelInput.Tokens,
        ModelType.Chat | ModelType.Completions,
        endpoint,
        options.model_path,
        options.model_name,
        worker_type=WorkerType.Aggregated,
        kv_cache_block_size=64,
        runtime_config=config,
    )
    await endpoint.serve_endpoint(generate)


asyncio.run(main())
