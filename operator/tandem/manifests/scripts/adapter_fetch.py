"""Fetches one LoRA adapter and checks it against the model. Prints its checksum, or why it cannot be served, as JSON.

Arguments: the packed `bucket` script, then as JSON the adapter's status and the model's facts, then the folder to fill.
vLLM pads tensors that are too small and skips those that fit no layer, and would then answer as the base model.
"""

import hashlib
import json
import os
import re
import shutil
import ssl
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

CONFIG, WEIGHTS = FILES = ("adapter_config.json", "adapter_model.safetensors")
MOST_HEADER_BYTES = 100 * 2**20
READS_HIDDEN = r"\.(q|k|v|qkv|gate|up|gate_up)_proj\.lora_A\."
WRITES_HIDDEN = r"\.(o|down)_proj\.lora_B\."
IN_TOWER = "vis(ion|ual)|audio"
KEEPS_TEXT_NAMES = r"(Qwen3_5|Qwen3VL|Gemma3|Llava)(Moe)?ForConditionalGeneration"
"""For other vision models, such as Qwen2.5-VL, vLLM moves `model.layers` under the language model."""
REPACKAGED = r"^meta-|(-(unsloth|bnb|hf|awq|gptq|dynamic|bf16|(nv|mx)?fp[48]|int[48]|[48]bit|w\da\d+))+$"


class UnfitError(Exception):
    pass  # Its arguments are a reason and a message.


def from_hub(adapter: Any, folder: Path) -> None:
    # Only this process gets the proxy: in the worker it would also catch calls to the API server.
    if proxy := os.environ.get("TANDEM_HUB_PROXY"):
        os.environ.update(HTTPS_PROXY=proxy, HTTP_PROXY=proxy)
    if extra := os.environ.get("TANDEM_HUB_CA"):
        usual = map(ssl.DER_cert_to_PEM_cert, ssl.create_default_context().get_ca_certs(binary_form=True))
        (bundle := folder / "ca.pem").write_text("".join(usual) + extra)
        os.environ.update(SSL_CERT_FILE=str(bundle), REQUESTS_CA_BUNDLE=str(bundle))
    os.environ["HF_XET_CACHE"] = str(folder.parent / ".xet")
    for name in FILES:
        import_module("huggingface_hub").hf_hub_download(
            adapter["source"], name, revision=adapter["commit"], local_dir=folder
        )


def fetch(adapter: Any, folder: Path, bucket: Any) -> None:
    source = adapter["source"]
    if source.startswith("/"):
        for name in FILES:  # A copy, as the engine reads it again whenever it has lost its slot.
            shutil.copyfile(Path(source, name), folder / name)
    elif "://" in source:
        bucket["prepare_environment"]()
        scheme, _, name, *folders = source.rstrip("/").split("/")
        store = bucket["S3" if scheme == "s3:" else "GCS"](name, "".join(f"{each}/" for each in folders))
        if not store.list().keys() >= set(FILES):
            raise FileNotFoundError
        for name in FILES:
            store.save(name, folder / name)
    else:
        from_hub(adapter, folder)


def explain(error: Exception, source: str, bucket: Any) -> str:
    """Never the client's own words, which may quote a credential."""
    kind = type(error).__name__
    if kind in ("FileNotFoundError", "EntryNotFoundError", "RemoteEntryNotFoundError"):
        return f"it must hold {CONFIG} and {WEIGHTS}"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    if "://" in source:
        return str(bucket["explain"](error)[0].replace("spec.model.name", "its repository"))
    if status := getattr(getattr(error, "response", None), "status_code", 0):
        return f"the hub answered {status}. Check its repository, its revision and spec.model.tokenSecretRef"
    return f"the hub cannot be reached ({kind})"


