"""Announces a worker that never comes. Any arguments are those of a Python program to run beside it.

Dynamo sends nothing to a namespace that lacks one of its announced workers, but still builds its routes there. So
while the live routers see this announcement, they can reach a revision but send it no new request.
"""

import asyncio
import os
import sys
from functools import partial


async def announce() -> None:
    from dynamo.llm import ModelInput, ModelType, WorkerType, register_model
    from dynamo.runtime import DistributedRuntime

    runtime = DistributedRuntime(asyncio.get_running_loop(), "kubernetes", "tcp")
    endpoint = runtime.endpoint(os.environ["DYN_NAMESPACE"] + ".placeholder.generate")
    register = partial(
        register_model,
        ModelInput.Tokens,
        ModelType.Empty,
        endpoint,
        "placeholder",
        worker_type=WorkerType.Encode,
        needs=[[WorkerType.Aggregated]],
        skip_model_assets=True,
    )
    await register(model_name=os.environ["TANDEM_SERVED_NAME"])
    for name in os.environ.get("TANDEM_ADAPTERS", "").split():  # A router judges each one's workers by themselves.
        await register(model_name=name, lora_name=name, base_model_path="placeholder")
    await asyncio.Event().wait()


if __name__ == "__main__":
    if sys.argv[1:] and os.fork():
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
    # It registers under the pod's name, which is where the live routers look.
    os.environ["DYN_KUBE_DISCOVERY_MODE"] = "pod"
    asyncio.run(announce())
