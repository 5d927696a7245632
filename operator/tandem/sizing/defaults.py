"""The values that a family's config class assumes for omitted keys. `hack/model_defaults.py` writes the table."""

import json
from functools import cache
from importlib.resources import files

from tandem.api.base import Json
from tandem.sizing import keys
from tandem.sizing.config import Config

LAYER_CYCLE = "layer_cycle"
"""No class has this key. It holds the layer types that the class repeats when it is given none."""


@cache
def _table() -> dict[str, Json]:
    rows = map(json.loads, files(__package__).joinpath("defaults.jsonl").read_text().splitlines())
    return {row.pop("model_type"): row for row in rows}


def filled(config: Config) -> Config:
    """A null stays: it switches a feature off."""
    answered = {key for names in keys.SYNONYMS if not config.values.keys().isdisjoint(names) for key in names}
    assumed = _table().get(config.word("model_type"), {})
    return Config({key: value for key, value in assumed.items() if key not in answered} | config.values)
