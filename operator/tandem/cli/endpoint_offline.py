"""An InferenceEndpoint as the operator would see it if the file were all that the cluster held."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.endpoint import BackendStatus
from tandem.api.problems import Problem, Refusal
from tandem.api.site import Site
from tandem.api.status import Status
from tandem.cli.reader import Contents, EndpointManifest, blame
from tandem.endpoint import children, plan, status, table
from tandem.manifests import names
from tandem.manifests.collisions import Owner, Routes
from tandem.revision.freeze import Lookups, freeze


@dataclass(frozen=True)
class Planned:
    manifest: EndpointManifest
    url: str
    objects: list[Json]
    backends: list[BackendStatus]
    warnings: list[str]


def routes(contents: Contents) -> Routes:
    found = Routes()
    for kind, manifests in ((keys.KIND, contents.deployments), (keys.ENDPOINT_KIND, contents.endpoints)):
        for each in manifests:
            found.put(Owner(kind, each.metadata.namespace, each.metadata.name), each.body["spec"])
    return found


def _variant(contents: Contents, namespace: str, name: str, config: Json | None) -> table.Variant:
    for each in contents.deployments:
        if (each.metadata.namespace, each.metadata.name) == (namespace, name):
            with blame(each):
                revision = freeze(each.deployment, Lookups(config), Site(), None)
            found = table.variant(each.deployment.spec, Status(), [revision], f"CLUSTER-IP-OF-{names.service(name)}")
            return replace(found, state=table.SERVING)
    return table.Variant()


def planned(contents: Contents, config: Json | None) -> Iterator[Planned]:
    claimed = routes(contents)
    for manifest in contents.endpoints:
        endpoint, owner = manifest.endpoint, manifest.metadata
        variants = {b.name: _variant(contents, owner.namespace, b.name, config) for b in endpoint.spec.deployments}
        collisions = claimed.warnings(Owner(keys.ENDPOINT_KIND, owner.namespace, owner.name))
        seen = plan.Observed(endpoint, variants, collisions=collisions)
        wanted = plan.plan(seen)
        with blame(manifest):
            if wanted.refusals:
                raise wanted.refusals[0]
            if any(
                (each.metadata.namespace, each.metadata.name) == (owner.namespace, owner.name)
                for each in contents.deployments
            ):
                message = f"an {keys.KIND} has this name too, and each makes a Service of its name; rename one"
                raise Refusal([Problem("metadata.name", message)])
        absent = [
            f"spec.deployments: {name} is not in this file, so its models are left out here"
            for name, found in variants.items()
            if found.state == table.MISSING
        ]
        warnings = [*absent, *plan.warnings(seen)]
        yield Planned(manifest, children.url(endpoint), wanted.objects, status.backends(seen), warnings)
