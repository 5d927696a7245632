"""The model, its adapters, and the volumes that their weights are on."""

import posixpath
import re

from tandem.api.base import Json
from tandem.api.model import BUCKETS
from tandem.migrate import placeholders
from tandem.migrate.draft import Put
from tandem.migrate.ledger import Node, Unimportable
from tandem.migrate.options import MODEL, Option, Options
from tandem.migrate.pool import Pool
from tandem.migrate.source import Server

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SNAPSHOT = re.compile(r"models--([\w.-]+?)--([\w.-]+)/snapshots/\w+/?$")
CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")
_KSERVE_FOLDER = "/mnt/models"
_DEFAULT_MODEL = "Qwen/Qwen3-0.6B"


def address(server: Server, options: Options) -> str:
    """Where the weights are, as the source has it."""
    written = options.text(MODEL[server.launch.program])
    uri = server.model.text
    if uri.startswith("pvc://") and written.startswith(f"{_KSERVE_FOLDER}/"):
        return uri.rstrip("/") + written.removeprefix(_KSERVE_FOLDER)
    return uri if uri and written.rstrip("/") in ("", _KSERVE_FOLDER) else written


def translate(pool: Pool) -> str:
    """Returns the model's name."""
    left, where = pool.options, pool.server.launch.where
    written = address(pool.server, left)
    option = left.take(MODEL[pool.engine])
    origins = [option.origin] if option else []
    if written.startswith(pool.server.model.text.rstrip("/")):
        origins.append(pool.server.model)
    else:
        pool.ledger.drop("the command line names the weights", pool.server.model)
    if option and len(option.values) > 1:
        written = option.values[0]
        pool.ledger.drop("it is no flag", pool.ledger.open(where, " ".join(option.values[1:])))
    if not written and pool.engine == "vllm" and not left.incomplete and not pool.server.launch.words:
        written = _DEFAULT_MODEL
        pool.ledger.warnings.append(f"{where}: names no model, so it gets vLLM's default")
    if not written:
        remedy = "add the ConfigMap with its config file" if left.incomplete else f"add {MODEL[pool.engine]}"
        raise Unimportable(f"{where}: the command names no model; {remedy}")
    if found := placeholders.find(written):
        raise Unimportable(f"{where}: the model is not known: {placeholders.remedy(found)}")
    if re.search(r"://[^/]*@|\?", written):
        raise Unimportable(f"{where}: the model's address holds a credential; name the model without it")
    served = left.take("--served-model-name", "--model-name")
    name = _locate(pool, written, served.values[0] if served and served.values else "")
    pool.spec("model.name", name, *origins)
    _served(pool, served, name, written)
    if revision := left.take("--revision", "--trtllm.revision"):
        pool.spec("model.revision", revision.text, revision.origin)
    if token := left.take("--hf-token"):
        ask_for_token(pool, token.origin)
    _adapters(pool)
    return name


def _served(pool: Pool, served: Option | None, name: str, written: str) -> None:
    first, *others = (served and served.values) or [written if not pool.server.model else name]
    origins = [served.origin] if served else []
    if served and others:
        pool.ledger.unpack(served.origin)
        origins = [pool.ledger.open(served.origin.source, first)]
        why = "a deployment has one name; clients must ask for the first"
        pool.ledger.drop(why, pool.ledger.open(served.origin.source, " ".join(others)))
    if first == name:
        pool.ledger.carry("spec.model.name, which is also the served name", *origins)
    else:
        pool.spec("model.servedName", first, *origins)


