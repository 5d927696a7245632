"""The GPU table, and how its entries are spelled by people and by node labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tandem.api.base import Json
from tandem.api.site import Node

GIB = 2**30


@dataclass(frozen=True)
class Gpu:
    memory_gib: float
    """What the driver reports, which is less than the name on the box."""
    bandwidth: float
    """Memory bandwidth, GB/s."""
    tflops: float
    """Dense, 16-bit."""
    link: float
    """To another GPU of the node, GB/s each way."""
    network: float
    """Per GPU to another node on the usual RDMA fabric, GB/s each way."""
    narrowest: int
    """The fewest bits of a float that it multiplies natively."""
    per_node: int = 8
    per_rack: int = 0
    """GPUs that NVLink joins across nodes, if it does."""

    @property
    def memory(self) -> float:
        return self.memory_gib * GIB


GPUS = {
    "a10": Gpu(22.5, 600, 125, 16, 12.5, 16),
    "a30": Gpu(24, 933, 165, 16, 12.5, 16),
    "l4": Gpu(22.5, 300, 121, 16, 12.5, 8),
    "l40": Gpu(45, 864, 181, 16, 25, 8),
    "l40s": Gpu(45, 864, 362, 16, 25, 8),
    "rtx-pro-6000": Gpu(95.6, 1597, 468, 32, 50, 4),
    "a100": Gpu(80, 2039, 312, 300, 25, 16),
    "a100-40gb": Gpu(40, 1555, 312, 300, 25, 16),
    "a100-pcie": Gpu(80, 1935, 312, 16, 25, 16),
    "h20": Gpu(95.6, 4000, 148, 450, 50, 8),
    "h100": Gpu(79.6, 3350, 989, 450, 50, 8),
    "h100-pcie": Gpu(79.6, 2000, 756, 32, 50, 8),
    "h100-nvl": Gpu(93.6, 3900, 835, 32, 50, 8),
    "h200": Gpu(140.4, 4800, 989, 450, 50, 8),
    "h200-nvl": Gpu(140.4, 4800, 835, 32, 50, 8),
    "gh200": Gpu(95.6, 4000, 989, 450, 50, 8, per_node=1),
    "b200": Gpu(179, 7700, 2250, 900, 50, 4),
    "b300": Gpu(268.6, 7750, 2250, 900, 100, 4),
    "gb200": Gpu(185, 8000, 2500, 900, 50, 4, per_node=4, per_rack=72),
    "gb300": Gpu(277.5, 8000, 2500, 900, 100, 4, per_node=4, per_rack=72),
}
HOPPER = ("h20", "h100", "h100-pcie", "h100-nvl", "h200", "h200-nvl", "gh200")
BLACKWELL = ("b200", "b300", "gb200", "gb300")

# Label values known in advance, so that pods also keep off nodes of another type that do not exist yet.
_AWS_NAMES = "t4 v100 a10g l4 l40s a100 h100 h200 b200 b300"
_LABELS = {
    "nvidia.com/gpu.product": """Tesla-T4 NVIDIA-A10 NVIDIA-A10G NVIDIA-A30 NVIDIA-L4 NVIDIA-L40 NVIDIA-L40S
        NVIDIA-A100-SXM4-40GB NVIDIA-A100-PCIE-40GB NVIDIA-A100-SXM4-80GB NVIDIA-A100-80GB-PCIe NVIDIA-H20
        NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe NVIDIA-H100-NVL NVIDIA-H200 NVIDIA-H200-NVL NVIDIA-GH200-480GB
        NVIDIA-B200 NVIDIA-B300-SXM6-AC NVIDIA-GB200 NVIDIA-GB300 NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition""",
    "cloud.google.com/gke-accelerator": """nvidia-tesla-t4 nvidia-l4 nvidia-tesla-a100 nvidia-a100-80gb nvidia-h100-80gb
        nvidia-h100-mega-80gb nvidia-h200-141gb nvidia-b200 nvidia-gb200 nvidia-gb300 nvidia-rtx-pro-6000""",
    "karpenter.k8s.aws/instance-gpu-name": _AWS_NAMES,
    "eks.amazonaws.com/instance-gpu-name": _AWS_NAMES,
    "k8s.amazonaws.com/accelerator": "",
    "gpu.nvidia.com/class": "",
}
_MODEL = re.compile(r"(?<![a-z0-9])(g?[bh][1-3]00|a100|a10|a30|h20|l40s|l40|l4)(?=$|-|g\b|sxm|pcie|nvl)")


def _slug(word: str) -> str:
    return "-".join(
        part for part in re.findall(r"[a-z0-9]+", word.lower()) if part not in ("nvidia", "tesla", "shared")
    )


@lru_cache(maxsize=1024)
def canonical(word: str) -> str:
    """The table's key for any usual spelling. An unknown GPU, or a MIG slice, keeps its own name in lower case."""
    slug = _slug(word) or word.lower()
    if "mig" in slug.split("-"):
        return slug
    if re.search(r"pro-?6000", slug):
        return "rtx-pro-6000"
    if not (found := _MODEL.search(re.sub(r"\b(g?[abhl])-(?=\d)", r"\1", slug))):
        return slug
    # On GKE the plain name is the 40 GB card.
    small = re.search(r"\b40(g|\b)", slug) or word == "nvidia-tesla-a100"
    variant = "40gb" if small else "pcie" if "pcie" in slug else "nvl" if re.search("nvl(?!ink)", slug) else ""
    return next((key for key in (f"{found[1]}-{variant}", found[1]) if key in GPUS), slug)


def is_bare(word: str) -> bool:
    """Whether `word` names a family, such as `a100`, and says nothing of the variant."""
    return _slug(word) == canonical(word) == family(canonical(word))


def family(key: str) -> str:
    return key.split("-", maxsplit=1)[0] if key in GPUS else key


def node_label(labels: Mapping[str, str]) -> str | None:
    return next((labels[key] for key in _LABELS if labels.get(key)), None)


def node_type(labels: Mapping[str, str]) -> str | None:
    label = node_label(labels)
    return canonical(label) if label else None


@lru_cache(maxsize=1024)
def suits(gpu_type: str, label: str) -> bool:
    """Whether a node with this label value can run what was sized for `gpu_type`."""
    wanted, found = canonical(gpu_type), canonical(label)
    if wanted not in GPUS or found not in GPUS:
        return wanted == found or (wanted not in GPUS and set(wanted.split("-")) <= set(_slug(label).split("-")))
    if family(wanted) != family(found):
        return False
    if wanted == found or is_bare(label):
        return True
    return wanted == family(wanted) and GPUS[found].memory >= GPUS[wanted].memory


def node_affinity(gpu_type: str | None, nodes: Sequence[Node] | None) -> Json | None:
    """Keeps pods off nodes that are labelled as another type. `NotIn` still admits unlabelled and future nodes."""
    if not gpu_type:
        return None
    expressions = []
    for key, known in _LABELS.items():
        values = {*known.split(), *(node.labels[key] for node in nodes or () if node.labels.get(key))}
        if others := sorted(value for value in values if not suits(gpu_type, value)):
            expressions.append({"key": key, "operator": "NotIn", "values": others})
    return {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": expressions}]}
    }
