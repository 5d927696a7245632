"""KServe's LLMInferenceService, with the LLMInferenceServiceConfigs that it names."""

import re

from tandem.api.keys import CONTAINER, DECODE, PREFILL
from tandem.migrate import containers, weights
from tandem.migrate.draft import Put
from tandem.migrate.ledger import Node, Unimportable
from tandem.migrate.source import Server, Service, Source

KIND = "LLMInferenceService"
_COMMAND = ["bash", "-c", 'eval "vllm serve /mnt/models ${VLLM_ADDITIONAL_ARGS:-}" \'"$@"\'', "--"]
"""What is left of KServe's presets without their ports, certificates and ranks."""
_SIZES = {"tensor": "--tensor-parallel-size", "pipeline": "--pipeline-parallel-size", "data": "--data-parallel-size"}
_DEVICE_CLASS = "serving.kserve.io/exp-dra-device-class"
_NETWORKS = "k8s.v1.cni.cncf.io/networks"
"""KServe copies it to the pods."""


def read(source: Source, resource: Node) -> Service:
    ledger, spec = source.ledger, _with_bases(source, resource)
    model, name = spec["model"], resource["metadata"]["name"].text
    if not model["uri"].text:
        raise Unimportable(f"{KIND}/{name}: has no spec.model.uri; add the {KIND}Config that sets it to the file")
    service = Service([], resource["metadata"])
    served = model["name"].text or name
    for role, workload in ((DECODE, spec), (PREFILL, spec["prefill"])):
        if workload:
            service.servers += _workload(source, role, workload, served)
    annotations = resource["metadata"]["annotations"]
    for server in service.servers:
        server.model = model["uri"]
        server.implied["--served-model-name"] = model["name"] or Node.of(served)
        if device_class := annotations[_DEVICE_CLASS]:
            server.puts.append(Put(("gpu", "deviceClassName"), device_class.text, [device_class], server.role))
        if networks := annotations[_NETWORKS]:
            path = ("podTemplate", "metadata", "annotations", _NETWORKS)
            server.puts.append(Put(path, networks.text, [networks], server.role))
    service.puts += _adapters(source, model["lora"])
    router = spec["router"]
    ledger.drop("Tandem's routers choose the workers, by cached prefixes and load", router["scheduler"])
    why = "KServe serves under /NAMESPACE/NAME and Tandem under /v1; for a route of its own, set spec.router.gateway"
    ledger.drop(why, router["route"], router["gateway"], router["ingress"])
    return service


def _with_bases(source: Source, resource: Node) -> Node:
    spec = Node()
    for reference in resource["spec"]["baseRefs"].items:
        if base := source.named(f"{KIND}Config", reference["name"].text):
            source.identify(base)
            source.ledger.carry("its settings were read", reference["name"], base["metadata"]["name"])
            spec = source.ledger.overlay(spec, base["spec"])
        else:
            source.ledger.drop(f"that {KIND}Config is not in the input; add it to the file", reference)
    return source.ledger.overlay(spec, resource["spec"])


def _workload(source: Source, role: str, workload: Node, served: str) -> list[Server]:
    found: list[Server] = []
    sizes = workload["parallelism"]
    for key in ("template", "worker"):
        if key == "worker" and not workload[key]:
            continue
        listed = workload[key]["containers"].items
        main = next((each for each in listed if each["name"].text == CONTAINER), Node.of({}))
        for word in (*main["command"].items, *main["args"].items):
            word.scalar = word.scalar and re.sub(r"\{\{-? *\.Spec\.Model\.Name *-?\}\}", lambda _: served, word.text)
        metadata = {name: workload[name] for name in ("labels", "annotations")}
        pod = Node.of({"metadata": metadata, "spec": workload[key]})
        for server in containers.servers(source, pod, main, default=_COMMAND):
            server.role, server.follower = role, key == "worker"
            server.launch.where = server.launch.where or f"{KIND} {role}"
            server.implied |= {flag: sizes[name] for name, flag in _SIZES.items() if sizes[name]}
            server.implied |= {"--enable-expert-parallel": sizes["expert"]} if sizes["expert"] else {}
            if (data := sizes["data"].count) and workload["worker"]:
                server.nodes = Node.of(max(1, data // (sizes["dataLocal"].count or 1)))
                if sizes["dataLocal"].count and data % (sizes["dataLocal"].count or 1) == 0:
                    source.ledger.carry("the number of GPUs in each pod", sizes["dataLocal"])
            elif workload["worker"]:
                server.nodes = Node.of(sizes["pipeline"].count)
            server.replicas, server.scaler = workload["replicas"], workload["scaling"]
            if memory := workload["kvCacheOffloading"]["cpu"]:
                server.puts.append(Put(("kvCache", "offload"), {"cpuMemory": memory.text}, [memory], agreed_by=role))
            found.append(server)
    return found


def _adapters(source: Source, lora: Node) -> list[Put]:
    if not lora["adapters"].items:
        return []
    base = Put(("model", "adapters"), [])
    puts = [
        Put(("model", "adapterSettings", ours), lora[theirs].count or lora[theirs].value, [lora[theirs]])
        for theirs, ours in (("maxRank", "maxRank"), ("maxAdapters", "slots"))
        if lora[theirs]
    ]
    for each in lora["adapters"].items:
        if put := weights.adapter(each["name"].text, each["uri"].text, None, each["name"], each["uri"]):
            puts.append(put)
        else:
            source.ledger.drop("Tandem reads adapters from the hub, a bucket or a claim", each)
    for put in puts:
        put.needs = [base]
    return [base, *puts]
