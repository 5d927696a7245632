"""Random LoRA adapters for the small model, in PEFT's format."""

import json
import random
import struct
from dataclasses import dataclass

from tandem.sandbox.models import SMALL_MODEL, HubModel

FILES = ("adapter_config.json", "adapter_model.safetensors")


def write(folder, seed, rank=4, base=SMALL_MODEL, hidden=576, layers=(2, 9, 16, 23), module="v_proj"):
    """It changes the values that a prompt leaves in the KV cache, so both pools need it for its answer."""
    seeded, header, data = random.Random(seed), {}, bytearray()
    for layer in layers:
        for side, shape in (("A", (rank, hidden)), ("B", (192, rank))):
            count = shape[0] * shape[1]
            packed = struct.pack(f"<{count}f", *(seeded.gauss(0, 0.4) for _ in range(count)))
            about = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(packed)]}
            header[f"base_model.model.model.layers.{layer}.self_attn.{module}.lora_{side}.weight"] = about
            data += packed
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "target_modules": [module]}
    text = json.dumps(header).encode()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FILES[0]).write_text(json.dumps(config | {"base_model_name_or_path": base}))
    (folder / FILES[1]).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return folder


@dataclass(frozen=True)
class _Generated(HubModel):
    def fetch(self, progress=None):
        return self.configs


def on_hub(name, folder, commit):
    """For a sandbox's `models`."""
    return _Generated(name, "main", commit, FILES, folder)


def on_claim(name, folder=None, claim="adapters", **more):
    return {"name": name, "source": {"persistentVolumeClaim": {"claimName": claim, "subPath": folder or name}}, **more}
