"""Turns a spec into a Revision: every check made, every open value resolved, every worker pod rendered."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tandem.api import keys, limits
from tandem.api.base import Json
from tandem.api.model import BUCKETS
from tandem.api.problems import Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.revision import Fabric, Placement, Resolved, Revision
from tandem.api.site import Node, Site
from tandem.api.spec import Spec
from tandem.engines import adapters, batch, checks, experts, flags, images, parsers, transport, vllm_encoder
from tandem.engines.base import Report, Worker
from tandem.engines.registry import ENGINES
from tandem.manifests import buckets, fast_start, image_volumes, weights, workers
from tandem.manifests.weights import DRAFT, MODEL
from tandem.revision import fields, identity
from tandem.revision.identity import revision_name
from tandem.sizing import catalog, precision
from tandem.sizing.checkpoint import Checkpoint, weighed
from tandem.sizing.facts import ModelFacts, from_config
from tandem.sizing.size import Sizing, size
from tandem.sizing.trial import written_sizes

__all__ = ["Lookups", "carried_commits", "freeze", "revision_name"]

_COMMIT = re.compile(r"[0-9a-f]{40}")
_PATHS = {MODEL: "spec.model", DRAFT: "spec.model.speculative.draftModel"}


@dataclass(frozen=True)
class Lookups:
    """What the caller found out. Offline, that is little or nothing."""

    config: Json | None = None
    model_commit: str | None = None
    draft_commit: str | None = None
    nodes: Sequence[Node] | None = None
    warnings: tuple[str, ...] = ()
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    facts: ModelFacts | None = None
    """What an earlier revision knew of the same model, for a caller that has no `config`."""


class Commits(NamedTuple):
    model: str | None
    draft: str | None


def carried_commits(deployment: InferenceDeployment, previous: Revision | None) -> Commits:
    """The commits of the model and its draft that are known without asking the hub. Raises Refusal."""
    limits.check_spec(deployment.spec)
    kept = _unchanged(identity.inputs(deployment), previous)
    earlier = {MODEL: previous.resolved.model_commit, DRAFT: previous.resolved.draft_commit} if previous else {}
    commits = {
        which: model.revision if _COMMIT.fullmatch(model.revision) else earlier[which] if which in kept else None
        for which, model in weights.models(deployment.spec).items()
    }
    return Commits(commits[MODEL], commits.get(DRAFT))


def freeze(deployment: InferenceDeployment, lookups: Lookups, site: Site, previous: Revision | None) -> Revision:
    """Raises Refusal with every problem that it finds."""
    limits.check_spec(deployment.spec)
    spec, name, inputs = deployment.spec, revision_name(deployment), identity.inputs(deployment)
    report = Report(warnings=list(lookups.warnings))
    kept = _unchanged(inputs, previous)
    earlier = previous.resolved if previous else None
    facts = _facts(spec, lookups, report)
    layout = _size(spec, facts, lookups.nodes, earlier, kept)
    report.warnings += layout.warnings
    pools = dict(layout.pools)
    fabric = _fabric(spec, pools, lookups.nodes, earlier, "fabric" in kept, report)
    commits = _commits(deployment, lookups, previous, report)
    image = spec.engine.image or _default_image(spec, site, fabric, earlier if "engineImage" in kept else None, report)
    located = weights.locate(spec, site, image, commits, {which: f"unpinned-{inputs[which]}" for which in commits})
    download = None
    if spec.model.in_bucket:
        buckets.locate(spec, located, commits[MODEL], f"unpinned-{inputs[MODEL]}")
        download = buckets.build_copy_template(deployment, site, name, located, commits[MODEL], image)
    image_volumes.advise(spec, report)
    # Only a refresh changes the router image's inputs.
    lines, carried = {}, earlier.all_to_all if earlier and "routerImage" in kept else None
    for role, placement in pools.items():
        worker = Worker(spec, role, placement, fabric, facts, located.paths[MODEL], located.paths.get(DRAFT))
        worker = replace(worker, all_to_all=experts.resolve(worker, carried, batch.decode_step, report))
        engine = vllm_encoder.ENGINE if role == keys.ENCODE else ENGINES[spec.engine.name]
        lines[role] = flags.CommandLine(engine, replace(worker, fabric=transport.of_pool(fabric, role)))
    if site.assigned_user_ids and fabric and fabric.has_nics and spec.engine.name != "mocker":
        message = "with NICs, workers ask for root and IPC_LOCK; let their service account use an SCC that allows those"
        report.warn("spec.kvTransfer.transport", message)
    templates = _templates(deployment, name, lines, image, located, lookups.nodes, report)
    for role, template in templates.items():
        fast_start.apply(lines[role].worker, site, template, report)
    revision = Revision(
        name=name,
        engine=spec.engine.name,
        served_name=spec.model.served,
        resolved=Resolved(
            model_commit=commits[MODEL],
            draft_commit=commits.get(DRAFT),
            engine_image=image,
            router_image=earlier.router_image if earlier and "routerImage" in kept else site.images["router"],
            fabric=fabric,
            pools=pools,
            all_to_all={role: line.worker.all_to_all for role, line in lines.items() if line.worker.all_to_all},
        ),
        inputs=inputs | ({"slo": slo} if (slo := identity.slo_digest(spec)) else {}),
        templates=templates,
        download=download
        or weights.build_job_template(deployment, site, name, located, templates[keys.DECODE]["spec"]),
        service_account=spec.workers.service_account_name,
        gang=spec.scheduling.gang,
        queue_name=spec.scheduling.queue_name,
        priority_class_name=spec.scheduling.priority_class_name,
        warnings=tuple(dict.fromkeys(report.warnings)),
        image_probe=images.probe(spec, facts),
        facts=catalog.store(facts),
        written=fields.written(deployment),
    )
    limits.check_revision(spec, revision, len(lookups.nodes or ()))
    return revision


def _unchanged(inputs: dict[str, str], previous: Revision | None) -> set[str]:
    return {name for name, digest in inputs.items() if previous and previous.inputs.get(name) == digest}


def _facts(spec: Spec, lookups: Lookups, report: Report) -> ModelFacts | None:
    if spec.engine.name == "mocker":
        return None
    if lookups.config is None:
        return lookups.facts or catalog.lookup(spec.model.name)
    claimed = precision.hinted(spec.model.name) or precision.named(spec.model.quantization or "")
    try:
        return weighed(from_config(lookups.config), lookups.checkpoint, claimed)
    except Refusal as refusal:
        # The engine may well read what Tandem cannot, so sizes that are written out still run.
        if not all(written_sizes(spec, role) for role in spec.language_pools):
            raise
        report.warnings += map(str, refusal.problems)
        return None


def _size(
    spec: Spec, facts: ModelFacts | None, nodes: Sequence[Node] | None, earlier: Resolved | None, kept: Collection[str]
) -> Sizing:
    pools = {role: placement for role, placement in (earlier.pools if earlier else {}).items() if role in spec.pools}
    same_gpu = {role: placement for role, placement in pools.items() if f"{role}.gpu" in kept}
    for role in spec.pools:
        if keys.DECODE in same_gpu and spec.gpu_of(role) == spec.gpu_of(keys.DECODE):
            same_gpu.setdefault(role, same_gpu[keys.DECODE])  # A new pool goes on the GPUs already chosen.
    keep = [role for role in pools if f"{role}.layout" in kept]
    if pools.keys() - same_gpu.keys():
        # The nodes are read again. If they have all been scaled away, what they last were still stands.
        with suppress(Refusal):
            return size(spec, facts, nodes, previous=same_gpu, keep=keep)
    return size(spec, facts, nodes, previous=pools | same_gpu, keep=keep)


def _fabric(
    spec: Spec,
    pools: dict[str, Placement],
    nodes: Sequence[Node] | None,
    earlier: Resolved | None,
    kept: bool,
    report: Report,
) -> Fabric | None:
    if not transport.needed(pools):
        return None
    fabric = earlier.fabric if earlier else None
    if earlier and fabric and kept:
        resized = any(earlier.pools.get(role) != placement for role, placement in pools.items())
        if resized and fabric.transport == "EFA" and not spec.kv_transfer.resources and fabric.resources:
            fabric = fabric.model_copy(update={"resources": transport.efa_resources(pools, nodes or ())})
    else:
        fabric = transport.choose(spec, pools, nodes, fabric)
    transport.advise(spec, pools, fabric, nodes, report)
    return fabric


def _default_image(spec: Spec, site: Site, fabric: Fabric | None, earlier: Resolved | None, report: Report) -> str:
    """The earlier image carries over, unless the pods move onto EFA or off it."""

    def needs_efa(fabric: Fabric | None) -> bool:
        return fabric is not None and fabric.transport == "EFA" and spec.engine.name != "mocker"

    efa = needs_efa(fabric)
    current = site.engine_image(spec.engine.name, efa=efa)
    image = earlier.engine_image if earlier and needs_efa(earlier.fabric) == efa else current
    if efa and "efa" not in re.split(r"[\W_]", image):
        remedy = f"name one that does here, such as {Site().engine_image(spec.engine.name, efa=True)}"
        report.warn("spec.engine.image", f"EFA needs AWS's libfabric, and {image} may not hold it; {remedy}")
    return image


def _commits(
    deployment: InferenceDeployment, lookups: Lookups, previous: Revision | None, report: Report
) -> dict[str, str | None]:
    model, draft = carried_commits(deployment, previous)
    found = {MODEL: model or lookups.model_commit, DRAFT: draft or lookups.draft_commit}
    commits: dict[str, str | None] = {}
    for which, one in weights.models(deployment.spec).items():
        commits[which] = found[which] if weights.from_hub(one) or one.name.startswith(BUCKETS) else None
        # Offline nothing was asked of the hub: the operator will resolve it.
        asked = lookups.nodes is not None and deployment.spec.engine.name != "mocker"
        if asked and weights.from_hub(one) and not commits[which]:
            report.warn(
                f"{_PATHS[which]}.revision",
                f"{one.revision} was not resolved to a commit, so pods that start at different times may load"
                " different weights; set a commit, or let the operator reach the hub",
            )
    return commits


def _templates(
    deployment: InferenceDeployment,
    name: str,
    lines: dict[str, flags.CommandLine],
    image: str,
    located: weights.Weights,
    nodes: Sequence[Node] | None,
    report: Report,
) -> dict[str, Json]:
    spec, templates = deployment.spec, {}
    parsers.check(spec, report)
    for role, line in lines.items():
        line.check(report)
        images.check(line.worker, line.written, report)
        checks.check_gang(line, report)
        adapters.check(line.worker, line.written, report)
        try:
            generated = workers.build_pod_template(deployment.metadata, name, line, image, located, nodes)
            templates[role] = workers.customise(line, generated, report)
        except Refusal as refusal:
            report.problems += refusal.problems
    if spec.disaggregated:
        flags.check_agreement(lines[keys.PREFILL], lines[keys.DECODE], report)
        if len(templates) == len(lines):
            checks.check_pods_agree(templates, report)
    if spec.encode:
        flags.check_encoder_agreement(lines[keys.ENCODE], lines.get(keys.PREFILL, lines[keys.DECODE]), report)
    report.settle()
    return templates
