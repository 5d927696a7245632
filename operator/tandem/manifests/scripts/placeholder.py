"""Announces a worker that never comes. Any arguments are those of a Python program to run beside it.

Dynamo sends nothing to a namespace that lacks one of its announced workers, but still builds its routes there. So
while the live routers see this announcement, they can reach a revision but send it no new request.
"""

import asyncio
import os
import sys


async def announce() -> None:
    from dynamo.llm import ModelInput, ModelType, WorkerType, register_model
    from dynamo.runtime import DistributedRuntime

    runtime = DistributedRuntime(asyncio.get_running_loop(), "kubernetes", "tcp")
    endpoint = runtime.endpoint(os.environ["DYN_NAMESPACE"] + ".placeholder.generate")
    await register_model(
        ModelInput.Tokens,
        ModelType.Empty,
        endpoint,
        "placeholder",
        model_name=os.environ["TANDEM_SERVED_NAME"],
        worker_type=WorkerType.Encode,
        needs=[[WorkerType.Aggregated]],
        skip_model_assets=True,
    )
    await asyncio.Event().wait()


if __name__ == "__main__":
    if sys.argv[1:] and os.fork():
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
    # It registers under the pod's name, which is where the live routers look.
    os.environ["DYN_KUBE_DISCOVERY_MODE"] = "pod"
    asyncio.run(announce())
