"""Checked access to a model's config.json, whose keys differ from one family to the next."""

from typing import Any

from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal

_NESTED = ("thinker_config", "text_config", "llm_config", "language_config")
_GROUPED = ("attn_config", "ffn_config")
_LARGEST = 10**9
MAX_LAYERS = 1024


def unreadable(why: str) -> Refusal:
    message = f"the model's config.json {why}; supply the config.json that lies beside the weights"
    return Refusal([Problem("spec.model", message)], "ModelConfigInvalid")


class Config:
    def __init__(self, values: object) -> None:
        if not isinstance(values, dict):
            raise unreadable(f"has {_short(values)} where an object belongs")
        self.values: Json = values

    @property
    def family(self) -> str:
        return self.word("model_type").removesuffix("_text")

    def language_model(self) -> "Config":
        """A multimodal config nests its language model, and may leave shared keys outside. DBRX groups its keys."""
        values = self.values
        for key in _NESTED:
            if nested := Config(values).section(key).values:
                values = nested | values | {name: value for name, value in nested.items() if value is not None}
                if key != "thinker_config":  # An omni model nests twice.
                    break
        for key in _GROUPED:
            values = Config(values).section(key).values | values
        return Config(values)

    def get(self, key: str) -> Any:
        return self.values.get(key)

    def section(self, key: str) -> "Config":
        return Config(self.values.get(key) or {})

    def word(self, *keys: str) -> str:
        return next((value.lower()[:MAX_LAYERS] for key in keys if isinstance(value := self.values.get(key), str)), "")

    def items(self, *keys: str) -> list[Any]:
        return next((value for key in keys if isinstance(value := self.values.get(key), list)), [])

    def number(self, *keys: str) -> float:
        """The first of `keys` that is set and above zero, else 0."""
        for key in keys:
            value = self.values.get(key)
            if isinstance(value, list) and value and all(type(item) in (int, float) for item in value):
                value = max(value)  # Some families give one size a layer.
            if value is None or value is False or value in (0, -1):
                continue
            if type(value) not in (int, float) or not 0 < value <= _LARGEST:
                raise unreadable(f"has {key}: {_short(value)} where a positive number belongs")
            return float(value)
        return 0

    def mean(self, key: str) -> float:
        """Of a size that is given for each layer, else 0."""
        sizes = [Config({key: size}).number(key) for size in self.items(key)[:MAX_LAYERS]]
        return sum(sizes) / len(sizes) if sizes else 0

    def size(self, *keys: str) -> int:
        value = self.number(*keys)
        if value != int(value):
            raise unreadable(f"has {keys[0]}: {value} where a whole number belongs")
        return int(value)

    def required(self, *keys: str) -> int:
        if value := self.size(*keys):
            return value
        raise unreadable(f"has no {keys[0]}, so it does not describe a language model")


def _short(value: object) -> str:
    return repr(value)[:40]
