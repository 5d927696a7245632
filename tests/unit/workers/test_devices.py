"""GPUs by DRA, and NVLink racks."""

import pytest

from tandem.api import keys
from tandem.api.devices import DeviceClass, Slice, with_devices
from tandem.api.link_test import LinkTestStatus
from tandem.api.problems import Refusal
from tandem.api.site import Node
from tandem.cli.render import render
from tandem.manifests import link_test
from tandem.plan.live_warnings import spec_warnings
from tandem.sizing import catalog, fleet
from tests.unit.workers.building import deployment, env, frozen, main, node, on_main, pod, refusal, warned

BY_CLASS = keys.DEVICE_CLASS_PREFIX + "gpu.nvidia.com"
DRA = {"gpu": {"deviceClassName": "gpu.nvidia.com"}}
WHOLE = {"parallelism": {"tensor": 4}}
RACK = {"gpu": {"type": "gb200"}, "kvTransfer": {"transport": "NVLink"}, "prefill": WHOLE, "decode": WHOLE}
GPU_ONLY = "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"


def made(kind, **changes):
    return {child["metadata"]["name"]: child for child in render(deployment(**changes))[0] if child["kind"] == kind}


def own_claim(**resources):
    template = on_main(resources={"claims": [{"name": "gpu"}], **resources})
    template["podTemplate"]["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "mine"}]
    return template


def test_each_pool_claims_its_own_number_of_gpus():
    revision, templates = frozen(**DRA), made("ResourceClaimTemplate", **DRA)
    for role, count in (("prefill", 1), ("decode", 2)):
        [claim] = pod(revision, role)["resourceClaims"]
        [request] = templates[claim["resourceClaimTemplateName"]]["spec"]["spec"]["devices"]["requests"]
        assert (request["exactly"]["deviceClassName"], request["exactly"]["count"]) == ("gpu.nvidia.com", count)
        assert main(revision, role)["resources"]["claims"] == [{"name": claim["name"]}]
        assert "nvidia.com/gpu" not in str(main(revision, role)["resources"])
        assert pod(revision, role)["tolerations"][0]["key"] == "nvidia.com/gpu"


@pytest.mark.parametrize(
    "spec", [{"workers": own_claim(limits={"nvidia.com/gpu": None})}, DRA | {"workers": own_claim()}]
)
def test_the_users_own_claim_takes_the_place_of_tandems(spec):
    revision = frozen(**spec)
    assert pod(revision)["resourceClaims"] == [{"name": "gpu", "resourceClaimTemplateName": "mine"}]
    assert "nvidia.com/gpu" not in str(main(revision)["resources"]) and not made("ResourceClaimTemplate", **spec)
    assert warned(revision, "counts on it for 2 GPUs")


def test_a_claim_for_something_else_leaves_the_gpus_alone():
    nic = on_main(resources={"claims": [{"name": "nic"}]})
    assert main(frozen(workers=nic))["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert main(frozen(workers=nic, **DRA))["resources"]["claims"] == [{"name": "gpu"}, {"name": "nic"}]
    assert "contradicts" in refusal(workers=on_main(resources={"limits": {"nvidia.com/gpu": None}}))
    assert "contradicts the claim" in refusal(workers=on_main(resources={"limits": {"nvidia.com/gpu": 1}}), **DRA)


def test_one_pool_may_stay_on_the_device_plugin():
    revision = frozen(**DRA, prefill={"gpu": {"resourceName": "nvidia.com/gpu"}})
    assert [pool.device_class for pool in revision.resolved.pools.values()] == [None, "gpu.nvidia.com"]
    assert revision.name != frozen(**DRA).name


def test_the_planner_reads_the_type_and_the_size_of_a_node_from_its_devices():
    nodes = [node(gpus=0, **{BY_CLASS: 4}), node("NVIDIA-A10", 8)]
    placement = frozen(gpu=DRA["gpu"] | {"type": None}, nodes=nodes).resolved.pools["decode"]
    assert (placement.gpu_type, placement.gpus_per_node) == ("h200", 4)


def resource_slice(kinds, name="a", generation=1, driver="gpu.nvidia.com"):
    devices = [{"name": str(index), "attributes": {"type": {"string": kind}}} for index, kind in enumerate(kinds)]
    pool = {"name": name, "generation": generation}
    return Slice.of({"spec": {"driver": driver, "nodeName": name, "pool": pool, "devices": devices}})


def device_class(expression=GPU_ONLY, **spec):
    selectors = [{"cel": {"expression": expression}}]
    return DeviceClass.of({"metadata": {"name": "gpu.nvidia.com"}, "spec": {"selectors": selectors, **spec}})


def test_only_the_classs_devices_of_a_pools_latest_generation_count():
    slices = [resource_slice(["gpu"] * 8, generation=0), resource_slice(["gpu", "mig"]), resource_slice(["gpu"])]
    slices += [resource_slice(["gpu"], driver="other"), resource_slice(["mig"], "b")]
    nodes = with_devices([Node("a"), Node("b"), Node("c")], [device_class()], slices)
    assert [each.allocatable for each in nodes] == [{BY_CLASS: 2}, {}, {}]


def test_a_selector_that_is_not_understood_counts_too_many_rather_than_none():
    unknown = device_class('device.driver == "gpu.nvidia.com" && device.capacity["x"].memory.isInteger()')
    assert with_devices([Node("a")], [unknown], [resource_slice(["gpu", "mig"])])[0].allocatable == {BY_CLASS: 2}


@pytest.mark.parametrize(("plugin", "counted"), [(0, 2), (8, 8)])
def test_a_class_that_stands_for_the_extended_resource_counts_as_it_too(plugin, counted):
    classes, slices = [device_class(extendedResourceName="nvidia.com/gpu")], [resource_slice(["gpu"] * 2)]
    [found] = with_devices([Node("a", allocatable={"nvidia.com/gpu": plugin})], classes, slices)
    assert found.allocatable["nvidia.com/gpu"] == counted


def test_both_pools_claim_one_compute_domain():
    [domain] = made("ComputeDomain", **RACK).values()
    revision, template = frozen(**RACK), domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    for role in ("prefill", "decode"):
        assert pod(revision, role)["resourceClaims"] == [{"name": "nvlink", "resourceClaimTemplateName": template}]
        assert (
            env(revision, role)["UCX_CUDA_IPC_ENABLE_MNNVL"] == "y" and env(revision, role)["NCCL_MNNVL_ENABLE"] == "1"
        )
        assert "--enable-cumem-allocator" in main(revision, role)["args"]


def test_a_rack_needs_root_and_shuns_tcp_only_with_nics():
    plain, with_nics = frozen(**RACK), frozen(**RACK, nodes=[node("NVIDIA-GB200", 4, **{"rdma/ib": 4})])
    assert "tcp" in env(plain)["UCX_TLS"] and "runAsUser" not in main(plain)["securityContext"]
    assert "tcp" not in env(with_nics)["UCX_TLS"] and main(with_nics)["resources"]["limits"]["rdma/ib"] == "1"
    assert warned(frozen(**RACK, engine={"name": "sglang"}), "SGLang moves KV over NICs even in a rack")


def test_a_gpu_claim_is_not_taken_for_a_way_into_the_rack():
    spanning = frozen(**DRA, decode={"parallelism": {"tensor": 16}})
    assert env(spanning)["NCCL_MNNVL_ENABLE"] == "0"


def test_workers_in_one_rack_need_not_be_told_which():
    assert env(frozen(**RACK))["DYN_KV_TRANSFER_DOMAIN"] == "rack"
    one_rack = RACK | {"kvTransfer": {"transport": "NVLink", "topologyKey": keys.CLIQUE_LABEL}}
    assert "DYN_TOPOLOGY_ENABLED" not in env(frozen(**one_rack))


def test_replicas_fill_their_nodes_unless_told_otherwise():
    unsized = {"parallelism": dict.fromkeys(("tensor", "data", "pipeline"))}
    revision = frozen(**RACK | {"prefill": unsized, "decode": unsized})
    assert {pool.gpus_per_pod for pool in revision.resolved.pools.values()} == {4}
    assert warned(frozen(**RACK | {"prefill": {}}), "a node takes one worker, so 1 of its 4 GPUs")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gpu": {"type": "h200"}}, "NVLink does not join nodes of the h200"),
        ({"decode": {"parallelism": {"tensor": 4, "data": 20}}}, "larger than a rack of 72"),
        ({"kvTransfer": {"transport": "NVLink", "resources": {"vpc.amazonaws.com/efa": 1}}}, "cannot use EFA"),
    ],
)
def test_what_no_rack_can_do_is_refused(changes, message):
    assert message in refusal(**RACK | changes)


