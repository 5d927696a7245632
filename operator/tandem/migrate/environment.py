"""A server's variables: the hub token to its field, Tandem's own dropped, and the rest to the pod template."""

import re

from tandem.manifests.common import literal
from tandem.migrate import credentials, placeholders, weights
from tandem.migrate.draft import MAIN, SECRET
from tandem.migrate.launches import NOT_RUN
from tandem.migrate.ledger import Node
from tandem.migrate.options import Option
from tandem.migrate.pool import Pool
from tandem.migrate.shell import Variable

_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HUGGINGFACE_HUB_TOKEN", "HF_API_TOKEN", "HUGGINGFACE_TOKEN")
_DROPPED = {
    r"(CUDA|NVIDIA|HIP|ROCR)_VISIBLE_DEVICES": "Kubernetes gives each pod its GPUs",
    r"(VLLM|SGLANG)_(HOST_IP|PORT)|VLLM_NIXL_SIDE_CHANNEL_(HOST|PORT)|MASTER_(ADDR|PORT)|ETCD_ENDPOINTS|NATS_SERVER"
    r"|DYN_(NAMESPACE.*|SYSTEM_.*|DISCOVERY_BACKEND|STORE_KV|(REQUEST|EVENT)_PLANE|HTTP_(HOST|PORT)|VLLM_KV_EVENT_PORT)"
    r"|POD_(NAME|NAMESPACE|UID)|LWS_\w+": "Tandem connects the workers and routers itself",
    r"VLLM_API_KEY": "the engine's own HTTP server does not run under Dynamo: keys go in spec.tenants of an"
    " InferenceEndpoint",
    r"KSERVE_\w+": "only KServe reads it",
    r"VLLM_USE_MODELSCOPE|SGLANG_USE_MODELSCOPE": "Tandem downloads from Hugging Face, or from a bucket",
    r"HF_ENDPOINT": "Tandem downloads the weights, from the hub that the operator is set to use",
}
_OF_THE_IMAGE = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "VIRTUAL_ENV")
_READ_BY_LIBRARIES = re.compile(
    r"(VLLM|SGL|SGLANG|TRTLLM|TLLM|DYN|NCCL|UCX|NIXL|NVSHMEM|GLOO|CUDA|TORCH|PYTORCH|TRITON|HF|OMP|FI|AWS|OTEL)_\w+|HOME"
    r"|(?i:\w+_proxy)"
)
_AS_FLAGS = {
    "vllm": {"VLLM_ALL2ALL_BACKEND": "--all2all-backend", "VLLM_ATTENTION_BACKEND": "--attention-backend"},
    "router": {"DYN_ROUTER_MODE": "--router-mode", "DYN_MIGRATION_LIMIT": "--migration-limit"},
}


def _variables(pool: Pool) -> dict[str, Variable]:
    own = {name: each for name, each in pool.server.variables.items() if each.origin}
    return own | pool.server.launch.env


def as_flags(pool: Pool) -> None:
    """Variables that stand for a flag. vLLM no longer reads its two."""
    for name, flag in _AS_FLAGS.get(pool.engine, {}).items():
        if (variable := _variables(pool).get(name)) and not variable.origin["valueFrom"]:
            if pool.options.get(flag):
                pool.ledger.drop(f"{flag} replaces it", variable.origin)
            else:
                pool.options.add(Option(flag, variable.values, _said(variable.origin)))


def _said(origin: Node) -> Node:
    """Of an item of `env`, the parts that the rules read."""
    parts = [origin["name"], origin["valueFrom"] or origin["value"]]
    return origin if len(origin.fields) in (0, sum(map(bool, parts))) else Node.of(parts)


