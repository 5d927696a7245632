import pytest

from tandem.api.revision import Layout, Placement
from tandem.sizing.gpus import GPUS, canonical, node_affinity, node_type
from tests.unit.sizing.specs import node, planned, refused, warned

GKE, KARPENTER = "cloud.google.com/gke-accelerator", "karpenter.k8s.aws/instance-gpu-name"


@pytest.mark.parametrize(
    ("key", "spellings"),
    [
        ("h100", "H100, h100_sxm, H100-SXM5-80GB, NVIDIA H100 80GB HBM3, nvidia-h100-mega-80gb, H-100, h100sxm"),
        ("h100", "H100_NVLINK_80GB, H100 NVLink"),
        ("h100-nvl", "NVIDIA-H100-NVL, H100NVL"),
        ("h200", "NVIDIA-H200, nvidia-h200-141gb, NVIDIA-H200-SHARED"),
        ("a100", "A100, NVIDIA-A100-SXM4-80GB, nvidia-a100-80gb"),
        ("a100-40gb", "NVIDIA-A100-PCIE-40GB, nvidia-tesla-a100, a100 40G, A100_40"),
        ("a10", "A10G, NVIDIA-A10"),
        ("l4", "nvidia-l4"),
        ("l40s", "NVIDIA-L40S"),
        ("gb200", "GB200 NVL72, NVIDIA-GB200"),
        ("b300", "NVIDIA-B300-SXM6-AC"),
        ("rtx-pro-6000", "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition, rtx_pro_6000_server"),
    ],
)
def test_usual_spellings_name_one_gpu(key, spellings):
    assert {canonical(word) for word in spellings.split(", ")} == {key}


def test_every_key_names_itself():
    assert [canonical(key) for key in GPUS] == list(GPUS)


@pytest.mark.parametrize("word", ["NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", "NVIDIA-RTX-A1000", "MI300X", "Tesla-T4"])
def test_slices_and_strangers_are_not_taken_for_a_known_gpu(word):
    assert canonical(word) not in GPUS


def test_a_node_is_typed_by_any_known_label():
    assert [node_type(labels) for labels in ({GKE: "nvidia-l4"}, {KARPENTER: "h200"}, {})] == ["l4", "h200", None]


def admits(affinity, labels):
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert {rule["operator"] for rule in term["matchExpressions"]} == {"NotIn"}
    return all(labels.get(rule["key"]) not in rule["values"] for rule in term["matchExpressions"])


def test_affinity_bars_other_types_and_admits_unlabelled_and_future_nodes():
    affinity = node_affinity("a100", [node("Acme-9000")])
    barred = [node("Acme-9000"), node("NVIDIA-H200"), node("NVIDIA-A100-SXM4-40GB"), node("nvidia-l4", label=GKE)]
    admitted = [node(None), node("NVIDIA-A100-SXM4-80GB"), node("a100", label=KARPENTER), node("A100-New-Spelling")]
    assert [admits(affinity, each.labels) for each in barred + admitted] == [False] * 4 + [True] * 4


def test_affinity_for_an_unknown_type_admits_its_own_nodes():
    own = node("AMD-Instinct-MI300X-OAM")
    assert admits(node_affinity("mi300x", [own]), own.labels)


def test_type_and_node_size_come_from_the_nodes():
    pool = planned(gpu={}, nodes=[node("NVIDIA-H200", 4), node(None, 0)]).pools["decode"]
    assert (pool.gpu_type, pool.gpus_per_node) == ("h200", 4)


def test_a_family_name_means_the_variant_that_the_cluster_has():
    nodes = [node("NVIDIA-A100-SXM4-40GB")]
    assert planned(gpu="a100", nodes=nodes).pools["decode"].gpu_type == "a100-40gb"
    assert planned(gpu="a100-80gb", nodes=nodes).pools["decode"].gpu_type == "a100"


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (None, "cannot be read"),
        ((), "no node offers nvidia.com/gpu"),
        ([node("NVIDIA-H200"), node("NVIDIA-L4")], "h200, l4"),
        ([node(None)], "cannot be read"),
    ],
)
def test_the_type_is_asked_for_and_never_guessed(nodes, cause):
    problem = refused(gpu={}, nodes=nodes)
    assert problem.path == "spec.gpu.type"
    assert cause in problem.message


def test_an_earlier_revision_stands_in_for_nodes_that_are_gone():
    earlier = Placement(layout=Layout(), gpu_type="h200", gpus_per_node=4)
    assert planned(gpu={}, nodes=(), previous={"decode": earlier}).pools["decode"] == earlier


def test_an_unknown_gpu_needs_sizes_and_then_only_warns():
    assert "h200" in refused(gpu="mi300x").message
    assert warned(planned(gpu="mi300x", decode={"tensor": 2}), "memory was not checked")
