"""The status of an InferenceDeployment: kstatus conditions, and the decisions that cannot be observed again."""

from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from tandem.api.adapters import AdapterStatus
from tandem.api.base import Stored
from tandem.api.fidelity import FidelityStatus
from tandem.api.history import RevisionRecord, RollbackStatus
from tandem.api.link_test import LinkTestStatus
from tandem.api.revision import Layout
from tandem.api.startup import ImagePull, Startup
from tandem.api.traffic import LiveTraffic

Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
_Opaque = WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
Counts = dict[str, dict[str, int]]


class Condition(Stored):
    type: str
    """`Ready`, `Available`, `Reconciling`, `Stalled`, `SLOMet`, `KVTransferHealthy`, `AdaptersReady`,
    `GatewayRouteReady` or `RolledBack`."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """One word for machines."""
    message: str = ""
    """What is wrong and what to change."""
    last_transition_time: Time
    """When `status` last changed."""
    observed_generation: int = 0
    """The generation that was judged."""


class Scale(Stored):
    time: Time
    """When it was decided."""
    previous: int = Field(alias="from")
    """Replicas before."""
    to: int
    """Replicas after."""
    reason: str
    """One word for machines."""
    message: str
    """The numbers behind it."""


class Learned(Stored):
    itl_correction: float | None = None
    """The part of a decode step that does not grow with the batch, as a multiple of what was expected."""
    spare_replicas: float | None = None
    """What recent bursts needed above the load."""
    overload_requests_per_second: float | None = None
    """The rate for each replica at which the pool missed its `slo` after it had shrunk."""
    overload_time: Time | None = None
    """When that was."""
    overload_backoff_seconds: int | None = None
    """For how long the pool does not shrink to that rate again."""


class ScheduledFloor(Stored):
    min_replicas: int
    """The floor."""
    start_time: Time
    """When its replicas are due."""
    end_time: Time
    """When it ends."""
    order_time: Time | None = None
    """When its replicas were ordered, until they are all ready."""


class PoolStatus(Stored):
    desired_replicas: int = 0
    """What the pool should have, within the budget."""
    ready_replicas: int = 0
    """Whole, ready replicas of any revision."""
    updated_replicas: int = 0
    """Replicas of the update revision."""
    gpus_per_replica: int = 0
    """GPUs that one replica holds."""
    nodes_per_replica: int = 1
    """Nodes that one replica spans."""
    parallelism: Layout | None = None
    """The layout in use."""
    last_scale: Scale | None = None
    """The last change of `desiredReplicas`."""
    wanted_replicas: int | None = None
    """What the pool would have if `gpu.budget` did not bind."""
    startup_seconds: int | None = None
    """How long replicas have taken to become ready."""
    startup: Startup | None = None
    """Where the newest replica's start went."""
    utilization_source: str | None = None
    """Where the autoscaler's GPU utilization comes from: `DCGM` or `EngineBusyTime`."""
    learned: Learned | None = None
    """What the autoscaler has learned and could not observe again after a restart."""
    schedule: ScheduledFloor | None = None
    """The scheduled floor that is in force."""
    scheduled_startup_seconds: dict[str, int] | None = None
    """How long each schedule's replicas last took from their order until all were ready, by `start` and `timeZone`."""


class ResolvedStatus(Stored):
    model_commit: str | None = None
    """The commit that every pool loads, or the fingerprint of a bucket's files."""
    draft_commit: str | None = None
    """The draft model's commit."""
    engine_image: str | None = None
    """The workers' image."""
    router_image: str | None = None
    """The routers' image."""
    transport: str | None = None
    """`RDMA`, `EFA`, `NVLink` or `TCP`."""
    transport_reason: str | None = None
    """Why that transport."""


class Failure(Stored):
    reason: str
    """One word for machines."""
    message: str
    """The pod's or the canary's own reason."""