def translate(pool: Pool) -> None:
    variables, ledger = _variables(pool), pool.ledger
    current = {id(each.origin) for each in variables.values()}
    replaced = [each for each in pool.server.main["env"].items if id(each) not in current]
    ledger.drop("a later value replaces it", *replaced)
    for name, variable in variables.items():
        origin, value = _said(variable.origin), " ".join(variable.values)
        reference = variable.origin["valueFrom"]
        why = next((why for pattern, why in _DROPPED.items() if re.fullmatch(pattern, name)), None)
        if name in _AS_FLAGS.get(pool.engine, ()) and not reference:
            continue
        if why:
            ledger.drop(why, origin)
        elif pool.engine == "router" and (name in _TOKENS or name.startswith("HF_")):
            ledger.drop("Tandem's routers get the tokenizer from the workers", origin)
        elif name in _TOKENS and (secret := reference["secretKeyRef"]):
            key = {"key": secret["key"].text} if secret["key"].text != "token" else {}
            origins = (variable.origin["name"], secret["name"], secret["key"])
            pool.spec("model.tokenSecretRef", {"name": secret["name"].text, **key}, *origins)
        elif name in _TOKENS and value and not reference:
            weights.ask_for_token(pool, origin)
        elif not reference and credentials.is_secret(name, value):
            ledger.drop(SECRET, origin)
        elif name in weights.CACHE_VARIABLES and not _still_mounted(pool, value):
            ledger.drop("Tandem downloads the weights; spec.model.cache keeps them on a volume", origin)
        elif name in _OF_THE_IMAGE and not (pool.own_image or weights.mount_of(pool, value)):
            ledger.drop("it describes the source's image", origin)
        elif variable.used and name == "VLLM_ADDITIONAL_ARGS":
            ledger.carry("its flags were read", origin)
        elif variable.used and not (_READ_BY_LIBRARIES.fullmatch(name) or placeholders.find(value)):
            ledger.drop("its value is filled in where the command used it, so the variable is not set", origin)
        elif reference:
            pool.own((*MAIN, "env"), {"name": name, "valueFrom": reference.value}, origin, item=name)
        else:
            text = placeholders.bare(value) if variable.origin.fields else literal(value)
            if variable.origin.fields and placeholders.MARKED.search(value):
                text = variable.origin["value"].text  # It refers to a variable that only the kubelet knows.
            elif found := placeholders.find(value):
                ledger.drop(placeholders.remedy(found), origin)
                continue
            pool.own((*MAIN, "env"), {"name": name, "value": text}, origin, item=name)
            if name == "HF_HUB_OFFLINE":
                ledger.warnings.append(f"{name}: holds for the engine only; Tandem's download still asks the hub")
            if _set_up_by_script(pool, value):
                ledger.warnings.append(f"{name}: {value} may not exist, since a command that names it was dropped")
    _whole_sources(pool, has_token=any(name in variables for name in _TOKENS))


def _set_up_by_script(pool: Pool, path: str) -> bool:
    commands = (str(each.value) for each in pool.ledger.dropped if each.note == NOT_RUN)
    return path.startswith("/") and any(path in re.split(r"""[\s>='"]+""", each) for each in commands)


def _still_mounted(pool: Pool, folder: str) -> bool:
    mount = weights.mount_of(pool, folder)
    return bool(mount) and mount not in pool.spent_mounts


def _whole_sources(pool: Pool, *, has_token: bool) -> None:
    """`envFrom`. The download runs in a container of its own, which gets the token only from its field."""
    kept = []
    for each in pool.server.main["envFrom"].items:
        name = each["secretRef"]["name"].text
        secret = pool.source.named("Secret", name)
        keys = [*secret["data"].fields, *secret["stringData"].fields]
        guessed = not keys and re.search(r"\bhf\b|hugging", name.lower())
        key = next((key for key in _TOKENS if key in keys), "HF_TOKEN" if guessed else None)
        if key and pool.engine == "router":
            pool.ledger.drop("Tandem's routers get the tokenizer from the workers", each)
        elif key and not (has_token or each["prefix"]):
            has_token = True
            pool.spec("model.tokenSecretRef", {"name": name, "key": key}, each["secretRef"]["name"])
            kept += [each] * (len(keys) > 1)
            if guessed:
                message = f"the Secret {name} is taken to hold HF_TOKEN, and no other variable that the workers need"
                pool.ledger.warnings.append(f"spec.model.tokenSecretRef: {message}")
        else:
            kept.append(each)
    if kept:
        pool.own((*MAIN, "envFrom"), [each.value for each in kept], *kept)
