"""Pulling ahead, the compile cache and the start-up table, with a real API server, Job controller and scheduler."""

import re
from datetime import datetime

from tandem.api import keys
from tandem.sandbox.runner.container import LOAD_ANNOTATION
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import bound_claim, edit, serve, status, uids, workers
from tests.integration.test_commands import tandem

COMPILER = """
import os, pathlib, sys
if sys.orig_argv[1:3] == ["-m", "dynamo.mocker"]:
    kernel = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "kernel")
    print("kernel reused" if kernel.exists() else "kernel compiled")
    kernel.parent.mkdir(parents=True, exist_ok=True)
    kernel.write_text("code")
"""
"""The mocker compiles nothing by itself."""


def test_an_image_is_pulled_before_a_replica_is_freed_and_gets_kernels_of_its_own(ns, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(COMPILER)
    bound_claim(ns, "kernels")
    main = {"name": "main", "env": [{"name": "PYTHONPATH", "value": str(tmp_path)}]}
    serve(
        ns,
        engine={"name": "mocker", "compileCache": {"claimName": "kernels"}},
        workers={"podTemplate": {"spec": {"containers": [main]}}},
        gpu={"budget": 1, "type": "h200"},
        rollout={"allowDowntime": True},
        prefill=None,
    )
    (first,) = workers(ns)
    wait_until(lambda: "compile cache: saved 1 files" in ns.logs(first), "the kernel to be saved")
    ns.delete("pod", first["metadata"]["name"], grace=0)
    (second,) = wait_until(
        lambda: [pod for pod in ns.pods("chat", "decode", ready=True) if uids([pod]) != uids([first])]
    )
    assert "kernel compiled" in ns.logs(first) and "kernel reused" in ns.logs(second)
    assert "kernel compiled" not in ns.logs(second)

    edit(ns, engine={"image": "missing"})
    ns.wait_for("chat", "Stalled", reason="ImagePullFailed")
    node = second["spec"]["nodeName"]
    assert re.match(
        f"node {node}: image missing cannot be pulled: .*not found", ns.condition("chat", "Stalled")["message"]
    )
    (puller,) = ns.pods("chat", keys.PULL)
    assert puller["spec"]["nodeName"] == node and "nvidia.com/gpu" not in str(puller["spec"]["containers"])
    assert uids(ns.pods("chat", "decode", ready=True)) == uids(workers(ns)) == uids([second])

    edit(ns, engine={"image": "pull-3s"})
    revision = ns.wait_for("chat")["status"]["currentRevision"]
    (third,) = ns.pods("chat", "decode", ready=True)
    assert "kernel compiled" in ns.logs(third)
    wait_until(lambda: not ns.list("job") and not ns.pods("chat", keys.PULL), "the pull's Job and pod to go")

    def first_write(name):
        writes = (one for one in ns.audit(writes=True) if one["objectRef"]["resource"] in ("pods", "jobs"))
        found = next(one for one in writes if one["verb"] == "patch" and one["objectRef"]["name"].startswith(name))
        return datetime.fromisoformat(found["requestReceivedTimestamp"])

    # The operator marks the pod that it is about to free.
    assert (first_write(second["metadata"]["name"]) - first_write(f"chat-pull-{revision}")).total_seconds() >= 3


def test_status_breaks_a_start_into_its_phases(ns):
    fetch = {"name": "fetch", "image": "python", "command": ["python3", "-c", "import time; time.sleep(2)"]}
    template = {"metadata": {"annotations": {LOAD_ANNOTATION: "1"}}, "spec": {"initContainers": [fetch]}}
    serve(ns, engine={"name": "mocker", "image": "pull-4s"}, prefill=None, decode={"podTemplate": template})
    pool = status(ns)["pools"]["decode"]
    phases = [pool["startup"][f"{phase}Seconds"] for phase in ("scheduling", "image", "weights", "engine")]
    assert all(taken >= least for taken, least in zip(phases, (0, 4, 2, 1), strict=True)), phases
    assert sum(phases) == pool["startupSeconds"]
    code, text = tandem(ns.sandbox.kubeconfig, "status", "chat", "-n", ns.name)
    assert code == 0 and f"decode {' '.join(f'{taken}s' for taken in phases)} " in text, text
