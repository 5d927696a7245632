"""Facts about popular models, so that they plan without a hub. `hack/model_facts.py` adds one."""

import json
from functools import cache
from importlib.resources import files

from pydantic import TypeAdapter, ValidationError

from tandem.api.base import Json
from tandem.sizing.facts import ModelFacts


@cache
def codec() -> TypeAdapter[ModelFacts]:
    return TypeAdapter(ModelFacts)


@cache
def _table() -> dict[str, Json]:
    rows = map(json.loads, files(__package__).joinpath("catalog.jsonl").read_text().splitlines())
    return {name.lower(): row for row in rows for name in row["names"]}


def lookup(name: str) -> ModelFacts | None:
    """By hub id, which the hub reads without regard to case."""
    row = _table().get(name.lower())
    return codec().validate_python(row["facts"]) if row else None


def twins(name: str) -> list[str]:
    """The hub ids of the models that have the same facts."""
    return list(_table().get(name.lower(), {}).get("names", ()))


def store(facts: ModelFacts | None) -> Json | None:
    """As a revision keeps them."""
    return codec().dump_python(facts, mode="json", exclude_defaults=True) if facts else None


def restore(stored: Json | None) -> ModelFacts | None:
    """None also for facts that another version of Tandem wrote and this one cannot read."""
    try:
        return codec().validate_python(stored) if stored else None
    except ValidationError:
        return None
