"""Runs vLLM with its streaming loader, if that would load what its usual one does. Arguments: the command.

Only the pod can see the files and the image's packages. The streamer reads every *.safetensors file and nothing else.
"""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

BUFFER_BYTES = 2 << 30
"""For each GPU. The streamer's own 40 GB would be five times the pod's request."""
OWN_LOADERS = ("bitsandbytes", "gguf", "torchao")
SEVERAL_SOURCES = ("cosmos3", "kimi_audio", "ultravox", "xlm-roberta")


def largest_tensor(file: Path) -> int:
    with file.open("rb") as stream:
        header = json.loads(stream.read(min(int.from_bytes(stream.read(8), "little"), 100_000_000)))
    spans = (tensor["data_offsets"] for name, tensor in header.items() if name != "__metadata__")
    return int(max((end - start for start, end in spans), default=0))


def buffer_bytes(folder: Path) -> int:
    """Raises ValueError, with the reason, where the usual loader has to stay."""
    if not find_spec("runai_model_streamer"):
        raise ValueError("the image lacks runai-model-streamer")
    config, index = json.loads((folder / "config.json").read_bytes()), folder / "model.safetensors.index.json"
    method = (config.get("quantization_config") or {}).get("quant_method")
    if method in OWN_LOADERS or config.get("model_type", "").startswith(SEVERAL_SOURCES):
        raise ValueError("this kind of model is loaded in a way of its own")
    meant = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    if {file.name for file in folder.glob("*.safetensors")} != meant:
        raise ValueError("the folder's safetensors files are not exactly the model's")
    return max(BUFFER_BYTES, *(largest_tensor(folder / name) for name in meant))


def main() -> None:
    command = sys.argv[1:]
    try:
        size = buffer_bytes(Path(command[command.index("--model") + 1]))
    except Exception as error:  # Whatever is wrong with the files, vLLM says it better.
        print(f"weights are not streamed: {error}", file=sys.stderr, flush=True)
    else:
        os.environ.setdefault("RUNAI_STREAMER_MEMORY_LIMIT", str(size))
        # Through the page cache, or each GPU's process would fetch the whole checkpoint from the volume again.
        os.environ.setdefault("RUNAI_STREAMER_FS_STRATEGY", "sync_buffered")
        command += ["--load-format", "runai_streamer"]
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
