"""Checked access to a model's config.json, whose keys differ from one family to the next."""

from typing import Any

from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal

FILES = ("config.json", "params.json")
"""Where a model describes itself, in order of preference."""
_NESTED = ("thinker_config", "text_config", "llm_config", "language_config")
_GROUPED = ("attn_config", "ffn_config")
_DEEPEST = 4
_LARGEST = 10**9
MAX_LAYERS = 1024


def unreadable(why: str) -> Refusal:
    message = f"the model's config.json {why}; supply the config.json that lies beside the weights"
    return Refusal([Problem("spec.model", message)], "ModelConfigInvalid")


class OddValueError(Exception):
    """A key holds something other than what it does in the families that are known."""

    def __init__(self, key: str, value: object, wanted: str) -> None:
        super().__init__(f"has {key}: {_short(value)} where {wanted} belongs")
        self.key = key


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
        if not isinstance(value := self.values.get(key) or {}, dict):
            raise OddValueError(key, value, "an object")
        return Config(value)

    def without(self, key: str, depth: int = _DEEPEST) -> "Config":
        """Its sections lose the key too."""
        return Config(
            {
                name: Config(value).without(key, depth - 1).values if depth and isinstance(value, dict) else value
                for name, value in self.values.items()
                if name != key
            }
        )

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
                raise OddValueError(key, value, "a positive number")
            return float(value)
        return 0

    def mean(self, key: str) -> float:
        """Of a size that is given for each layer, else 0."""
        sizes = [Config({key: size}).number(key) for size in self.items(key)[:MAX_LAYERS]]
        return sum(sizes) / len(sizes) if sizes else 0

    def size(self, *keys: str) -> int:
        for key in keys:
            if (value := self.number(key)) != int(value):
                raise OddValueError(key, value, "a whole number")
            if value:
                return int(value)
        return 0

    def required(self, *keys: str) -> int:
        if value := self.size(*keys):
            return value
        raise unreadable(f"has no {keys[0]}, so it does not describe a language model")


def _short(value: object) -> str:
    return repr(value)[:40]
