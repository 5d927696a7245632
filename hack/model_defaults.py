"""Rewrites the table of omitted defaults from the pinned vLLM and transformers: python -m hack.model_defaults"""

import json
import re
from collections.abc import Callable
from pathlib import Path

from benchmarks.model_facts import cases
from benchmarks.model_facts.oracle import oracle
from tandem.sizing import defaults

TABLE = Path(defaults.__file__).with_suffix(".jsonl")
_READERS = ("attention", "encoders", "facts", "feed_forward", "keys", "layers", "recurrent")
_LONGEST_CYCLE = 8
_OFF_IF_ABSENT = ("is_encoder_decoder", "tie_word_embeddings")


def _cycle(kinds: list[str]) -> list[str]:
    """The last layer may break the pattern, as Gemma's always has full attention."""
    for length in range(2, min(_LONGEST_CYCLE, len(kinds) // 2) + 1):
        cycle = kinds[:length]
        if len(set(cycle)) > 1 and all(kind == cycle[layer % length] for layer, kind in enumerate(kinds[:-1])):
            return cycle
    return []


def _model_types(config: dict) -> set[str]:
    """Its own, and those of its language model and its encoders."""
    parts = [
        config[key] for key in ("thinker_config", "text_config", "vision_config", "audio_config") if config.get(key)
    ]
    return {config.get("model_type") or ""}.union(*map(_model_types, parts)) - {""}


def write(ask: Callable[..., dict]) -> None:
    source = "".join(TABLE.with_name(f"{name}.py").read_text() for name in _READERS)
    read = set(re.findall(r'"(\w+)"', source)) - {"model_type"}
    configs = [case["config"] for case in cases.every(ask) if case["config"]]
    rows = []
    for model_type in sorted(set().union(*map(_model_types, configs))):
        own = ask("omitted", model_type)
        # A wrapper's language model may come without a model_type, or with its keys at the top.
        text = own.get("text")
        assumed = (ask("omitted", text) if text else own).get("defaults", {})
        row = {key: value for key, value in sorted(assumed.items()) if key in read and (value or value is False)}
        row = {key: value for key, value in row.items() if value is not False or key not in _OFF_IF_ABSENT}
        if cycle := _cycle(ask("saved", text or model_type).get("config", {}).get("layer_types") or []):
            row[defaults.LAYER_CYCLE] = cycle
        if row:
            rows.append({"model_type": model_type} | row)
    TABLE.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


if __name__ == "__main__":
    with oracle() as ask:
        write(ask)
