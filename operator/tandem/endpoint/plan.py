"""One pass over an endpoint: what was observed goes in, and its children come out."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.digest import digest
from tandem.api.endpoint import InferenceEndpoint
from tandem.api.problems import Problem, Refusal
from tandem.api.site import Site
from tandem.endpoint import children, table
from tandem.endpoint.table import Variant
from tandem.manifests import queueing


@dataclass(frozen=True)
class Observed:
    endpoint: InferenceEndpoint
    variants: Mapping[str, Variant]
    site: Site = field(default_factory=Site)
    secret_versions: Sequence[str] = ()
    collisions: Sequence[str] = ()
    serves_routes: bool = True


@dataclass(frozen=True)
class EndpointPlan:
    version: str
    """Changes with anything that the proxies read from their volumes."""
    objects: list[Json]
    refusals: list[Refusal]


def plan(seen: Observed) -> EndpointPlan:
    """One child that is refused holds up no other: a bad `podTemplate` must not keep a removed tenant in."""
    endpoint, owner, spec = seen.endpoint, seen.endpoint.metadata, seen.endpoint.spec
    routes = table.build(endpoint, seen.variants)
    version = digest([routes, list(seen.secret_versions)])
    builders: list[Callable[[], Json]] = [
        partial(children.build_table, owner, {"version": version, **routes}),
        partial(children.build_program, endpoint),
        partial(children.build_service, endpoint),
        partial(children.build_deployment, endpoint, seen.site),
        partial(children.build_pod_disruption_budget, owner),
    ]
    if spec.gateway.parent_refs and seen.serves_routes:
        builders.append(partial(children.build_http_route, endpoint))
    if policy := spec.network_policy:
        builders += (partial(children.build_network_policy, owner, b.name, policy, seen.site) for b in spec.deployments)
    result = EndpointPlan(version, [], [])
    for build in builders:
        try:
            result.objects.append(build())
        except Refusal as refusal:
            result.refusals.append(refusal)
    return result


def secret_names(endpoint: InferenceEndpoint) -> list[str]:
    spec = endpoint.spec
    return sorted({*(each.key_secret_ref.name for each in spec.tenants), *([spec.tls.secret_name] if spec.tls else [])})


def lines_of(secret: Json, key: str) -> list[str]:
    """As the proxy reads a tenant's keys."""
    text = base64.b64decode(secret.get("data", {}).get(key, "")).decode(errors="replace")
    return [*filter(None, (line.replace("\ufeff", "").strip() for line in text.split("\n")))]


def secret_problems(endpoint: InferenceEndpoint, secrets: Mapping[str, Json | None]) -> Iterator[Refusal]:
    """They quote nothing of a Secret but its name and its keys' names."""

    def lacks(path: str, name: str, key: str, effect: str) -> Refusal:
        if secrets[name] is None:
            return Refusal([Problem(path, f"there is no Secret {name}, so {effect}; create it")], "SecretNotFound")
        return Refusal([Problem(path, f"Secret {name} has nothing under {key}, so {effect}; add it")], "InvalidSecret")

    if tls := endpoint.spec.tls:
        for key in ("tls.crt", "tls.key"):
            if not lines_of(secrets[tls.secret_name] or {}, key):
                yield lacks("spec.tls.secretName", tls.secret_name, key, "no new proxy serves")
                break
    holders: dict[str, dict[str, None]] = defaultdict(dict)
    for index, tenant in enumerate(endpoint.spec.tenants):
        ref = tenant.key_secret_ref
        if not (found := lines_of(secrets[ref.name] or {}, ref.key)):
            yield lacks(f"spec.tenants[{index}].keySecretRef", ref.name, ref.key, f"tenant {tenant.name} gets 401")
        for key in found:
            holders[key][tenant.name] = None
    for sharing in dict.fromkeys(" and ".join(names) for names in holders.values() if len(names) > 1):
        problem = Problem("spec.tenants", f"{sharing} have the same key, so it gets 401; give each its own")
        yield Refusal([problem], "InvalidSecret")


def _routing_warnings(seen: Observed) -> Iterator[str]:
    backends = seen.endpoint.spec.deployments
    weighted = {each.name: seen.variants[each.name] for each in backends if each.weight}
    served = {model for found in weighted.values() for model in found.models}
    if unserved := sorted({model for found in seen.variants.values() for model in found.models} - served):
        yield f"spec.deployments: every deployment of {', '.join(unserved)} has weight 0, so its requests get 404"
    bases = {model: name for name, found in weighted.items() for model in found.models if model not in found.adapters}
    for name, found in weighted.items():
        for model in sorted(bases.keys() & found.adapters):
            yield (
                f"spec.deployments: {model} is the model of {bases[model]} and an adapter of {name}, so either may "
                "answer its requests; rename one unless you mean to split them"
            )


def _shared_references(endpoint: InferenceEndpoint) -> Iterator[str]:
    """Unlike a shared value, this shows with no cluster."""
    holders: dict[tuple[str, str], list[str]] = defaultdict(list)
    for tenant in endpoint.spec.tenants:
        holders[tenant.key_secret_ref.name, tenant.key_secret_ref.key].append(tenant.name)
    for (secret, key), names in holders.items():
        if len(names) > 1:
            yield (
                f"spec.tenants: {' and '.join(names)} read {key} of Secret {secret}, so its keys get 401; give each "
                "its own keySecretRef.key"
            )


def warnings(seen: Observed) -> Iterator[str]:
    spec = seen.endpoint.spec
    yield from seen.collisions
    yield from _routing_warnings(seen)
    yield from _shared_references(seen.endpoint)
    if not spec.tenants and (spec.service.type != "ClusterIP" or spec.gateway.parent_refs):
        yield "spec.tenants: there are none, so whoever reaches this published endpoint can use its models; add some"
    if spec.tls and spec.gateway.parent_refs:
        yield (
            "spec.tls: the Gateway must speak TLS to this Service, as by a BackendTLSPolicy; if it ends TLS for you, "
            "remove spec.tls"
        )
    ranked = len({tenant.priority for tenant in spec.tenants}) > 1
    routers = {name: found.router for name, found in seen.variants.items() if found.router}
    if ranked and (unqueued := [name for name, router in routers.items() if not queueing.holds_back(router)]):
        yield (
            f"spec.tenants: priority orders only requests that wait in a router, and those of {', '.join(unqueued)} "
            f"hold none back; set spec.router.queue.limit in each such {keys.KIND}"
        )
    for name, router in routers.items() if spec.tenants and not spec.network_policy else ():
        if router.service.type != "ClusterIP" or router.gateway.parent_refs:
            yield (
                f"{keys.KIND} {name} is also published by its own router.service or router.gateway, where no key is "
                "needed; remove that, or set spec.networkPolicy here"
            )