def _locate(pool: Pool, written: str, served: str) -> str:
    """Sets the weights' source, and returns the name. A hub id is best, since `plan` may know that model."""
    scheme, _, rest = written.rpartition("://")
    snapshot = _SNAPSHOT.search(written)
    known = f"{snapshot[1]}/{snapshot[2]}" if snapshot else served if _HUB_ID.fullmatch(served) else ""
    if scheme == "hf" or (not scheme and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", written)):
        name, _, revision = rest.partition(":")
        if revision:
            pool.spec("model.revision", revision)
        _cache(pool)
        return name
    if written.startswith(BUCKETS):
        return written
    if scheme in ("pvc", "oci"):
        pool.spec(
            "model.source", _claim(rest) if scheme == "pvc" else {"image": {"reference": rest, "subPath": "models"}}
        )
        return known or _KSERVE_FOLDER
    if scheme:
        where = pool.server.launch.where
        raise Unimportable(f"{where}: Tandem cannot read weights from {scheme}://; copy them to a volume or a bucket")
    path = posixpath.normpath(posixpath.join("/", pool.server.main["workingDir"].text, written.removeprefix("~")))
    mount = mount_of(pool, path)
    if (claim := _claim_at(pool, path)) and _only_for_weights(pool, mount):
        pool.spec("model.source", claim)
        pool.spent_mounts.append(mount)
        return known or path
    if not mount:
        message = f"nothing in the input mounts {path}; say where the weights are with spec.model.source"
        pool.ledger.warnings.append(f"spec.model.name: {message}, or use the model's hub id")
    return path


def _claim(address: str) -> Json:
    name, _, folder = address.partition("/")
    return {
        "persistentVolumeClaim": {"claimName": name, **({"subPath": folder.strip("/")} if folder.strip("/") else {})}
    }


def mount_of(pool: Pool, path: str) -> Node:
    mounts = pool.server.main["volumeMounts"].items
    around = [each for each in mounts if f"{path}/".startswith(each["mountPath"].text.rstrip("/") + "/")]
    return max(around, key=lambda each: len(each["mountPath"].text), default=Node())


def volume_of(pool: Pool, mount: Node) -> Node:
    volumes = pool.server.pod["spec"]["volumes"].items
    return next((each for each in volumes if mount and each["name"].text == mount["name"].text), Node())


def _claim_at(pool: Pool, path: str) -> Json | None:
    mount = mount_of(pool, path)
    if not (name := volume_of(pool, mount)["persistentVolumeClaim"]["claimName"].text) or placeholders.find(name):
        return None
    inside = path.removeprefix(mount["mountPath"].text.rstrip("/"))
    return _claim(posixpath.normpath(f"{name}/{mount['subPath'].text}/{inside}"))


def is_needed(pool: Pool, mount: Node) -> bool:
    """Whether a flag or a variable names a path in it, other than for the hub's cache."""
    env = pool.server.variables | pool.server.launch.env
    texts = [option.text for option in pool.options.left.values() if option.name != "--download-dir"]
    texts += [" ".join(each.values) for name, each in env.items() if name not in CACHE_VARIABLES and not each.used]
    texts += [str(put.value) for put in pool.puts if put.path == ("extraArgs",)]
    folder = re.escape(mount["mountPath"].text.rstrip("/"))
    return any(re.search(rf"(?<![\w/]){folder}(?![\w.-])", text) for text in texts)


def _only_for_weights(pool: Pool, mount: Node) -> bool:
    spec = pool.server.pod["spec"]
    mounts = [each for one in (pool.server.main, *spec["initContainers"].items) for each in one["volumeMounts"].items]
    return sum(each["name"].text == mount["name"].text for each in mounts) == 1 and not is_needed(pool, mount)


def _cache(pool: Pool) -> None:
    """A claim under the hub's cache folder keeps the weights between starts, as `model.cache` does."""
    env = pool.server.variables | pool.server.launch.env
    folders = [
        pool.options.text("--download-dir"),
        *(" ".join(env[name].values) for name in CACHE_VARIABLES if name in env),
    ]
    homes = (f"{home}/.cache/huggingface/hub" for home in ("/root", "/home/dynamo", "/home/vllm"))
    for folder in list(filter(None, folders))[:1] or homes:
        mount = mount_of(pool, folder)
        if (claim := _claim_at(pool, folder)) and _only_for_weights(pool, mount):
            pool.spec("model.cache.claimName", claim["persistentVolumeClaim"]["claimName"])
            pool.spent_mounts.append(mount)
            pool.ledger.warnings.append(
                "spec.model.cache: Tandem downloads the weights once more, into a folder of its own on that claim,"
                " which the nodes of all workers must be able to mount"
            )
            return


def ask_for_token(pool: Pool, origin: Node) -> None:
    """For a hub token that was written out, or that came from the user's shell."""
    pool.spec("model.tokenSecretRef", {"name": "hf-token"})
    remedy = "run `kubectl create secret generic hf-token --from-literal=token=...`"
    pool.ledger.drop(f"import copies no secret, so spec.model.tokenSecretRef names a Secret; {remedy}", origin)


def _adapters(pool: Pool) -> None:
    left = pool.options
    switch = left.get("--enable-lora")
    if pool.engine != "vllm" or not (switch and switch.on):
        return
    base = pool.spec("model.adapters", [], left.left.pop(switch.name).origin)
    first = len(pool.puts)
    for flag, name in (("--max-lora-rank", "maxRank"), ("--max-loras", "slots")):
        if option := left.take(flag):
            pool.spec(f"model.adapterSettings.{name}", option.count or option.text, option.origin)
    if modules := left.take("--lora-modules"):
        pool.ledger.unpack(modules.origin)
        for module in modules.values:
            _adapter(pool, module)
    for put in pool.puts[first:]:
        put.needs = [base]


def _adapter(pool: Pool, module: str) -> None:
    described = Option("", [module], Node()).json
    name, _, path = module.partition("=")
    entry = pool.ledger.open(f"{pool.server.launch.where}: --lora-modules", described or module)
    if isinstance(described, dict):
        put = adapter(entry["name"].text, entry["path"].text, pool, entry["name"], entry["path"])
    else:
        put = adapter(name, path, pool, entry)
    if put:
        pool.add(put)
    else:
        pool.ledger.drop("it is neither on the hub nor on a claim; add it to spec.model.adapters", entry)


def adapter(name: str, path: str, pool: Pool | None, *origins: Node) -> Put | None:
    scheme, _, rest = path.rpartition("://")
    claim = _claim(rest) if scheme == "pvc" else _claim_at(pool, path) if pool else None
    if claim:
        place: Json = {"source": claim}
    elif path.startswith(BUCKETS):
        place = {"repository": path}
    elif scheme == "hf" or _HUB_ID.fullmatch(path):
        repository, _, revision = rest.partition(":")
        place = {"repository": repository, **({"revision": revision} if revision else {})}
    else:
        return None
    return Put(("model", "adapters"), {"name": name, **place}, origins, item=name or "?")
