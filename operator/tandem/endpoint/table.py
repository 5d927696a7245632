"""What the proxies are told: who may call, and which deployments serve which model.

Proxies of the previous release read it during an upgrade, so it only gains fields.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.endpoint import InferenceEndpoint, Tenant
from tandem.api.revision import Revision
from tandem.api.router import Router
from tandem.api.spec import Spec
from tandem.api.status import Status
from tandem.plan.conditions import Reason
from tandem.sizing import catalog, vision, workload
from tandem.sizing.facts import ModelFacts

SERVING, SLEEPING, SUSPENDED, UNAVAILABLE, MISSING = "Serving", "Sleeping", "Suspended", "Unavailable", "Missing"
_PRIORITIES = {"High": 1, "Normal": 0, "Low": -1}
_UNKNOWN_CONTEXT = 2**31


@dataclass(frozen=True)
class Variant:
    """A deployment, as an endpoint sees it."""

    state: str = MISSING
    models: tuple[str, ...] = ()
    context: int | None = None
    host: str = ""
    """Its Service's cluster IP, so that the proxy needs neither DNS nor the operator to follow the routers."""
    router: Router | None = None
    images: bool = False
    adapters: tuple[str, ...] = ()
    """Those of `models` that are."""


def _context(spec: Spec, facts: ModelFacts | None) -> int | None:
    if spec.engine.name == "mocker":
        return spec.model.max_context_length
    own = workload.longest_context(spec, facts) if facts else None
    return min(filter(None, (workload.asked_context(spec, role) or own for role in spec.pools)), default=None)


def variant(spec: Spec, status: Status, revisions: Sequence[Revision], host: str) -> Variant:
    """`revisions` are those that may be serving, newest first. During a rollout they may differ in name."""
    available = status.condition("Available")
    if spec.suspend:
        state = SUSPENDED
    elif not (host and available and available.status == "True"):
        state = UNAVAILABLE
    else:
        state = SLEEPING if available.reason == Reason.SLEEPING else SERVING
    names = [revision.served_name for revision in revisions] or [spec.model.served]
    adapters = tuple(adapter.name for adapter in spec.model.adapters or ())
    names += adapters
    facts = next(filter(None, (catalog.restore(revision.facts) for revision in revisions)), None)
    images = vision.takes_images(spec, facts)
    return Variant(state, tuple(dict.fromkeys(names)), _context(spec, facts), host, spec.router, images, adapters)


def _tenant(endpoint: InferenceEndpoint, tenant: Tenant) -> Json:
    replicas = endpoint.spec.replicas
    return {
        "name": tenant.name,
        "keyFile": f"{tenant.key_secret_ref.name}/{tenant.key_secret_ref.key}",
        "salt": f"{endpoint.metadata.name}.{tenant.name}",
        "priority": _PRIORITIES[tenant.priority],
        "concurrent": ceil((tenant.max_concurrent or 0) / replicas),
        "perMinute": (tenant.requests_per_minute or 0) / replicas,
    }


def build(endpoint: InferenceEndpoint, variants: Mapping[str, Variant]) -> Json:
    models: dict[str, list[Json]] = defaultdict(list)
    for backend in endpoint.spec.deployments:
        found = variants[backend.name]
        host = f"[{found.host}]" if ":" in found.host else found.host
        entry = {
            "name": backend.name,
            "address": f"{host}:{keys.HTTP_PORT}" if found.state in (SERVING, SLEEPING) else "",
            "context": found.context or _UNKNOWN_CONTEXT,
            "weight": backend.weight,
            "asleep": found.state == SLEEPING,
            "images": found.images,
        }
        for model in found.models if backend.weight else ():
            models[model].append(entry)
    return {
        "tenants": [_tenant(endpoint, tenant) for tenant in endpoint.spec.tenants],
        "models": [{"name": name, "variants": entries} for name, entries in sorted(models.items())],
    }
