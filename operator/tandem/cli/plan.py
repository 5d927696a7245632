"""`tandem plan`: the operator's checks with no cluster, and the reasons for the layout."""

import json

import click

from tandem.api.base import Json
from tandem.api.keys import DECODE, ENCODE, PREFILL
from tandem.api.resource import InferenceDeployment
from tandem.api.revision import Placement
from tandem.api.roles import ROLES
from tandem.api.site import Site
from tandem.api.spec import Spec
from tandem.cli import endpoint_offline, endpoint_view, plan_fleet, schedule_view
from tandem.cli import model_config as model_config_option
from tandem.cli.plan_fleet import duration
from tandem.cli.reader import Contents, blame, read_contents
from tandem.cli.terminal import plain, show, table
from tandem.manifests import router
from tandem.plan.live_warnings import spec_warnings
from tandem.revision.freeze import Lookups, freeze
from tandem.sizing import catalog, fleet, transfer, vision
from tandem.sizing.facts import ModelFacts
from tandem.sizing.gpus import GIB
from tandem.sizing.search import SIZES, Option, in_rack, over_tcp
from tandem.sizing.size import size
from tandem.sizing.workload import Workload


@click.command("plan")
@click.option("-f", "--filename", required=True, metavar="FILE", help="The manifest, or - for stdin.")
@model_config_option.option
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(filename: str, model_config: str | None, output: str) -> None:
    """Check a manifest against its model and GPU, and explain the layout."""
    contents = read_contents(filename)
    config = model_config_option.load(model_config)
    if contents.endpoints:
        _plan_with_endpoints(contents, config, output)
        return
    manifest = contents.one()
    with blame(manifest):
        found = report(manifest.deployment, config)
    if output == "json":
        click.echo(json.dumps(found, indent=2))
    else:
        _print(found)


def _plan_with_endpoints(contents: Contents, config: Json | None, output: str) -> None:
    reports = []
    for manifest in contents.deployments:
        with blame(manifest):
            reports.append(report(manifest.deployment, config))
    endpoints = list(endpoint_offline.planned(contents, config))
    if output == "json":
        listed = [
            {
                "name": each.manifest.metadata.name,
                "url": each.url,
                "deployments": [{k: v for k, v in b.to_json().items() if k != "state"} for b in each.backends],
                "warnings": each.warnings,
            }
            for each in endpoints
        ]
        click.echo(json.dumps({"deployments": reports, "endpoints": listed}, indent=2))
        return
    for found in reports:
        _print(found)
        click.echo()
    for each in endpoints:
        show(plain(f"{each.manifest.metadata.name}: an endpoint at {each.url}", "bold"))
        show(endpoint_view.routes(each.backends, live=False))
        click.echo()
        show(endpoint_view.tenants(each.manifest.body["spec"]))
        for warning in each.warnings:
            show(plain(f"warning: {warning}", "yellow"))


def report(deployment: InferenceDeployment, config: Json | None) -> Json:
    spec = deployment.spec
    revision = freeze(deployment, Lookups(config=config), Site(), None)
    router.build_deployment(deployment.metadata, spec, Site(), revision.resolved.router_image, 0)  # For its refusals.
    facts = catalog.restore(revision.facts)
    planned = size(spec, facts, None)
    found: Json = {
        "name": deployment.metadata.name,
        "engine": spec.engine.name,
        "model": {"name": spec.model.name} | (_model(planned.workload) if planned.workload else {}),
        "pools": {
            role: _pool(role, placement, planned.options.get(role, ()))
            | {"strategy": spec.pools[role].parallelism.strategy}
            | dict(zip(("minReplicas", "maxReplicas"), spec.pools[role].bounds, strict=True))
            | schedule_view.report(spec.pools[role])
            for role, placement in planned.pools.items()
        },
        "warnings": list(spec_warnings(spec, revision, None)),
    }
    if revision.image_probe:
        found["model"]["images"] = True
    if spec.encode and facts:
        found["pools"][ENCODE]["weightBytes"] = vision.encoder_bytes(facts)
    if fabric := revision.resolved.fabric:
        found["kvTransfer"] = {"transport": fabric.transport}
        found["kvTransfer"] |= _transfer(spec, facts, planned.pools)
    if counted := plan_fleet.report(spec, facts, planned.pools):
        found["workload"] = counted
    return found


def _over_nvlink(spec: Spec) -> bool:
    return in_rack(spec) and transfer.crosses_nvlink(spec.engine.name)


def _transfer(spec: Spec, facts: ModelFacts | None, pools: dict[str, Placement]) -> Json:
    """For the workload's prompts, or else for a long one."""
    if not (spec.disaggregated and (service := fleet.service_of(spec, facts, pools))):
        return {}
    prefill, decode = service.servers[PREFILL].replica, service.servers[DECODE].replica
    tokens = decode.work.prompt if spec.workload else min(transfer.LONG_PROMPT, decode.work.context)
    rdma, tcp = (transfer.between(prefill, decode, tokens, tcp=each) for each in (False, True))
    return {
        "promptTokens": tokens,
        "bytes": round(rdma.size),
        "rdmaSeconds": round(rdma.seconds, 4),
        "tcpSeconds": round(tcp.seconds, 4),
        "estimatesAssume": "TCP" if over_tcp(spec) else "NVLink" if _over_nvlink(spec) else "RDMA",
    }


def _model(work: Workload) -> Json:
    facts = work.facts
    return {
        "family": facts.family,
        "parameters": facts.parameters,
        "experts": facts.experts.count if facts.experts else 0,
        "weightFormat": facts.precision.routed if facts.experts else facts.precision.dense,
        "weightBytes": round(facts.weight_bytes),
        "kvFormat": facts.precision.kv,
        "kvBytesPerToken": round(facts.kv_bytes_per_token),
        "contextLength": work.context,
        "estimated": bool(facts.doubts),
        "comparedAt": {"promptTokens": work.prompt, "replyTokens": work.reply, "cachedTokens": work.cached},
    }