def test_sizing_knows_that_a_rack_is_faster_than_its_nics():
    def service(transport):
        sizes = {"parallelism": {"tensor": 1, "data": 16, "expert": 16}}
        spec = RACK | {"model": {"name": "deepseek-ai/DeepSeek-R1"}, "prefill": sizes, "decode": sizes}
        spec["kvTransfer"] = {"transport": transport}
        facts = catalog.lookup("deepseek-ai/DeepSeek-R1")
        return fleet.service_of(deployment(**spec).spec, facts, frozen(**spec).resolved.pools)

    rack, nics = service("NVLink"), service("RDMA")
    assert rack.transfer.seconds < nics.transfer.seconds / 10
    assert rack.servers["decode"].replica.decode_seconds(64) < 0.8 * nics.servers["decode"].replica.decode_seconds(64)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_link_test_stays_in_one_rack_and_takes_the_way_that_kv_will(engine):
    revision, record = frozen(**RACK, engine={"name": engine}), LinkTestStatus.model_construct(start_time="", inputs={})
    for job in link_test.build_jobs(deployment().metadata, revision, record, 60, beside_workers=False):
        spec = job["spec"]["template"]["spec"]
        [term] = spec["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        assert term["topologyKey"] == keys.CLIQUE_LABEL and spec["resourceClaims"] == pod(revision)["resourceClaims"]
        assert ("UCX_CUDA_IPC_ENABLE_MNNVL" in str(spec)) == (engine == "vllm")


def test_one_term_holds_a_replica_to_its_rack_since_the_scheduler_ands_them():
    def terms(key):
        spanning = {"decode": {"parallelism": {"tensor": 8}}, "kvTransfer": {"transport": "NVLink", "topologyKey": key}}
        return pod(frozen(**RACK | spanning))["affinity"]["podAffinity"][
            "requiredDuringSchedulingIgnoredDuringExecution"
        ]

    assert [term.get("matchLabelKeys") for term in terms("")] == [[keys.REPLICA_LABEL]]
    assert [term.get("matchLabelKeys") for term in terms(keys.CLIQUE_LABEL)] == [None]
    with pytest.raises(Refusal, match="use a nodeSelector"):
        terms("topology.kubernetes.io/zone")


def test_a_lone_pool_on_one_node_is_not_grown_for_a_rack_that_it_does_not_use():
    unsized = {"parallelism": dict.fromkeys(("tensor", "data", "pipeline"))}
    revision = frozen(**RACK | {"model": {"name": "Qwen/Qwen3-8B"}, "prefill": None, "decode": unsized})
    assert revision.resolved.pools["decode"].layout.gpus == 1 and "resourceClaims" not in pod(revision)


@pytest.mark.parametrize(
    ("decode", "key", "short"),
    [
        ({"parallelism": {"tensor": 16}, "replicas": 2}, "", None),
        ({"parallelism": {"tensor": 32}}, "", "room for 0 of 1 replicas of 8 whole nodes"),
        ({"parallelism": {"tensor": 16}, "replicas": 2}, keys.CLIQUE_LABEL, "room for 1 of 2"),
        ({"parallelism": {"tensor": 1}, "replicas": 20}, "", "room for 11 of 20"),
    ],
)
def test_replicas_that_two_racks_of_six_cannot_hold_draw_a_warning(decode, key, short):
    labels = [{"nvidia.com/gpu.product": "NVIDIA-GB200", keys.CLIQUE_LABEL: rack} for rack in "ab" * 6]
    nodes = [Node(str(index), each, {"nvidia.com/gpu": 4}) for index, each in enumerate(labels)]
    spec = RACK | {"decode": decode, "kvTransfer": {"transport": "NVLink", "topologyKey": key}}
    said = " ".join(spec_warnings(deployment(**spec).spec, frozen(**spec), nodes))
    assert short in said if short else "racks have room" not in said


def test_a_shared_claim_replaces_the_template_whole():
    shared = [{"name": "gpu", "resourceClaimName": "mine"}]
    assert pod(frozen(**DRA, workers={"podTemplate": {"spec": {"resourceClaims": shared}}}))["resourceClaims"] == shared
