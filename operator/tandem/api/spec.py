"""The spec of an InferenceDeployment. No default is stored in the CRD, so a resource stays as its author wrote it."""

from typing import Annotated, Literal

from pydantic import Field

from tandem.api.base import Rule, Written
from tandem.api.fidelity import Fidelity
from tandem.api.fields import PRUNED, QUALIFIED_NAME, Arguments, FreeForm, Image, OptionalName, PoolName, Word
from tandem.api.keys import DECODE, ENCODE, PREFILL
from tandem.api.link_test import LinkTest
from tandem.api.model import Model, Speculative
from tandem.api.pool import Pool, PoolGpu
from tandem.api.router import Router
from tandem.api.startup import CompileCache
from tandem.api.units import Duration, Quantity, seconds, size_bytes
from tandem.api.workload import Traffic

EngineName = Literal["vllm", "sglang", "trtllm", "mocker"]


def _positive(field: str, attribute: str) -> Rule:
    return Rule(
        f"!has(self.{field}) || duration(self.{field}) > duration('0s')",
        lambda part: getattr(part, attribute) is None or seconds(getattr(part, attribute)) > 0,
        "must be longer than zero",
        field,
    )


class Engine(Written):
    name: EngineName = "vllm"
    """`mocker` is Dynamo's GPU-free simulator."""
    image: Image = ""
    """Default: the operator's image for this engine at the time of the first revision."""
    extra_args: Arguments = Field(default_factory=list)
    """Added to every pool's engine command line."""
    compile_cache: CompileCache | None = None
    """Keeps compiled kernels on a volume, for later workers."""


class Gpu(PoolGpu):
    budget: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """The most GPUs that all pools may hold together, counting surge and terminating pods."""


class Workers(Written):
    service_account_name: OptionalName = ""
    """Your own ServiceAccount for the workers. It is granted the discovery Role."""
    pod_template: FreeForm = Field(default_factory=dict)
    """Merged over every pool's pod, before the pool's own `podTemplate`."""


class Offload(Written):
    cpu_memory: Quantity
    """Host memory per pod for KV blocks that leave the GPU. It is added to the pod's memory request."""
    pool: PoolName | None = None
    """Only this pool offloads. Default: every pool."""


class KvCache(Written):
    block_size: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Tokens per KV block."""
    dtype: Word | None = None
    """Such as `fp8`. Default: the model's own."""
    offload: Offload | None = None
    """Keeps evicted blocks in host memory."""


class KvTransfer(Written):
    transport: Literal["Auto", "RDMA", "EFA", "TCP", "NVLink"] = "Auto"
    """`Auto` reads the nodes. `RDMA` and `EFA` never fall back to TCP. `NVLink` is for GB200 and GB300 racks."""
    resources: Annotated[dict[str, Annotated[int, Field(ge=1, le=1024)]], Field(max_length=8), PRUNED] | None = None
    """NIC resources per pod, such as `rdma/ib: 1`. May be empty where NICs come by `podTemplate`."""
    devices: Annotated[
        list[Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.:]*$")]], Field(max_length=64)
    ] = Field(default_factory=list)
    """The network devices to use, such as `mlx5_0:1`. Default: the library's choice."""
    topology_key: Annotated[str, Field(max_length=317, pattern=rf"^({QUALIFIED_NAME})?$")] = ""
    """A node label. All workers of a revision stay on nodes that share its value."""
    link_test: LinkTest | None = None
    """Tests a transfer between two nodes before the first workers start. Changing it restarts no worker."""


class Scheduling(Written):
    gang: Literal["None", "Volcano", "Coscheduling"] = "None"
    """Schedules the pods of a multi-node replica together or not at all."""
    queue_name: Annotated[OptionalName, Field(max_length=63)] = ""
    """The Volcano queue with `gang: Volcano`, otherwise the Kueue LocalQueue."""
    priority_class_name: OptionalName = ""
    """The workers' PriorityClass."""


class Slo(Written):
    ttft: Duration | None = None
    """Time to first token."""
    itl: Duration | None = None
    """Time between tokens."""

    rules = (_positive("ttft", "ttft"), _positive("itl", "itl"))


class Canary(Written):
    duration: Duration = "0s"
    """The least time that the first new pair is held after its probe passes. It takes its share of live traffic."""
    max_error_percentage: Annotated[float, Field(ge=0, le=100)] = 1
    """How many more of its live requests the new revision may fail, refuse or loop on than the old, in percent."""
    manual: bool = False
    """Holds the first new pair until `tandem promote`."""
    fidelity: Fidelity = Fidelity()
    """Compares the new revision's answers with the old one's, before it takes live traffic."""


class Rollout(Written):
    progress_deadline: Duration = "1h"
    """A rollout fails after this long without progress. Downloads do not count."""
    capacity_wait: Duration = "10m"
    """How long new pods may lack GPUs before old replicas are freed for them."""
    allow_downtime: bool = False
    """Lets a rollout free the last serving pair when nothing else can be spared."""
    auto_rollback: bool = True
    """Restores the last good revision when a rollout fails."""
    canary: Canary = Canary()
    """The check on the first new pair."""

    rules = (_positive("progressDeadline", "progress_deadline"),)


