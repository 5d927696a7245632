"""From the input's servers to manifests that `plan` accepts, and the account of everything else."""

import re
from dataclasses import dataclass, field
from typing import Any

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.resource import MAX_NAME
from tandem.migrate import (
    dynamo,
    engine_flags,
    environment,
    frontend,
    kserve,
    kv,
    layout,
    placeholders,
    pods,
    roles,
    speculation,
    weights,
    workloads,
)
from tandem.migrate.credentials import HIDDEN
from tandem.migrate.draft import POOLS, Check, Draft, Put
from tandem.migrate.launches import Reader
from tandem.migrate.ledger import Entry, Node, Unimportable
from tandem.migrate.options import Option, Options
from tandem.migrate.pool import Pool
from tandem.migrate.shell import Variable
from tandem.migrate.source import Server, Service, Source

_MAX_SERVERS = 64
_MAX_RESOURCES = 500
_OTHER_KINDS = {
    "Service": "Tandem makes a Service of its own, which spec.router.service shapes; keep this one until the cut-over",
    **dict.fromkeys(("Ingress", "HTTPRoute", "Route"), "point it at Tandem's Service when you cut over"),
    **dict.fromkeys(
        ("Secret", "ConfigMap", "PersistentVolumeClaim", "PersistentVolume", "ServiceAccount", "Namespace"),
        "it is no part of an InferenceDeployment; keep it if the manifest needs it",
    ),
}


