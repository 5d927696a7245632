"""From `kvTransfer` and the nodes to NICs, capabilities and environment."""

import json

import pytest

from tandem.api.site import DEFAULT_IMAGES, Site
from tests.unit.workers.building import (
    REAL_ENGINES,
    env,
    flag,
    frozen,
    main,
    node,
    on_main,
    pod,
    refusal,
    warned,
    with_env,
)

EFA = "vpc.amazonaws.com/efa"
RDMA = {"transport": "RDMA", "resources": {"rdma/ib": 1}}


@pytest.mark.parametrize("engine", REAL_ENGINES)
def test_rdma_gets_its_nic_and_locked_memory_and_has_no_tcp_to_fall_back_on(engine):
    revision = frozen(engine={"name": engine}, kvTransfer=RDMA)
    for role in revision.templates:
        transports = set(env(revision, role)["UCX_TLS"].split(","))
        assert {"rc", "cuda_copy", "cuda_ipc"} <= transports
        assert "tcp" not in transports
        assert main(revision, role)["resources"]["limits"]["rdma/ib"] == "1"
        assert main(revision, role)["securityContext"]["capabilities"]["add"] == ["IPC_LOCK", "DAC_OVERRIDE"]
        assert main(revision, role)["securityContext"]["runAsUser"] == 0


def test_nothing_else_runs_as_root():
    own_capability = on_main(securityContext={"capabilities": {"add": ["IPC_LOCK"]}})
    assert "runAsUser" not in json.dumps(pod(frozen(kvTransfer={"transport": "TCP"}, workers=own_capability)))
    assert "runAsUser" not in json.dumps([pod(frozen()), pod(frozen(kvTransfer=RDMA))["initContainers"]])
    assert "runAsUser" not in json.dumps(pod(frozen(kvTransfer=RDMA, engine={"name": "mocker"})))


@pytest.mark.parametrize("context", [{"runAsNonRoot": True}, {"runAsUser": 1000}])
@pytest.mark.parametrize("level", ["pod", "container"])
def test_a_users_wish_not_to_run_as_root_stands_with_a_warning(context, level):
    written = {"securityContext": context}
    revision = frozen(
        kvTransfer=RDMA, workers={"podTemplate": {"spec": written}} if level == "pod" else on_main(**written)
    )
    assert main(revision)["securityContext"].get("runAsUser") != 0
    assert main(revision)["securityContext"]["capabilities"]["add"] == ["IPC_LOCK"]
    assert warned(revision, "LimitMEMLOCK=infinity")


def test_where_the_nodes_lift_the_limit_a_template_can_do_without_root_and_capabilities():
    revision = frozen(kvTransfer=RDMA, workers=on_main(securityContext={"capabilities": {"add": None}}))
    assert main(revision)["securityContext"] == main(frozen())["securityContext"]
    assert not revision.warnings


def test_nccl_leaves_nvlink_between_nodes_alone_unless_the_template_provides_for_it():
    def setting(role="decode", **changes):
        return env(frozen(kvTransfer=RDMA, gpu={"perNode": 1}, **changes), role).get("NCCL_MNNVL_ENABLE")

    assert (setting(), setting("prefill")) == ("0", None)
    assert setting(decode=on_main(resources={"claims": [{"name": "compute-domain"}]})) is None
    assert setting(workers=with_env("NCCL_MNNVL_ENABLE", "1")) == "1"


@pytest.mark.parametrize("engine", REAL_ENGINES)
def test_the_default_image_follows_the_pods_onto_efa_and_off_it(engine):
    revision, images = None, []
    for transport in ("TCP", "EFA", "RDMA"):
        revision = frozen(engine={"name": engine}, kvTransfer={"transport": transport}, previous=revision)
        images.append(main(revision)["image"])
        assert not warned(revision, "spec.engine.image")
    plain = DEFAULT_IMAGES[engine]
    assert images == [plain, f"{plain}-efa", plain]


def test_an_image_that_someone_chose_is_kept_on_efa():
    def on_efa(mirrored, **changes):
        revision = frozen(kvTransfer={"transport": "EFA"}, site=Site(DEFAULT_IMAGES | {"vllm": mirrored}), **changes)
        return main(revision)["image"], warned(revision, "EFA needs AWS's libfabric")

    assert on_efa("mirror/default:1") == ("mirror/default:1", True)
    assert on_efa("mirror/vllm:1-efa") == ("mirror/vllm:1-efa", False)
    assert on_efa("mirror/vllm:1", engine={"image": "mine"}) == ("mine", False)
    assert on_efa("mirror/vllm:1", engine={"name": "mocker"}) == (DEFAULT_IMAGES["mocker"], False)
    earlier = frozen(kvTransfer={"transport": "EFA"}, site=Site(DEFAULT_IMAGES | {"vllm": "old:1"}))
    assert on_efa(DEFAULT_IMAGES["vllm"], previous=earlier, drainTimeout="1m") == ("old:1", True)