class Freeing(Stored):
    before: Counts = Field(default_factory=dict)
    """What the old revisions kept before the step under way. Empty between steps."""
    scheduled: int = 0
    """The step has worked when this many new replicas have a node."""
    drained_time: Time | None = None
    """When the freed pods were gone."""
    in_vain: bool = False
    """The freed GPUs did not get a new pod scheduled, and were given back."""


class RolloutStatus(Stored):
    revision: str
    """The revision being rolled out."""
    attempt: str = ""
    """A digest of the settings whose change starts a failed rollout again."""
    start_time: Time | None = None
    """When this try began."""
    image_pull: ImagePull | None = None
    """The pull of its new images, ahead of the first pod."""
    baseline: Counts = Field(default_factory=dict)
    """The replicas with which each revision would carry the whole load, as of the rollout's start."""
    kept: Counts = Field(default_factory=dict)
    """The replicas that old revisions keep for now."""
    progress: int = 0
    """The most steps seen done."""
    progress_time: Time | None = None
    """When it last made progress."""
    canary_passed_time: Time | None = None
    """When the first new pair passed its probe."""
    admitted_time: Time | None = None
    """When the live routers were let send requests to it."""
    canary_warning: str | None = None
    """What the probe could not confirm."""
    hold_passed_time: Time | None = None
    """When the first pair's hold ended."""
    doubt_time: Time | None = None
    """Since when live traffic suggests, but does not prove, that the new revision is worse."""
    resumed_time: Time | None = None
    """When live traffic was watched again, after a pause or an outage of the operator."""
    traffic: Annotated[LiveTraffic, _Opaque] | None = None
    """The operator's counts of live traffic so far. Their form may change."""
    freeing: Freeing | None = None
    """Old replicas given up for new pods that lack GPUs."""
    failure: Failure | None = None
    """Why it failed."""
    failed_slo: str | None = None
    """A digest of the `slo` under which it was too slow. Another one starts it again."""
    rolling_back: str | None = None
    """An earlier revision that failed and still serves. This rollout waits until the last good one has replaced it."""


class GroupRestarts(Stored):
    count: int
    """Restarts since a replica of this pool was last ready."""
    time: Time
    """When the last one was."""
    message: str
    """What the member that caused it reported."""


class Status(Stored):
    observed_generation: int = 0
    """The generation that this status describes."""
    conditions: list[Condition] = Field(default_factory=list)
    """Conditions as kstatus reads them."""
    url: str | None = None
    """The OpenAI API inside the cluster."""
    current_revision: str | None = None
    """The last revision that was rolled out whole: the one that an automatic rollback restores."""
    update_revision: str | None = None
    """The revision of the latest accepted spec, or the one that `tandem rollback` holds."""
    resolved: ResolvedStatus | None = None
    """What was looked up or chosen for the update revision."""
    pools: dict[str, PoolStatus] = Field(default_factory=dict)
    """Each pool, by role."""
    warnings: list[str] = Field(default_factory=list)
    """What may not work as meant."""
    rollout: RolloutStatus | None = None
    """The rollout under way, or the one that failed."""
    history: list[RevisionRecord] = Field(default_factory=list)
    """How the last rollout of each stored revision ended, oldest first."""
    rollback: RollbackStatus | None = None
    """What `tandem rollback` holds."""
    ended_rollback: str | None = None
    """A request of `tandem rollback` that an edit has ended."""
    fidelity: FidelityStatus | None = None
    """How far the answers of the last canary were from those of the revision before it."""
    adapters: list[AdapterStatus] | None = None
    """Each of `spec.model.adapters`."""
    link_test: LinkTestStatus | None = None
    """The last link test."""
    sleep: Literal["Falling", "Asleep", "Waking"] | None = None
    """Absent while awake."""
    group_restarts: dict[str, GroupRestarts] = Field(default_factory=dict)
    """Restarts of multi-node replicas, by `<revision>/<role>`."""

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)
