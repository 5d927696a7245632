"""The config.json of each recipe's model: the publisher's where it is at hand, and otherwise a stand-in."""

import json
import shutil
from pathlib import Path

import yaml

from tandem.api.base import Json
from tests.engines.specs import CONFIGS

MODELS = Path(__file__).with_name("models")
STAND_INS: dict[str, Json] = yaml.safe_load((MODELS / "stand-ins.yaml").read_text())


def folder_of(name: str) -> str:
    return name.replace("/", "--")


def config_of(name: str) -> Json:
    if name in STAND_INS:
        changes = dict(STAND_INS[name])
        base = config_of(changes.pop("like"))
        merged = base | changes
        if "text_config" in changes:
            merged["text_config"] = base["text_config"] | changes["text_config"]
        return {key: value for key, value in merged.items() if value is not None}
    file = f"{folder_of(name)}.json"
    text = (MODELS / file if (MODELS / file).exists() else CONFIGS / file).read_text()
    # The publishers' own code is not here, so none is named.
    config: Json = json.loads(text, object_hook=lambda part: {k: v for k, v in part.items() if k != "auto_map"})
    return config


def write(name: str, hub: Path) -> None:
    """A model's folder, with no weights or tokenizer."""
    folder = hub / folder_of(name)
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config_of(name)))
    if (second := MODELS / "hf_quant_config" / f"{folder.name}.json").exists():
        shutil.copy(second, folder / "hf_quant_config.json")
