"""Starts the canary's router, and beside it announces a worker that never comes. Arguments: those of Python.

Dynamo sends nothing to a namespace that lacks one of its announced workers, but still builds its routes there. So
while the live routers see this announcement, they get ready for the new revision without sending it a request.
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
    if os.fork():
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
    # It registers under the pod's name, which is where the live routers look.
    os.environ["DYN_KUBE_DISCOVERY_MODE"] = "pod"
    asyncio.run(announce())
