"""`spec.router`: Dynamo's frontend, and the ways in to it."""

from typing import Annotated, Literal

from pydantic import Field

from tandem.api.base import Rule, Written
from tandem.api.fields import PRUNED, SUBDOMAIN, Arguments, FreeForm, Image, ObjectName


class Service(Written):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The Service's type."""
    annotations: Annotated[dict[str, str], PRUNED] = Field(default_factory=dict)
    """Put on the Service, as for a cloud load balancer."""


class ParentRef(Written):
    name: ObjectName
    """The Gateway's name."""
    namespace: ObjectName | None = None
    """Default: this namespace."""
    section_name: ObjectName | None = None
    """One listener of the Gateway, by name."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The Gateway's listeners on this port."""
    group: Annotated[str, Field(max_length=253)] | None = None
    """Default: `gateway.networking.k8s.io`."""
    kind: Annotated[str, Field(max_length=63)] | None = None
    """Default: `Gateway`."""


class Gateway(Written):
    parent_refs: Annotated[list[ParentRef], Field(max_length=32)] = Field(default_factory=list)
    """The Gateways to attach to. With none, no route is made."""
    hostnames: Annotated[
        list[Annotated[str, Field(max_length=253, pattern=rf"^(\*\.)?{SUBDOMAIN}$")]], Field(max_length=16)
    ] = Field(default_factory=list)
    """The host names to answer for."""


class Queue(Written):
    limit: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Requests that may wait for each worker. Past it, clients get 429 at once. Default: no limit."""
    order: Literal["Arrival", "ShortestFirst"] = "Arrival"
    """Which waiting prompt is read next. `ShortestFirst` favours those with few uncached tokens, and starves none."""


class Router(Written):
    mode: Literal["KV", "RoundRobin", "Random", "LeastLoaded"] = "KV"
    """How a worker is chosen. `KV` weighs cached prefixes against load."""
    replicas: Annotated[int, Field(ge=1, le=256)] = 2
    """Router pods."""
    migration_limit: Annotated[int, Field(ge=0, le=100)] = 3
    """How often a running request may move to another worker when its own dies."""
    queue: Queue = Queue()
    """Requests that wait for a worker."""
    cache_credit: Annotated[float, Field(ge=0, le=100)] | None = None
    """How much a worker's cached prefix counts against its load. 0 ignores the cache. Default: 1."""
    anthropic_api: bool = Field(default=False, alias="anthropicAPI")
    """Also serves Anthropic's Messages API, at `/v1/messages`. Dynamo calls it experimental."""
    image: Image = ""
    """Default: the operator's router image at the time of the first revision."""
    extra_args: Arguments = Field(default_factory=list)
    """Added to the router's command line."""
    pod_template: FreeForm = Field(default_factory=dict)
    """Merged last over the generated pod. The container is `main`."""
    service: Service = Service()
    """The Service in front of the routers."""
    gateway: Gateway = Gateway()
    """An HTTPRoute to the Service, with timeouts fit for streaming."""

    rules = (
        Rule(
            "!has(self.mode) || self.mode == 'KV' || !(has(self.cacheCredit) || has(self.queue)"
            " && (has(self.queue.limit) || has(self.queue.order) && self.queue.order != 'Arrival'))",
            lambda r: r.mode == "KV" or (r.cache_credit, r.queue.limit, r.queue.order) == (None, None, "Arrival"),
            "must be KV for queue and cacheCredit, as only that mode follows each worker's load and cache",
            "mode",
        ),
    )
