"""`spec.encode`, `spec.prefill` and `spec.decode`: one pool of workers."""

from typing import Annotated, Literal

from pydantic import Field

from tandem.api.base import Rule, Written
from tandem.api.fields import Arguments, FreeForm, ObjectName, Percent, ResourceName
from tandem.api.schedule import MAX_SCHEDULES, Schedule

MAX_REPLICAS = 4096
AllToAll = Literal["AllGather", "DeepEP", "NVLink"]
Size = Annotated[int, Field(ge=1, le=1024)]


class Autoscaling(Written):
    mode: Literal["Builtin", "External"] = "Builtin"
    """`External`: an HPA, KEDA or `kubectl scale` drives the InferencePoolScale `<name>-<role>`."""
    min_replicas: Annotated[int, Field(ge=0, le=MAX_REPLICAS)] = 1
    """0 lets the deployment sleep after `idleTimeout`, and is allowed only if every pool has 0."""
    max_replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)]
    """The most replicas that the pool may have."""
    target_gpu_utilization_percentage: Percent | None = Field(None, alias="targetGPUUtilizationPercentage")
    """Mean GPU utilization to hold. A decode pool grows on it only if queue, KV use or ITL agree."""
    target_queue_depth: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Waiting requests per replica to hold."""
    target_kv_cache_utilization_percentage: Percent | None = Field(None, alias="targetKVCacheUtilizationPercentage")
    """Mean share of the KV cache in use to hold."""
    schedules: Annotated[list[Schedule], Field(max_length=MAX_SCHEDULES)] = Field(default_factory=list)
    """Higher floors for known peaks. Replicas start early enough to be ready."""

    rules = (
        Rule(
            "!has(self.minReplicas) || self.minReplicas <= self.maxReplicas",
            lambda a: a.min_replicas <= a.max_replicas,
            "must not exceed maxReplicas",
            "minReplicas",
        ),
        Rule(
            "!has(self.mode) || self.mode != 'External' || !(has(self.targetGPUUtilizationPercentage)"
            " || has(self.targetQueueDepth) || has(self.targetKVCacheUtilizationPercentage))",
            lambda a: (
                a.mode != "External"
                or not (
                    a.target_gpu_utilization_percentage
                    or a.target_queue_depth
                    or a.target_kv_cache_utilization_percentage
                )
            ),
            "with External the targets belong to your HPA or KEDA; remove them here",
            "mode",
        ),
        Rule(
            "!has(self.schedules) || self.schedules.all(s, s.minReplicas <= self.maxReplicas)",
            lambda a: all(schedule.min_replicas <= a.max_replicas for schedule in a.schedules),
            "a schedule's minReplicas must not exceed maxReplicas",
            "schedules",
        ),
    )


class Parallelism(Written):
    strategy: Literal["Throughput", "Latency"] = "Throughput"
    """What to favour when choosing the sizes that are left out."""
    tensor: Size | None = None
    """GPUs that share each layer."""
    pipeline: Size | None = None
    """Stages that the layers are split into."""
    data: Size | None = None
    """Attention ranks inside one replica. A replica holds tensor x pipeline x data GPUs."""
    expert: Size | None = None
    """Ways that a MoE model's experts are split. 1: each expert is tensor-sharded."""
    all_to_all: AllToAll | None = None
    """How tokens reach their experts. Default: DeepEP where published recipes use it, else the engine's choice."""
    expert_balancing: bool = False
    """Keeps copies of busy experts, and moves them between GPUs as the load changes (EPLB)."""
    decode_context: Size | None = None
    """GPUs of a tensor group that split each sequence's KV cache. Only on vLLM."""


class PoolGpu(Written):
    type: Annotated[str, Field(max_length=63, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_. ]*$")] | None = None
    """Such as `h200`. Sizes the layout and keeps pods off nodes labelled as another type. Default: from the nodes."""
    per_node: Annotated[int, Field(ge=1, le=128)] | None = None
    """GPUs in one node. Default: from the nodes."""
    resource_name: ResourceName | None = None
    """The extended resource that stands for a GPU. Default: `nvidia.com/gpu`."""
    device_class_name: ObjectName | None = None
    """Takes GPUs by DRA from this DeviceClass, such as `gpu.nvidia.com`."""

    rules = (
        Rule(
            "!(has(self.resourceName) && has(self.deviceClassName))",
            lambda gpu: not (gpu.resource_name and gpu.device_class_name),
            "set resourceName or deviceClassName, not both",
            "deviceClassName",
        ),
    )


class Pool(Written):
    replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] | None = None
    """A fixed count; to free every GPU, use `suspend`. With neither this nor `autoscaling`: 1."""
    autoscaling: Autoscaling | None = None
    """Scales the pool with its load."""
    parallelism: Parallelism = Parallelism()
    """How one replica is spread over GPUs."""
    gpu: PoolGpu = PoolGpu()
    """Overrides `spec.gpu` for this pool."""
    max_batch_tokens: Annotated[int, Field(ge=1024, le=1_048_576)] | None = None
    """The most tokens that each data rank takes in one step. Longer prompts are split. Default: the engine's."""
    extra_args: Arguments = Field(default_factory=list)
    """Added to this pool's engine command line, after `engine.extraArgs`."""
    pod_template: FreeForm = Field(default_factory=dict)
    """Merged last over the generated pod, lists by their merge keys. The container is `main`."""

    rules = (
        Rule(
            "!(has(self.replicas) && has(self.autoscaling))",
            lambda pool: not (pool.replicas and pool.autoscaling),
            "set replicas or autoscaling, not both",
            "replicas",
        ),
    )

    @property
    def sleeps(self) -> bool:
        return self.autoscaling is not None and self.autoscaling.min_replicas == 0

    @property
    def schedules(self) -> list[Schedule]:
        return self.autoscaling.schedules if self.autoscaling else []

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the most replicas while awake."""
        if self.autoscaling:
            return max(1, self.autoscaling.min_replicas), self.autoscaling.max_replicas
        return self.replicas or 1, self.replicas or 1