def _pool(role: str, placement: Placement, options: tuple[Option, ...]) -> Json:
    chosen, *others = options or (Option(placement.layout, placement.nodes, None),)
    return _option(role, chosen) | {"gpuType": placement.gpu_type, "runnersUp": [_option(role, o) for o in others]}


def _option(role: str, option: Option) -> Json:
    found = option.layout.to_json() | {"gpusPerReplica": option.layout.gpus, "nodesPerReplica": option.nodes}
    if not (estimate := option.estimate):
        return found
    held = estimate.memory
    parts = {"total": held.total, "weights": held.weights + held.draft, "runtime": held.runtime, "kvCache": held.kv}
    return found | {
        "memoryBytesPerGpu": {name: round(size) for name, size in parts.items()},
        "kvTokensPerReplica": estimate.kv_tokens,
        f"{ROLES[role].latency}Seconds": round(estimate.latency, 4),
        "sequences": estimate.sequences,
        "requestsPerSecondPerGpu": round(estimate.requests_per_second / option.layout.gpus, 4),
        "meetsSlo": estimate.meets_slo,
    }


def _print(found: Json) -> None:
    model = found["model"]
    show(plain(f"{found['name']}: {model['name']} on {found['engine']}", "bold"))
    if "parameters" in model:
        experts = f", {model['experts']} experts" if model["experts"] else ""
        click.echo(
            f"{'Roughly ' * model['estimated']}{model['parameters'] / 1e9:,.1f}B parameters{experts}; "
            f"{_gib(model['weightBytes'])} of weights in {model['weightFormat']}; "
            f"{model['kvBytesPerToken'] / 1024:,.0f} KiB of KV a token in {model['kvFormat']}; "
            f"context {model['contextLength']:,}"
        )
    if model.get("images"):
        click.echo("It takes images.")
    for role, pool in found["pools"].items():
        _print_pool(role, pool)
        for line in schedule_view.lines(pool):
            click.echo(line)
    if moved := found.get("kvTransfer"):
        click.echo(f"\nKV transfer: {moved['transport']}")
        if "bytes" in moved:
            fast = "NVLink" if moved["estimatesAssume"] == "NVLink" else "RDMA or EFA"
            click.echo(
                f"A prompt of {moved['promptTokens']:,} tokens moves {_gib(moved['bytes'])}: about "
                f"{duration(moved['rdmaSeconds'])} over {fast}, {duration(moved['tcpSeconds'])} over TCP."
            )
    if counted := found.get("workload"):
        plan_fleet.print_report(counted)
    if any("sequences" in pool for pool in found["pools"].values()):
        _print_assumptions(found)
    if found["warnings"]:
        click.echo()
    for warning in found["warnings"]:
        show(plain(f"warning: {warning}", "yellow"))


def _print_assumptions(found: Json) -> None:
    at, transport = found["model"]["comparedAt"], found.get("kvTransfer", {}).get("estimatesAssume")
    cached = f" ({at['cachedTokens']:,} cached)" * bool(at["cachedTokens"])
    moving = f" TTFT assumes that KV moves over {transport}." if transport else ""
    click.echo(
        f"\nSpeeds are estimates, at {at['promptTokens']:,} tokens in{cached} and {at['replyTokens']:,} out, "
        f"without speculation.{moving}"
    )
    if "workload" in found:
        click.echo("Counts are for steady traffic, with nothing spare for bursts or failures.")
    else:
        click.echo("Set spec.workload, with requestsPerSecond, to size layouts and counts for your traffic.")


def _print_pool(role: str, pool: Json) -> None:
    least, most = pool["minReplicas"], pool["maxReplicas"]
    replicas = f"{least} to {most} replicas" if least < most else f"{least} replica{'s' * (least > 1)}"
    each = f"{pool['gpusPerReplica']} x {pool['gpuType'] or 'GPU'}"
    click.echo()
    if role == ENCODE:
        show(plain(f"{role}: {replicas} of {each}", "bold"))
        weights = f"Each loads {_gib(pool['weightBytes'])} of weights. " if "weightBytes" in pool else ""
        click.echo(f"{weights}Its speed is not estimated, and the estimates below leave it out.")
        return
    show(plain(f"{role}: {replicas} of {each}, strategy {pool['strategy']}", "bold"))
    headers = ["", *(size.upper() for size in SIZES), "GPUS", "NODES"]
    if held := pool.get("memoryBytesPerGpu"):
        click.echo(
            f"Of each GPU's {_gib(held['total'])}: weights {_gib(held['weights'])}, "
            f"runtime {_gib(held['runtime'])}, KV cache {_gib(held['kvCache'])}"
        )
        headers += ["KV TOKENS", ROLES[role].latency.upper(), "REQ/S/GPU"]
    show(table(headers, [_row("chosen", pool), *(_row("runner-up", other) for other in pool["runnersUp"])]))


def _row(label: str, option: Json) -> list[object]:
    row = [label, *(option[key] for key in (*SIZES, "gpusPerReplica", "nodesPerReplica"))]
    if "sequences" in option:
        latency = duration(option["ttftSeconds" if "ttftSeconds" in option else "itlSeconds"])
        missed = "" if option["meetsSlo"] else " (misses slo)"
        row += [f"{option['kvTokensPerReplica']:,}", latency + missed, f"{option['requestsPerSecondPerGpu']:.2f}"]
    return row


def _gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB"