@pytest.mark.parametrize("transports", ["rc,tcp", "all", "^cuda_ipc", "", "RC, TCP"])
def test_a_template_cannot_let_tcp_back_in(transports):
    assert "fall back to TCP" in refusal(kvTransfer=RDMA, workers=with_env("UCX_TLS", transports))


@pytest.mark.parametrize("transports", ["dc,cuda", "^tcp"])
def test_a_template_may_choose_other_rdma_transports(transports):
    assert env(frozen(kvTransfer=RDMA, workers=with_env("UCX_TLS", transports)))["UCX_TLS"] == transports


def test_devices_reach_nixl_and_between_nodes_nccl_too():
    revision = frozen(kvTransfer=RDMA | {"devices": ["mlx5_0:1", "mlx5_1:1"]}, gpu={"perNode": 1})
    assert env(revision, "prefill")["UCX_NET_DEVICES"] == "mlx5_0:1,mlx5_1:1"
    assert "NCCL_NET" not in env(revision, "prefill")
    assert (env(revision)["NCCL_NET"], env(revision)["NCCL_IB_HCA"]) == ("IB", "=mlx5_0:1,mlx5_1:1")


def test_efa_moves_every_engine_to_libfabric():
    vllm, sglang, trtllm = (frozen(engine={"name": name}, kvTransfer={"transport": "EFA"}) for name in REAL_ENGINES)
    assert json.loads(flag(vllm, "--kv-transfer-config"))["kv_connector_extra_config"] == {"backends": ["LIBFABRIC"]}
    assert (
        env(sglang)["SGLANG_DISAGGREGATION_NIXL_BACKEND"] == env(trtllm)["TRTLLM_NIXL_KVCACHE_BACKEND"] == "LIBFABRIC"
    )
    assert (env(vllm)["FI_PROVIDER"], main(vllm)["resources"]["limits"][EFA]) == ("efa", "1")
    assert "kvTransfer.transport" in refusal(kvTransfer={"transport": "EFA"}, decode=with_env("FI_PROVIDER", "tcp"))


@pytest.mark.parametrize(
    ("nodes", "transport", "resources"),
    [
        ([node(**{"rdma/shared": 63})], "RDMA", {"rdma/shared": 1}),
        ([node(**{EFA: 32})], "EFA", {EFA: 4}),
        ([node(), node("NVIDIA-A100-SXM4-80GB", **{"rdma/ib": 8})], "TCP", {}),
        ([node(**{"rdma/ib": 0})], "TCP", {}),
        (None, "TCP", {}),
    ],
)
def test_auto_reads_the_nodes_of_the_right_type_and_says_what_it_chose(nodes, transport, resources):
    revision = frozen(kvTransfer=None, nodes=nodes)
    fabric = revision.resolved.fabric
    assert (fabric.transport, fabric.resources) == (transport, resources)
    assert "nodes" in fabric.why
    assert warned(revision, "Auto chose TCP") == (transport == "TCP")


def test_a_pods_share_of_efa_adapters_follows_its_gpus():
    nodes, big = [node(**{EFA: 32})], {"parallelism": {"tensor": 8}}
    first = frozen(kvTransfer=None, nodes=nodes, prefill=big, decode=big)
    assert first.resolved.fabric.resources == {EFA: 32}
    assert frozen(kvTransfer=None, nodes=nodes, previous=first).resolved.fabric.resources == {EFA: 4}


def test_auto_guesses_nothing_from_no_nodes_and_a_lone_pod_needs_no_fabric():
    assert "set RDMA, EFA or TCP" in refusal(kvTransfer=None, nodes=[])
    assert frozen(kvTransfer=None, nodes=[], prefill=None).resolved.fabric is None
    assert frozen(kvTransfer=RDMA | {"transport": "Auto"}, nodes=[]).resolved.fabric.transport == "RDMA"


def test_rdma_without_a_nic_is_a_warning():
    assert warned(frozen(kvTransfer={"transport": "RDMA"}), "no NIC is requested")
    assert not frozen(kvTransfer={"transport": "RDMA", "resources": {}}).warnings


def test_a_topology_key_ties_each_pool_to_both():
    revision = frozen(kvTransfer={"topologyKey": "fabric"})
    assert pod(revision, "prefill")["affinity"] == pod(revision)["affinity"]
    [term] = pod(revision)["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    [roles] = term["labelSelector"]["matchExpressions"]
    assert term["topologyKey"] == "fabric"
    for template in revision.templates.values():
        assert term["labelSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
        assert template["metadata"]["labels"][roles["key"]] in roles["values"]


@pytest.mark.parametrize("name", ["nvidia.com/gpu", "memory"])
def test_transfer_resources_cannot_replace_the_pods_own(name):
    assert f"{name} is not a NIC" in refusal(kvTransfer={"transport": "RDMA", "resources": {name: 4}})


def test_rdma_on_efa_adapters_draws_a_warning():
    assert warned(frozen(kvTransfer={"transport": "RDMA", "resources": {EFA: 4}}), "set EFA")
