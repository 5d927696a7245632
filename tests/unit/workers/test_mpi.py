import json
import os
import subprocess
import sys

from tandem.manifests import packing, scripts
from tandem.manifests.workloads import serving_members
from tests.unit.workers.building import flag, frozen, main

WIDE = {"engine": {"name": "trtllm"}, "gpu": {"perNode": 4}, "decode": {"parallelism": {"tensor": 8}}}


def scripts_of(revision, role):
    return [name for name, _ in packing.unpack(json.dumps(main(revision, role)["command"]))]


def test_only_a_replica_that_spans_nodes_starts_under_mpi_with_a_rank_for_each_gpu():
    revision = frozen(**WIDE)
    assert (scripts_of(revision, "prefill"), scripts_of(revision, "decode")) == (["supervise"], ["supervise", "mpi"])
    assert main(revision)["command"][-6:] == ["2", "4", "trtllm-llmapi-launch", "python3", "-m", "dynamo.trtllm"]
    assert serving_members(revision, "decode") == 1
    assert main(revision)["securityContext"] == main(revision, "prefill")["securityContext"]


def test_the_gpus_of_each_pod_share_its_offload():
    revision = frozen(**WIDE, kvCache={"offload": {"cpuMemory": "64Gi"}})
    for role, gpus in {"prefill": 1, "decode": 4}.items():
        options = json.loads(flag(revision, "--override-engine-args", role))
        assert options["kv_cache_config"]["host_cache_size"] * gpus == 64 * 2**30
        assert main(revision, role)["resources"]["requests"]["memory"] == f"{64 + 8 * gpus}Gi"


def test_an_image_without_mpi_is_told_so():
    _, *arguments = scripts.command("mpi", 29500, 2, 4, "launcher", "python3")
    env = os.environ | {"PATH": "", "TANDEM_RANK": "0"}
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "needs mpirun" in done.stderr
