"""Whether two revisions load the same weights in the same number formats.

It reads the frozen pods, as they are all that is stored of an old revision's spec.
"""

from pathlib import PurePosixPath

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.revision import Revision
from tandem.engines import flags
from tandem.engines.checks import main_container
from tandem.engines.registry import ENGINES

_MODEL = ("--model", "--model-path")
_FORMATS = {
    "--quantization": "weights",
    "--quantization-config": "weights",
    "--torchao-config": "weights",
    "--kv-cache-dtype": "kv",
    "--trtllm.kv_cache_config.dtype": "kv",
}


def same_weights(one: Revision, other: Revision) -> bool:
    """Files that were overwritten in place count as the same."""
    return _weights(one) == _weights(other)


def same_precision(one: Revision, other: Revision) -> bool:
    return _formats(one) == _formats(other)


def _flags(revision: Revision) -> dict[str, object]:
    # Prefill has to agree with decode on all that is read here.
    return flags.read(ENGINES[revision.engine], main_container(revision.templates[keys.DECODE]).get("args", ()))


def _weights(revision: Revision) -> object:
    if commit := revision.resolved.model_commit:
        return commit
    pod, given = revision.templates[keys.DECODE], _flags(revision)
    path = PurePosixPath(str(next((given[name] for name in _MODEL if name in given), "")))
    mounts = [one for one in main_container(pod).get("volumeMounts", ()) if path.is_relative_to(one["mountPath"])]
    if not mounts:
        return path
    mount = max(mounts, key=lambda one: len(one["mountPath"]))
    volume: Json = next((one for one in pod["spec"].get("volumes", ()) if one["name"] == mount["name"]), {})
    source = {key: value for key, value in volume.items() if key != "name"}
    return source, PurePosixPath(mount.get("subPath", "")) / path.relative_to(mount["mountPath"])


def _formats(revision: Revision) -> set[tuple[str, str]]:
    return {
        (kind + name.removeprefix(flag), str(value))
        for name, value in _flags(revision).items()
        for flag, kind in _FORMATS.items()
        if f"{name}.".startswith(f"{flag}.") and value != "auto"
    }
