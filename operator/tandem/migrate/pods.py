"""The source's pod around the engine: what has a field goes there, and what still applies goes to `podTemplate`."""

import re

from tandem.api.keys import CONTAINER
from tandem.api.site import DYNAMO_VERSION
from tandem.api.units import amount
from tandem.engines.base import words
from tandem.manifests.workloads import KUEUE_LABEL
from tandem.migrate import containers, credentials, docker, layout, placeholders, weights
from tandem.migrate.draft import MAIN, POD, SECRET, Put
from tandem.migrate.ledger import Node
from tandem.migrate.pool import Pool

_AS_THEY_ARE = words(
    """affinity tolerations topologySpreadConstraints imagePullSecrets runtimeClassName hostNetwork hostIPC hostPID
    hostUsers hostAliases dnsPolicy dnsConfig securityContext resourceClaims shareProcessNamespace preemptionPolicy
    schedulerName"""
)
_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "restartPolicy": "Always",
    "securityContext": {},
    "enableServiceLinks": False,
    "terminationMessagePath": "/dev/termination-log",
}
_OWN_HEALTH = ("ports", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle")
_SELECTING = re.compile(
    r"app|name|role|component|release|pod-template-hash|(.*\.)?(kubernetes\.io|k8s\.io|llm-d\.ai)/.*"
)
_SHM_PER_GPU = 8 * 2**30
_DRAIN_SECONDS = 15 * 60


def image(pool: Pool) -> None:
    """A build of one's own is kept if it runs Dynamo. NVIDIA's older ones lack flags that Tandem passes."""
    node = pool.server.main["image"]
    release = re.fullmatch(r"nvcr\.io/nvidia/ai-dynamo/[\w-]+:(\d{1,4})\.(\d{1,4})\.(\d{1,4})(.*)", node.text)
    version, ours = release and tuple(map(int, release.groups()[:3])), tuple(map(int, DYNAMO_VERSION.split(".")))
    field = "router" if pool.engine == "router" else "engine"
    if not node:
        return
    if not pool.server.launch.under_dynamo:
        pool.ledger.drop(docker.IMAGE_LACKS_DYNAMO, node)
    elif release and version == ours and not release[4]:
        pool.ledger.carry(f"spec.{field}.image has this version without being written", node)
    elif (version and version < ours) or placeholders.find(node.text) or re.search("my-tag|my-registry", node.text):
        pool.ledger.drop(f"Tandem runs Dynamo {DYNAMO_VERSION}; to use a build of that, set spec.{field}.image", node)
    else:
        pool.own_image = True
        pool.spec(f"{field}.image", node.text, node)
        message = f"Tandem passes the flags of Dynamo {DYNAMO_VERSION}; remove this field if the image is older"
        pool.ledger.warnings.append(f"spec.{field}.image: {message}")


def translate(pool: Pool) -> None:
    spec, main, ledger = pool.server.pod["spec"], pool.server.main, pool.ledger
    ledger.carry(f"the container {CONTAINER}", main["name"])
    ledger.drop("Tandem has its own ports, probes and drain hook", *(main[key] for key in _OWN_HEALTH))
    ledger.drop("it describes the source's image", main["workingDir"])
    sidecars = [each for each in spec["containers"].items if each is not main]
    sidecars += [each for each in spec["initContainers"].items if each["restartPolicy"]]
    why = "a worker has no HTTP API for a sidecar to use; if you still need it, add it to a podTemplate"
    ledger.drop_rest(why, *sidecars)
    for owner, place, kept in ((spec, POD, _AS_THEY_ARE), (main, MAIN, ("securityContext", "imagePullPolicy"))):
        for key, node in owner.fields.items():
            if key in _DEFAULTS and node.value == _DEFAULTS[key]:
                ledger.carry("the same without being written", node)
            elif key == "schedulerName" and node.text == "volcano" and pool.engine != "router":
                pool.spec("scheduling.gang", "Volcano", node)
            elif key in kept:
                pool.own((*place, key), node.value, node)
    for key, node in spec["nodeSelector"].fields.items():
        pool.own((*POD, "nodeSelector", key), node.text, node)
    if pool.engine != "router":
        _typed(pool, spec)
    _metadata(pool)
    _resources(pool)
    _volumes(pool, [each for each in spec["initContainers"].items if each not in sidecars])


def _typed(pool: Pool, spec: Node) -> None:
    for key in ("serviceAccountName", "serviceAccount"):
        if spec[key]:
            pool.spec("workers.serviceAccountName", spec[key].text, spec[key])
    if priority := spec["priorityClassName"]:
        pool.spec("scheduling.priorityClassName", priority.text, priority)
    grace = spec["terminationGracePeriodSeconds"]
    if (grace.count or 0) > _DRAIN_SECONDS:
        pool.spec("drainTimeout", f"{grace.count}s", grace)
    else:
        pool.ledger.drop("a worker leaves when its streams end, or after spec.drainTimeout", grace)


def _metadata(pool: Pool) -> None:
    metadata, ledger = pool.server.pod["metadata"], pool.ledger
    selectors = [pool.server.selector, *(each["spec"]["selector"] for each in pool.source.of_kind("Service"))]
    for key, node in metadata["labels"].fields.items():
        if key == KUEUE_LABEL:
            pool.spec("scheduling.queueName", node.text, node)
        elif _SELECTING.fullmatch(key) or key.startswith("nvidia.com/") or any(each[key] for each in selectors):
            ledger.drop("the source's Service or workload could select Tandem's pods by it", node)
        else:
            pool.own(("podTemplate", "metadata", "labels", key), node.text, node)
    for key, node in metadata["annotations"].fields.items():
        if re.match(r"prometheus\.io/|kubectl\.kubernetes\.io/|checksum/|nvidia\.com/", key):
            ledger.drop("it is for the source's own pods and ports", node)
        else:
            pool.own(("podTemplate", "metadata", "annotations", key), node.text, node)


def _resources(pool: Pool) -> None:
    resources = pool.server.main["resources"]
    cards = layout.network_cards(pool) if pool.engine != "router" else []
    for side in ("requests", "limits"):
        for name, node in resources[side].fields.items():
            if node not in cards and not layout.is_gpu(name) and node.text:
                pool.own((*MAIN, "resources", side, name), node.scalar if node.count else node.text, node)
    if claims := resources["claims"]:
        put = pool.own((*MAIN, "resources", "claims"), claims.value, claims)
        put.needs = [each for each in pool.puts if each.path[-1] == "resourceClaims"]
        message = "Tandem asks for the GPUs itself; if this claim brings them, use spec.gpu.deviceClassName instead"
        pool.ledger.warnings.append(f"{next(claims.written(), claims).source}: {message}")


def _volumes(pool: Pool, initial: list[Node]) -> None:
    ledger, volumes = pool.ledger, dict[str, Put]()

    def needs(mount: Node) -> list[Put]:
        name, volume = mount["name"].text, weights.volume_of(pool, mount)
        if volume and name not in volumes:
            volumes[name] = pool.own((*POD, "volumes"), volume.value, volume, item=name)
        return [volumes[name]] if volume else []

    left: list[tuple[str, Node]] = []
    for mount in pool.server.main["volumeMounts"].items:
        volume = weights.volume_of(pool, mount)
        if mount in pool.spent_mounts:
            claim = volume["persistentVolumeClaim"]
            read = (mount["name"], mount["mountPath"], volume["name"], claim["claimName"])
            ledger.carry("spec.model, which mounts the claim itself", *read)
            ledger.drop_rest("Tandem mounts the weights itself", mount, volume)
        elif why := _unwanted(pool, mount, volume):
            ledger.drop(why, mount)
            left.append((why, volume))
        else:
            needed = needs(mount)
            pool.own((*MAIN, "volumeMounts"), mount.value, mount, item=mount["mountPath"].text or "?").needs = needed
    for container in initial:
        if container.fields and container["image"]:
            needed = [put for mount in container["volumeMounts"].items for put in needs(mount)]
            _init_container(pool, container).needs = needed
    left += [("nothing that is imported mounts it", each) for each in pool.server.pod["spec"]["volumes"].items]
    for why, volume in left:
        if volume["name"].text not in volumes:
            ledger.drop_rest(why, volume)


def _unwanted(pool: Pool, mount: Node, volume: Node) -> str | None:
    path = mount["mountPath"].text.rstrip("/")
    if path == "/dev/shm" and amount(volume["emptyDir"]["sizeLimit"].text) <= _SHM_PER_GPU * pool.gpus:
        return "Tandem mounts its own /dev/shm, of 8Gi for each GPU"
    if path == "/var/run/secrets/kubernetes.io/serviceaccount":
        return "the cluster wrote it"
    if not volume:
        return "the pod has no volume of that name"
    if weights.is_needed(pool, mount):
        return None
    if pool.engine == "router":
        return "no flag or variable of the router refers to it, and routers get the tokenizer from the workers"
    files = containers.files_in(pool.source, pool.server.pod, mount)
    if any(file.settled for file in files.values()):
        return "the file that the command read from it is part of the manifest now"
    return None


def _init_container(pool: Pool, container: Node) -> Put:
    """Without the variables that hold a secret, so that the rest can stay."""
    env = container["env"].items
    secret = [each for each in env if credentials.is_secret(each["name"].text, each["value"].text)]
    pool.ledger.drop(SECRET, *secret)
    kept = Node.of(container.fields | {"env": [each for each in env if each not in secret] or None})
    value = kept.value
    if value.get("name") in ("download", CONTAINER):  # Tandem's own have these names.
        value["name"] += "-imported"
    return pool.own((*POD, "initContainers"), value, kept, item=str(value.get("name", "?")))
