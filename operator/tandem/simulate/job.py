"""What passes between `tandem simulate` and the process that holds Dynamo's simulator."""

from typing import Literal

from pydantic import BaseModel, Field

from tandem.api.base import Json
from tandem.api.spec import Spec

PolicyName = Literal["tandem", "static", "hpa", "planner"]


class Job(BaseModel):
    spec: Spec
    trace: str
    """A file made by `traces.write`."""
    policy: PolicyName
    start: dict[str, int]
    """Replicas at the first request, by role."""
    startup_seconds: float
    engines: dict[str, Json]
    """The simulator's engine settings, by role."""
    gpus: dict[str, int]
    """GPUs in one replica, by role."""
    dcgm: bool = True
    planner: Json = Field(default_factory=dict)
    """Laid over the Planner's settings."""
    plot: str | None = None
    empty_itl: tuple[float, ...] = ()
    """The policy's prior for decode, from `autoscaling.prior`."""
    restart_at: float | None = None
    """The second at which the operator restarts."""
    trace_start: float = 0
    """The time of the first request, in epoch seconds. Only schedules read it."""
    list_misses: bool = False
    """Whether to fill `Outcome.misses`, which takes memory for every request."""


class Routing(BaseModel):
    settings: Json
    policy: Json | None
    """Dynamo's policy classes for the queue."""


class Replay(BaseModel):
    """The simulator's environment lacks what the operator's rendering imports, so routing is rendered for it."""

    job: Job
    routing: Routing


class Change(BaseModel):
    second: float
    role: str
    replicas: int
    reason: str
    message: str


class Outcome(BaseModel):
    gpu_hours: float
    attainment: float
    """Percent of the requests that completed within every SLO that is set."""
    requests: int
    completed: int
    seconds: float
    ttft_p95: float
    ttft_p99: float
    ttft_worst: float
    itl_p95: float
    peak: dict[str, int]
    changes: list[Change]
    misses: dict[str, list[float]] = Field(default_factory=dict)
    """The milliseconds at which the requests that missed an SLO arrived, by the pool that made them miss."""


class Question(BaseModel):
    """What to look up in the simulator's measured tables, for one data rank of an engine."""

    engine: Json
    prompts: list[tuple[int, int]]
    """Each prompt's tokens, and how many of them are cached."""
    context: int
    """Tokens in each sequence of a decode step."""


class Timings(BaseModel):
    prompts: list[float]
    """Seconds for each prompt, alone."""
    steps: dict[int, float]
    """Seconds for a decode step, by the number of sequences."""
    kv_tokens: int