def read(folder: Path) -> "tuple[Any, dict[str, list[int]]]":
    """Its config, and the shapes of its LoRA tensors."""
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
        config["r"] = int(config["r"])
    except (ValueError, TypeError, KeyError, OverflowError):
        raise UnfitError("InvalidAdapter", f"its {CONFIG} is not a JSON object with the rank r") from None
    try:
        with (folder / WEIGHTS).open("rb") as file:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), MOST_HEADER_BYTES)))
        shapes = {name: [*map(int, about["shape"])] for name, about in header.items() if ".lora_" in name}
    except (ValueError, TypeError, KeyError, AttributeError):
        raise UnfitError("InvalidAdapter", f"its {WEIGHTS} is not a safetensors file") from None
    if not (shapes := {name: shape for name, shape in shapes.items() if len(shape) > 1}):
        raise UnfitError("InvalidAdapter", "it holds no LoRA tensors")
    (folder / CONFIG).write_text(json.dumps(config))  # vLLM does not read past a byte order mark.
    return config, shapes


def stem(model: str) -> str:
    """The same for a model's mirrors and quantized copies."""
    return re.sub(REPACKAGED, "", model.rpartition("/")[2].lower())


def misfit(name: str, shape: "list[int]", model: Any) -> str:
    if "language_model." in name and not model["multimodal"]:
        return f"{name} is named for a vision model"
    if re.match(r"(base_model\.model\.)?model\.layers\.", name) and re.match(KEEPS_TEXT_NAMES, model["architecture"]):
        return (
            f"{name} is named for a text model, so vLLM would skip it. Rename its layers to model.language_model.layers"
        )
    if re.search(IN_TOWER, name):
        return ""
    if (layer := re.search(r"\.layers\.(\d+)\.", name)) and int(layer[1]) >= model["layers"]:
        return f"it has a layer {layer[1]}, and the model has {model['layers']} layers"
    width = shape[-1] if re.search(READS_HIDDEN, name) else shape[-2] if re.search(WRITES_HIDDEN, name) else None
    if width not in (None, model["hidden"]) and ".experts." not in name:
        return f"its hidden size is {width}, and the model's is {model['hidden']}"
    return ""


def check(config: Any, shapes: "dict[str, list[int]]", accepted: str, model: Any) -> None:
    base = str(config.get("base_model_name_or_path") or "")[:200]
    wrong = f"it was trained on {base or 'another model'}, not on {model['name']}"
    unfit = f"it does not fit {model['name']}" if base == model["name"] else wrong
    for name, shape in shapes.items():
        if cause := misfit(name, shape, model):
            raise UnfitError("WrongBaseModel", f"{unfit}: {cause}")
    if not model["tower"] and all(re.search(IN_TOWER, name) for name in shapes):
        remedy = "add --enable-tower-connector-lora to spec.engine.extraArgs"
        raise UnfitError("InvalidAdapter", f"it changes only the model's tower, which vLLM skips unless you {remedy}")
    on_hub = all(re.fullmatch(r"\w[-\w.]*/[-\w.]+", each) for each in (base, model["name"]))
    if (on_hub or accepted) and base and stem(base) != stem(accepted or model["name"]):
        raise UnfitError("WrongBaseModel", f"{wrong}. If it suits this model all the same, set its baseModel to {base}")
    ranks = [shape[-2] for name, shape in shapes.items() if ".lora_A." in name and ".experts." not in name]
    if (rank := max([config["r"], *ranks])) > model["rank"]:
        message = f"its rank is {rank}, and spec.model.adapterSettings.maxRank is {model['rank']}. Raise that"
        raise UnfitError("RankTooHigh", message)


def checksum(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in FILES:
        with (folder / name).open("rb") as file:
            while chunk := file.read(2**20):
                digest.update(chunk)
    return digest.hexdigest()[:16]


def main() -> "dict[str, str]":
    bucket: Any = {"__name__": "bucket"}
    exec(sys.argv[1], bucket)
    adapter, model, folder = json.loads(sys.argv[2]), json.loads(sys.argv[3]), Path(sys.argv[4])
    try:
        fetch(adapter, folder, bucket)
    except Exception as error:
        cause = explain(error, adapter["source"], bucket)
        return {"reason": "FetchFailed", "message": f"cannot fetch {adapter['source']}: {cause}"}
    try:
        check(*read(folder), adapter.get("baseModel", ""), model)
    except UnfitError as error:
        return {"reason": error.args[0], "message": error.args[1]}
    return {"checksum": checksum(folder)}


if __name__ == "__main__":
    print(json.dumps(main()))
