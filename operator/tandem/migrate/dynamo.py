"""Dynamo's DynamoGraphDeployment, in v1alpha1 (`services`) and v1beta1 (`components`)."""

from typing import Any

from tandem.api.keys import CONTAINER
from tandem.migrate import containers
from tandem.migrate.draft import Put
from tandem.migrate.ledger import Node
from tandem.migrate.source import Server, Service, Source

KIND = "DynamoGraphDeployment"
_OTHERS = {
    "planner": "Tandem scales the pools itself; set autoscaling on each, and the targets in spec.slo",
    "epp": "Tandem's routers choose the workers; put them behind a Gateway with spec.router.gateway",
}


def read(source: Source, resource: Node) -> Service:
    spec, ledger = resource["spec"], source.ledger
    service = Service([], resource["metadata"])
    components = [*spec["services"].fields.items(), *((each["name"].text, each) for each in spec["components"].items)]
    kinds = {name: (each["type"] or each["componentType"]).text.lower() for name, each in components}
    for name, component in components:
        kind = kinds[name] or ("planner" if name.lower() == "planner" else "")
        if kind in _OTHERS:
            ledger.drop(_OTHERS[kind], component)
            continue
        if "epp" in kinds.values() and kind == "frontend":
            ledger.drop(_OTHERS["epp"], component)
            continue
        frontend = kind in ("frontend", "main") or name.lower() == "frontend"
        pod, main = _pod(source, spec, component, frontend)
        module = "frontend" if frontend else spec["backendFramework"].text or _engine_in(main["image"].text)
        found = containers.servers(source, pod, main, default=["python3", "-m", f"dynamo.{module}"] if module else None)
        if not found:
            ledger.drop_rest("it runs neither Dynamo's frontend nor one of its workers", component)
        for server in found:
            _describe(source, server, name, component)
        service.servers += found
    engines = {server.launch.program for server in service.servers}
    if spec["backendFramework"].text in engines:
        ledger.carry("spec.engine.name", spec["backendFramework"])
    ledger.drop("Tandem makes no claims; keep those that the manifest names", spec["pvcs"])
    return service


def _engine_in(image: str) -> str:
    names = {"vllm": "vllm", "sglang": "sglang", "trtllm": "trtllm", "tensorrtllm": "trtllm"}
    return next((engine for name, engine in names.items() if name in image), "")


def _describe(source: Source, server: Server, name: str, component: Node) -> None:
    kinds = (component["subComponentType"], component["type"], component["componentType"])
    known = ("", "frontend", "main", "worker", "prefill", "decode", "encode")
    read = [each for each in kinds if each.text in known]
    source.ledger.carry("tells the component's role", component["name"], *read)
    source.ledger.drop("Tandem connects the workers and routers itself", component["dynamoNamespace"])
    source.ledger.drop("use spec.router.gateway or spec.router.service", component["ingress"])
    source.ledger.drop("set the pool's autoscaling.mode to External", component["scalingAdapter"])
    server.role = next((each.text for each in kinds if each.text in known[-3:]), "")
    server.launch.hint = name
    server.replicas = component["replicas"]
    server.nodes = component["multinode"]["nodeCount"] or Node.of(2 if component["multinode"] else None)
    if component["autoscaling"]["enabled"].scalar is True and server.launch.program != "router":
        server.scaler = component["autoscaling"]
        source.ledger.carry("the pool's autoscaling", component["autoscaling"]["enabled"])
    caches = [each for each in component["volumeMounts"].items if _is_compile_cache(each)]
    for claim, switch in [(each["name"], each["useAsCompilationCache"]) for each in caches] + [
        (component["compilationCache"]["pvcName"], Node())
    ]:
        if claim and server.launch.program != "router":
            server.puts.append(Put(("engine", "compileCache", "claimName"), claim.text, [claim, switch]))


def _is_compile_cache(mount: Node) -> bool:
    return mount["useAsCompilationCache"].scalar is True


def _pod(source: Source, spec: Node, component: Node, frontend: bool) -> tuple[Node, Node]:
    """The component as one pod template, and its main container."""
    ledger = source.ledger
    shared = (spec["env"] or spec["envs"]).items
    # The frontend gets all of them too, but has a use for few.
    shared = [each for each in shared if not frontend or each["name"].text.startswith(("DYN_", "OTEL_", "TIKTOKEN_"))]
    claims = [each for each in (*component["volumeMounts"].items, component["pvc"]) if each["name"]]
    claims = [each for each in claims if not _is_compile_cache(each)]
    mounts: list[Any] = [{"name": each["name"], "mountPath": each["mountPoint"]} for each in claims]
    volumes: list[Any] = [
        {"name": each["name"].text, "persistentVolumeClaim": {"claimName": each["name"].text}} for each in claims
    ]
    if size := component["sharedMemory"]["size"] or component["sharedMemorySize"]:
        mounts.append({"name": "shm", "mountPath": "/dev/shm"})
        volumes.append({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}})
    secret, resources = component["envFromSecret"], component["resources"]
    main = Node.of(
        {
            "env": ledger.overlay(Node.of(shared or None), component["envs"]),
            "volumeMounts": mounts or None,
            "resources": {side: _amounts(source, resources[side]) for side in ("requests", "limits")}
            | {"claims": resources["claims"]},
            **{key: component[key] for key in ("livenessProbe", "readinessProbe")},
        }
    )
    written = component["podTemplate"]["spec"] or component["extraPodSpec"]
    listed = written["containers"].items
    own = written["mainContainer"] or next((each for each in listed if each["name"].text == CONTAINER), Node())
    main = ledger.overlay(main, own)
    if secret:
        main = Node.of(main.fields | {"envFrom": [{"secretRef": {"name": secret}}, *main["envFrom"].items]})
    body = {key: node for key, node in written.fields.items() if key != "mainContainer"} | {
        "containers": Node.of([main, *(each for each in listed if each is not own)]),
        "volumes": Node.of([*written["volumes"].items, *{str(each["name"]): each for each in volumes}.values()]),
    }
    metadata = Node()
    for layer in (spec, component, component["extraPodMetadata"], component["podTemplate"]["metadata"]):
        metadata = ledger.overlay(metadata, Node.of({key: layer[key] for key in ("labels", "annotations")}))
    return Node.of({"metadata": metadata, "spec": body}), main


def _amounts(source: Source, side: Node) -> dict[str, Node]:
    amounts = {key: node for key, node in side.fields.items() if key not in ("custom", "gpu", "gpuType")}
    if side["gpu"]:
        source.ledger.carry("spec.gpu.resourceName", side["gpuType"])
    return amounts | side["custom"].fields | {side["gpuType"].text or "nvidia.com/gpu": side["gpu"]}
