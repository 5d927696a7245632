"""The prompts on which two revisions are compared: built in, or read from the user's ConfigMap."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import orjson

from tandem.api.base import Json

MOST = 64
_KEPT = ("messages", "tools", "chat_template_kwargs")
"""Of a user's request. The rest is about sampling, which the measurement sets."""
_EXPECTED = 'expected a string, {"prompt": "..."} or {"messages": [{"role": "user", "content": "..."}]}'


@dataclass(frozen=True)
class Prompt:
    name: str
    chat: Json
    """The body of a chat request."""

    @property
    def text(self) -> str:
        """For a model without a chat template."""
        return "\n\n".join(text for one in self.chat["messages"] if isinstance(text := one.get("content"), str))


def _user(name: str, text: str, **more: object) -> Prompt:
    return Prompt(name, {"messages": [{"role": "user", "content": text}], **more})


def ledger(entries: int) -> Prompt:
    """About 25 tokens an entry. The answer lies at the far end of the prompt, so it needs attention at long range."""
    draw = random.Random(entries).choice
    ships = ("Heron", "Marigold", "Osprey", "Juniper", "Petrel", "Bramble", "Curlew", "Larkspur", "Tern")
    goods = ("salt", "timber", "wool", "barley", "copper", "paper", "olives", "slate", "tea", "glass", "rope")
    ports = ("Lisbon", "Bergen", "Cork", "Riga", "Malta", "Bilbao", "Gdansk", "Tunis", "Leith", "Genoa")
    lines = (
        f"Day {day}: the {draw(ships)} came from {draw(ports)} with {draw(range(12, 99))} crates of {draw(goods)}, "
        f"and left for {draw(ports)}."
        for day in range(1, entries + 1)
    )
    question = "Copy out the entries for day 2 and day 3 of this log, word for word."
    return _user(f"ledger-{entries}", "\n".join(["The harbour master's log.", *lines, question]))


_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "Today's", "parameters": _CITY}}]
_CALL = {"id": "call00001", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
_AFTER_CALL = [
    {"role": "user", "content": "What should I wear in Oslo today, and why?"},
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL["id"], "content": '{"celsius": -4, "sky": "snow", "wind": "strong"}'},
]
BUILT_IN = (
    ledger(40),
    _user("prose", "Explain why the sea is salty, and why most lakes are not."),
    _user("code", "Write a Python function that merges two sorted lists."),
    _user("arithmetic", "A train covers 84 km in 35 minutes. Work out its speed in km/h, step by step."),
    _user("french", "Décris en trois phrases un marché de village le matin."),
    _user("json", "Describe three planets as a JSON array, each with a name, a radius and its moons."),
    _user("tool-call", "Look up the weather in Nairobi, and tell me whether to take a coat.", tools=_TOOLS),
    Prompt("tool-result", {"messages": _AFTER_CALL, "tools": _TOOLS}),
)
VERY_LONG = ledger(400)
"""Added where the engine is quick enough for it to cost next to nothing."""


def from_config_map(data: Mapping[str, str]) -> list[Prompt]:
    """Raises ValueError, naming the key and the line."""
    prompts = [prompt for key in sorted(data) for prompt in _of_key(key, data[key].removeprefix("\ufeff"))]
    if not 0 < len(prompts) <= MOST:
        raise ValueError(f"it holds {len(prompts)} prompts; give from 1 to {MOST}, as UTF-8 text under data")
    return prompts


def _of_key(key: str, text: str) -> Iterator[Prompt]:
    if key.lower().endswith((".jsonl", ".ndjson")):
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield _of_value(where := f"{key}:{number}", _parsed(where, line))
    elif not key.lower().endswith(".json"):
        yield _of_value(key, text)
    elif isinstance(value := _parsed(key, text), list):
        yield from (_of_value(f"{key}[{index}]", item) for index, item in enumerate(value))
    else:
        yield _of_value(key, value)


def _parsed(where: str, text: str) -> object:
    try:
        return orjson.loads(text)
    except ValueError as error:
        raise ValueError(f"{where} is not JSON: {error}") from None


def _of_value(where: str, value: object) -> Prompt:
    match value:
        case {"messages": [_, *_] as messages} if all(isinstance(one, dict) and "role" in one for one in messages):
            assert isinstance(value, dict)
            return Prompt(where, {key: value[key] for key in _KEPT if value.get(key)})
        case str(text) | {"prompt": str(text)}:
            if not text.strip():
                raise ValueError(f"{where} is empty")
            return _user(where, text.strip())
    raise ValueError(f"{where} is no prompt: {_EXPECTED}")
