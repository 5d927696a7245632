"""`tandem render`: the children that the operator would make, without a cluster."""

import click

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.api.status import Status
from tandem.cli import endpoint_offline
from tandem.cli.model_config import load as load_config
from tandem.cli.model_config import option as config_option
from tandem.cli.output import as_yaml
from tandem.cli.reader import blame, read_contents
from tandem.manifests import records, weights
from tandem.manifests.collisions import Owner
from tandem.plan.live_warnings import spec_warnings
from tandem.plan.observed import Child, Job, summarise
from tandem.plan.reconcile_plan import plan
from tandem.plan.snapshot import Snapshot
from tandem.revision import freeze


def render(deployment: InferenceDeployment, config: Json | None = None) -> tuple[list[Json], tuple[str, ...]]:
    """The children once any download and link test are done, and the warnings. Raises Refusal."""
    owner, site = deployment.metadata, Site()
    deployment = deployment.model_copy(update={"spec": deployment.spec.model_copy(update={"paused": False})})
    revision = freeze.freeze(deployment, freeze.Lookups(config), site, None)
    seen: list[Child] = [summarise(records.build_controller_revision(owner, revision, 1))]
    if revision.download:
        seen.append(Job(kind="Job", name=weights.build_job(owner, revision)["metadata"]["name"], succeeded=True))
    transfer = deployment.spec.kv_transfer.model_copy(update={"link_test": None})
    tested = deployment.model_copy(update={"spec": deployment.spec.model_copy(update={"kv_transfer": transfer})})
    result = plan(Snapshot(tested, Status(), seen, site, now=0.0, requested=revision.name))
    wanted, decisions = result.children, result.decisions
    if wanted.refusals:
        raise wanted.refusals[0]
    if decisions.stalled:
        raise Refusal([Problem("", decisions.stalled.message)])
    return wanted.objects, tuple(spec_warnings(deployment.spec, revision, None))


@click.command("render")
@click.option("-f", "--filename", "path", required=True, metavar="FILE", help="A manifest, or - for standard input.")
@config_option
def command(path: str, model_config: str | None) -> None:
    """Print the children of each InferenceDeployment and InferenceEndpoint as YAML. Needs no cluster."""
    config = load_config(model_config)
    documents: list[Json] = []
    contents = read_contents(path)
    routes = endpoint_offline.routes(contents)
    for manifest in contents.deployments if contents.endpoints else contents.some():
        with blame(manifest):
            found, warnings = render(manifest.deployment, config)
        documents += found
        owner = Owner(keys.KIND, manifest.metadata.namespace, manifest.metadata.name)
        for warning in (*warnings, *routes.warnings(owner)):
            click.echo(f"warning: {owner.name}: {warning}", err=True)
    for endpoint in endpoint_offline.planned(contents, config):
        documents += endpoint.objects
        for warning in endpoint.warnings:
            click.echo(f"warning: {endpoint.manifest.metadata.name}: {warning}", err=True)
    click.echo(as_yaml(documents, explicit_start=True), nl=False)
