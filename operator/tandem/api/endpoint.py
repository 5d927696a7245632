"""An InferenceEndpoint: one address, with keys and limits, in front of several deployments."""

from collections import Counter
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, Field
from pydantic_core import PydanticCustomError

from tandem.api.base import Stored, Written
from tandem.api.fields import SUBDOMAIN, FreeForm, Image, ObjectName
from tandem.api.model import SecretKey
from tandem.api.resource import MAX_NAME, Metadata
from tandem.api.router import Gateway, Service
from tandem.api.status import Condition
from tandem.api.units import Duration

MAX_DEPLOYMENTS = 64
MAX_TENANTS = 256


class Backend(Written):
    name: Annotated[str, Field(max_length=MAX_NAME, pattern=rf"^{SUBDOMAIN}$")]
    """An InferenceDeployment in this namespace."""
    weight: Annotated[int, Field(ge=0, le=1_000_000)] = 100
    """Its share among those with the same model and context. With 0 it gets no request."""


class Tenant(Written):
    name: Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]
    """Its name in metrics."""
    key_secret_ref: SecretKey
    """Its API key, or several with one on each line."""
    max_concurrent: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Requests at once. Each replica allows an equal part, rounded up. Default: no limit."""
    requests_per_minute: Annotated[int, Field(ge=1, le=100_000_000)] | None = None
    """Each replica allows an equal part. Default: no limit."""
    priority: Literal["High", "Normal", "Low"] = "Normal"
    """Who goes first in a deployment's `router.queue`."""


class Tls(Written):
    secret_name: ObjectName
    """A Secret in this namespace with `tls.crt` and `tls.key`."""


class RouterPolicy(Written):
    peers: Annotated[list[FreeForm], Field(max_length=64)] = Field(default_factory=list, alias="from")
    """NetworkPolicy peers, such as your Prometheus, that may still reach the routers without a key."""


_Named = TypeVar("_Named", Backend, Tenant)


def _unique(items: list[_Named]) -> list[_Named]:
    """What the API server checks for a list that is keyed by name."""
    if twice := [name for name, count in Counter(each.name for each in items).items() if count > 1]:
        raise PydanticCustomError("rule", "{message}", {"message": f"lists {twice[0]} twice; keep one", "field": ""})
    return items


_KEYED = Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]})


class EndpointSpec(Written):
    deployments: Annotated[
        list[Backend], Field(min_length=1, max_length=MAX_DEPLOYMENTS), _KEYED, AfterValidator(_unique)
    ]
    """A request goes to those that serve its `model`, and of them to the shortest context that holds it."""
    tenants: Annotated[list[Tenant], Field(max_length=MAX_TENANTS), _KEYED, AfterValidator(_unique)] = Field(
        default_factory=list
    )
    """With any, a request needs the key of one."""
    tls: Tls | None = None
    """Serves HTTPS in place of HTTP."""
    network_policy: RouterPolicy | None = None
    """When present, closes the deployments' routers to all but this endpoint, the operator and these peers."""
    replicas: Annotated[int, Field(ge=1, le=256)] = 2
    """Proxy pods."""
    image: Image = ""
    """nginx with its njs module. Default: the operator's proxy image."""
    pod_template: FreeForm = Field(default_factory=dict)
    """Merged last over the generated pod. The container is `main`."""
    service: Service = Service()
    """The Service in front of the proxies."""
    gateway: Gateway = Gateway()
    """An HTTPRoute to the Service, with timeouts fit for streaming."""
    drain_timeout: Duration = "15m"
    """How long a leaving proxy may take to finish its streams."""


class InferenceEndpoint(Stored):
    metadata: Metadata
    spec: EndpointSpec


class BackendStatus(Stored):
    name: str
    """The InferenceDeployment."""
    state: str
    """`Serving`, `Sleeping`, `Suspended`, `Unavailable` or `Missing`."""
    models: list[str] = Field(default_factory=list)
    """What clients may ask it for, adapters included."""
    context_length: int | None = None
    """Its longest prompt plus reply. One that is not known counts as the longest."""
    weight: int
    """As in the spec."""


class EndpointStatus(Stored):
    observed_generation: int = 0
    """The generation that this status describes."""
    conditions: list[Condition] = Field(default_factory=list)
    """`Ready`, `Available`, `Reconciling`, `Stalled` and `GatewayRouteReady`, as kstatus reads them."""
    url: str | None = None
    """The API inside the cluster."""
    ready_replicas: int = 0
    """Proxy pods that are ready."""
    deployments: list[BackendStatus] = Field(default_factory=list)
    """Each listed deployment, as the proxies are told of it."""
    warnings: list[str] = Field(default_factory=list)
    """What may not work as meant."""