@dataclass
class Result:
    manifests: list[Json] = field(default_factory=list)
    carried: list[Entry] = field(default_factory=list)
    dropped: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What `plan` still refuses."""


def from_script(source: Source, text: str, check: Check, name: str | None) -> Result:
    source.credentials.collect(text)
    given = {key: Variable([value], Node()) for key, value in source.given.items()}
    reader = Reader(source, "", given)
    reader.script(placeholders.fill(text, source.given))
    servers = [Server(launch) for launch in reader.finish()]
    if all(server.launch.program == "router" for server in servers):
        raise Unimportable(
            "found no manifest, and no command that starts a server, such as `vllm serve`, `python -m"
            " sglang.launch_server` or `python -m dynamo.vllm`"
        )
    return _convert(source, [], servers, check, name)


def from_resources(source: Source, bodies: list[Any], check: Check, name: str | None) -> Result:
    if len(bodies) > _MAX_RESOURCES:
        raise Unimportable(f"has more than {_MAX_RESOURCES} resources, which is the limit; split the file")
    for index, body in enumerate(bodies):
        _enter(source, index, _filled(body, source))
    services, servers = [], []
    for resource in source.resources:
        kind = resource["kind"].text
        if reader := {dynamo.KIND: dynamo.read, kserve.KIND: kserve.read}.get(kind):
            source.identify(resource)
            services.append(reader(source, resource))
            if all(server.launch.program == "router" for server in services[-1].servers):
                raise Unimportable(
                    f"{resource.source} no worker runs vLLM, SGLang or TensorRT-LLM in a way that import knows: as"
                    " `python -m dynamo.vllm`, `dynamo.sglang` or `dynamo.trtllm`, and not as a `dynamo serve` graph"
                )
        elif kind in workloads.KINDS:
            servers += workloads.read(source, resource)
    if not services and all(server.launch.program == "router" for server in servers):
        kinds = ", ".join(sorted({each["kind"].text or "content with no `kind`" for each in source.resources})[:8])
        raise Unimportable(
            f"nothing to import in {kinds}: it needs a {dynamo.KIND}, an {kserve.KIND}, or a workload whose command"
            " or arguments start vLLM or SGLang. If a script starts it, add the ConfigMap that holds the script"
        )
    return _convert(source, services, servers, check, name)


def _filled(value: Any, source: Source) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, source) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, source) for item in value]
    return placeholders.fill(placeholders.bare(value), source.given) if isinstance(value, str) else value


def _enter(source: Source, index: int, body: Any) -> None:
    plain = Node.of(body)
    if plain["kind"].text.endswith("Secret"):
        for key in {"data", "stringData"} & body.keys():
            source.credentials.collect_secret(body[key])
            body[key] = dict.fromkeys(plain[key].fields, HIDDEN)
        body["metadata"] = {"name": plain["metadata"]["name"].text}  # Its annotations may repeat the data.
    source.credentials.collect(body)
    kind, name = plain["kind"].text or "document", plain["metadata"]["name"].text or index + 1
    source.resources.append(source.ledger.open(f"{kind}/{name}:", body))


def _convert(source: Source, services: list[Service], loose: list[Server], check: Check, name: str | None) -> Result:
    if len(loose) + sum(len(each.servers) for each in services) > _MAX_SERVERS:
        raise Unimportable(f"has more than {_MAX_SERVERS} servers, which is the limit; split the file")
    jobs = [(service, *_pools(source, service.servers)) for service in services]
    workers, routers = _pools(source, loose)
    for index, members in enumerate(roles.group(workers)):
        jobs.append((Service([], _metadata_of(members)), members, routers if index == 0 else []))
    if name and len(jobs) > 1:
        raise Unimportable(f"holds {len(jobs)} deployments, and --name takes one; split the file")
    # Every secret must be known before the first manifest is screened, so all options are read by now.
    result = Result()
    for service, members, fronts in jobs:
        draft = Draft(source.ledger, source.credentials, _translate(members, fronts) + service.puts)
        spec, problems = draft.settle(check)
        taken = [each["metadata"]["name"] for each in result.manifests]
        metadata = _metadata(source, service, members, name, spec, taken)
        result.manifests.append({"apiVersion": keys.API_VERSION, "kind": keys.KIND, "metadata": metadata, "spec": spec})
        result.problems += map(str, problems)
    return _close(source, result)


def _pools(source: Source, servers: list[Server]) -> tuple[list[Pool], list[Pool]]:
    """The workers and the routers."""
    pools = [Pool(source, server, Options(source, server.launch), "router") for server in servers]
    for pool in pools:
        for flag, node in pool.server.implied.items():
            written = pool.options.get(flag)
            if not written or placeholders.find(written.text):
                pool.options.add(Option(flag, [node.text], node))
            elif node.text == (written.values or ["true"])[0]:
                source.ledger.carry(f"repeated by {flag}", node)
            else:
                source.ledger.drop(f"{flag} on the command line replaces it", node)
    workers = [pool for pool in pools if pool.engine != "router"]
    roles.assign(workers)
    return workers, [pool for pool in pools if pool.engine == "router"]


def _translate(workers: list[Pool], routers: list[Pool]) -> list[Put]:
    """Where two settings want one field, the first has it: decode's, and a leader's."""
    roles.complete(workers)
    workers = sorted(workers, key=lambda pool: (-POOLS.index(pool.role), pool.server.follower))
    engine = workers[0].engine
    for pool in workers[1:]:
        first = next(each for each in workers if each.role == pool.role)
        if pool.engine != engine or not (pool.server.follower or roles.model_of(pool) == roles.model_of(first)):
            left = (each.origin for each in pool.options.left.values())
            why = "a deployment runs one model on one engine; import this worker from a file of its own"
            pool.ledger.drop_rest(why, *left, pool.server.pod, pool.server.replicas)
            workers.remove(pool)
    roles.complete(workers)
    puts = [Put((role,), {}) for role in dict.fromkeys(pool.role for pool in workers)]
    puts += [Put(("engine", "name"), engine)] * (engine != "vllm")
    leaders: dict[str, Pool] = {}
    for pool in workers:
        leader = leaders.setdefault(pool.role, pool)
        environment.as_flags(pool)
        pods.image(pool)
        model = weights.translate(pool)
        layout.translate(pool, model)
        for rule in (engine_flags.translate, speculation.translate, kv.translate, engine_flags.pass_on):
            rule(pool)
        environment.translate(pool)
        pods.translate(pool)
        if pool is not leader:
            _defer(pool, leader)
        puts += pool.puts + pool.server.puts
    for role in leaders:
        puts += _replicas([pool for pool in workers if pool.role == role])
    for pool in routers:
        frontend.translate(pool)
        puts += pool.puts
    return puts


def _defer(pool: Pool, leader: Pool) -> None:
    """A pool has one command line and one pod, so a further server of it adds nothing of its own."""
    shared = {put.key for put in leader.puts}
    for put in [each for each in pool.puts if each.key not in shared]:
        pool.puts.remove(put)
        put.report(pool.ledger, f"all pods of the {pool.role} pool are alike, and its first server lacks this")


def _replicas(pools: list[Pool]) -> list[Put]:
    first, ledger = pools[0], pools[0].ledger
    leaders = [pool for pool in pools if not pool.server.follower] or [first]
    # Several commands in one container are alternatives, or share its GPUs.
    leaders = list({id(pool.server.main or pool): pool for pool in reversed(leaders)}.values())
    written = [pool.server.replicas for pool in leaders if pool.server.replicas.count is not None]
    count = sum(
        pool.copies * (1 if pool.server.replicas.count is None else pool.server.replicas.count) for pool in leaders
    )
    for node in (pool.server.replicas for pool in pools):
        if found := placeholders.find(node.text):
            ledger.drop(placeholders.remedy(found), node)
    least, most = first.server.scaler["minReplicas"], first.server.scaler["maxReplicas"]
    if most.count:
        ledger.drop("the pool's autoscaling sets the count", *written)
        scaled = Put(("autoscaling", "maxReplicas"), most.count * first.copies, [most], first.role)
        if least.count is None:
            return [scaled]
        return [
            scaled,
            Put(("autoscaling", "minReplicas"), least.count * first.copies, [least], first.role, needs=[scaled]),
        ]
    if count == 0:
        return [Put(("suspend",), True, written, agreed_by=first.role)]
    if count == 1:
        ledger.carry(f"spec.{first.role}.replicas is 1 without being written", *written)
        return []
    return [Put(("replicas",), count, written, first.role)]


def _metadata_of(pools: list[Pool]) -> Node:
    return next((pool for pool in pools if pool.role != keys.PREFILL), pools[0]).server.metadata


def _metadata(
    source: Source, service: Service, pools: list[Pool], name: str | None, spec: Json, taken: list[str]
) -> Json:
    ledger, written = source.ledger, service.metadata
    own = written["name"].text
    if not service.servers and keys.PREFILL in spec:
        own = re.sub(r"[-_]?decoder?", "", own)
    usable = own and not (placeholders.find(own) or source.credentials.found_in(own))
    wanted = name or (own if usable else spec["model"]["name"].rstrip("/").rpartition("/")[2])
    stem = re.sub(r"[^a-z0-9]+", "-", wanted.lower())[: MAX_NAME - 3 * bool(taken)].strip("-") or "model"
    chosen = next(each for each in (stem, *(f"{stem}-{n}" for n in range(2, _MAX_SERVERS + 2))) if each not in taken)
    metadata: Json = {"name": chosen}
    for node in dict.fromkeys([written["name"], *(pool.server.metadata["name"] for pool in pools)]):
        if node.text == chosen:
            ledger.carry("metadata.name", node)
        else:
            ledger.drop(f"the deployment is named {chosen}", node)
    namespace = written["namespace"]
    if re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace.text):
        metadata["namespace"] = namespace.text
        same = (pool.server.metadata["namespace"] for pool in pools)
        ledger.carry("metadata.namespace", namespace, *(each for each in same if each.text == namespace.text))
    else:
        ledger.drop("it is no namespace's name; give one to kubectl apply with -n", namespace)
    for each in (written, *(pool.server.metadata for pool in pools)):
        ledger.drop_rest("it describes the source's resource", each["labels"], each["annotations"])
    if source.named("Service", chosen):
        remedy = "to run both side by side, import with another --name"
        ledger.warnings.append(f"metadata.name: Tandem's Service would be named {chosen}, as the source's is; {remedy}")
    return metadata


def _close(source: Source, result: Result) -> Result:
    ledger = source.ledger
    for resource in source.resources:
        kind = resource["kind"].text
        if kind == "ConfigMap" and resource.touched:
            source.identify(resource)
            ledger.carry("its settings were read", resource["metadata"]["name"])
        if kind in _OTHER_KINDS or not resource.touched:
            ledger.drop_rest(_OTHER_KINDS.get(kind, "it runs no engine that import knows"), resource)
    ledger.close()

    def shown(value: Any) -> Any:
        return source.credentials.hide(_unmarked(value))

    def entries(found: list[Entry]) -> list[Entry]:
        last = r"[\w-]*(?=\]?$)"
        named = [(each, "".join(re.findall(last, each.source)[:1])) for each in found]
        hidden = (
            Entry(shown(e.source), source.credentials.hide(_unmarked(e.value), n), shown(e.note)) for e, n in named
        )
        return list({repr(each): each for each in hidden}.values())

    result.carried, result.dropped = entries(ledger.carried), entries(ledger.dropped)
    result.warnings, result.problems = shown(list(dict.fromkeys(ledger.warnings))), shown(result.problems)
    return result


def _unmarked(value: Any) -> Any:
    if isinstance(value, dict):
        return {placeholders.bare(key): _unmarked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    return placeholders.bare(value) if isinstance(value, str) else value