class NetworkPolicy(Written):
    peers: Annotated[list[FreeForm], Field(max_length=64)] = Field(default_factory=list, alias="from")
    """NetworkPolicy peers, such as your Prometheus, that may reach the workers' metrics port."""


def _cel_sleeps(role: str) -> str:
    scaling = f"self.{role}.autoscaling"
    return f"(has({scaling}) && has({scaling}.minReplicas) && {scaling}.minReplicas == 0)"


class Spec(Written):
    model: Model
    """The model to serve."""
    engine: Engine = Engine()
    """The inference engine."""
    gpu: Gpu = Gpu()
    """The GPUs of every pool."""
    workers: Workers = Workers()
    """Pod settings for every pool."""
    encode: Pool | None = None
    """The pool that encodes images, on one GPU a replica. Without it, the pool that reads prompts does."""
    prefill: Pool | None = None
    """The pool that reads prompts. Without it, the decode pool does both phases."""
    decode: Pool
    """The pool that writes replies."""
    router: Router = Router()
    """The OpenAI-compatible front."""
    kv_cache: KvCache = KvCache()
    """One setting for all pools, so that they cannot disagree."""
    kv_transfer: KvTransfer = KvTransfer()
    """How NIXL moves the KV cache from prefill to decode."""
    scheduling: Scheduling = Scheduling()
    """Gangs, queues and priority."""
    slo: Slo = Slo()
    """The latency to hold. It guides the layout and the autoscaler, and rollouts are judged by it."""
    workload: Traffic | None = None
    """The traffic that layouts and counts are chosen for. Changing it restarts no worker."""
    rollout: Rollout = Rollout()
    """How a change to the workers is rolled out."""
    drain_timeout: Duration = "15m"
    """How long a leaving worker or router may take to finish its streams."""
    idle_timeout: Duration = "15m"
    """With `minReplicas: 0`, how long without a request before the pools sleep."""
    network_policy: NetworkPolicy | None = None
    """When present, closes the workers' ports to all but this deployment, the operator and these peers."""
    suspend: bool = False
    """Drains and frees every GPU, as for a Job."""
    paused: bool = False
    """The operator changes nothing but status."""

    rules = (
        Rule(
            f"!has(self.prefill) || !has(self.decode) || {_cel_sleeps(PREFILL)} == {_cel_sleeps(DECODE)}",
            lambda spec: len({pool.sleeps for pool in spec.language_pools.values()}) == 1,
            "autoscaling.minReplicas may be 0 only if it is 0 in both prefill and decode",
            "prefill",
        ),
        Rule(
            f"!has(self.encode) || !has(self.decode) || {_cel_sleeps(ENCODE)} == {_cel_sleeps(DECODE)}",
            lambda spec: not spec.encode or spec.encode.sleeps == spec.decode.sleeps,
            "autoscaling.minReplicas may be 0 only if it is 0 in both encode and decode",
            "encode",
        ),
        Rule(
            "!has(self.encode) || !has(self.model) || !has(self.model.multimodal) || self.model.multimodal",
            lambda spec: not spec.encode or spec.model.multimodal is not False,
            "has nothing to encode while model.multimodal is false",
            "encode",
        ),
        _positive("idleTimeout", "idle_timeout"),
    )

    @property
    def pools(self) -> dict[str, Pool]:
        return {ENCODE: self.encode, **self.language_pools} if self.encode else self.language_pools

    @property
    def language_pools(self) -> dict[str, Pool]:
        """Those that run the language model, and so have a layout and a KV cache."""
        return {PREFILL: self.prefill, DECODE: self.decode} if self.prefill else {DECODE: self.decode}

    @property
    def disaggregated(self) -> bool:
        return self.prefill is not None

    def gpu_of(self, role: str) -> PoolGpu:
        """The pool's GPU settings over those of the whole deployment."""
        own = self.pools[role].gpu
        merged = {name: getattr(own, name) or getattr(self.gpu, name) for name in PoolGpu.model_fields}
        if own.resource_name or own.device_class_name:
            merged |= {"resource_name": own.resource_name, "device_class_name": own.device_class_name}
        return PoolGpu.model_construct(**merged)

    def speculation_of(self, role: str) -> Speculative | None:
        speculative = self.model.speculative
        return speculative if speculative and role != ENCODE and speculative.pool in (None, role) else None

    def offload_of(self, role: str) -> int:
        """Bytes for each pod. Without a prefill pool, the decode pool is both."""
        offload = self.kv_cache.offload
        applies = offload and role != ENCODE and (offload.pool in (None, role) or not self.disaggregated)
        return size_bytes(offload.cpu_memory) if offload and applies else 0
