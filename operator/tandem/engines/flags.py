"""Reads `extraArgs` as the engine's parser would, refuses what contradicts the spec, and builds the command line."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tandem.api.base import Json
from tandem.engines.base import Engine, Report, Setting, Worker

_FLAG = re.compile(r"--?[A-Za-z]")
_WORDS = {"true": True, "false": False, "none": None}
_MAX_DEPTH = 16


@dataclass(frozen=True)
class Flag:
    """One flag of `extraArgs`, with the values that follow it."""

    path: str
    words: tuple[str, ...]
    values: Mapping[str, Any]
    """What it sets, by full name. A JSON object gives one dotted name for each of its leaves."""


@dataclass(frozen=True)
class CommandLine:
    engine: Engine
    worker: Worker

    @cached_property
    def settings(self) -> list[Setting]:
        return self.engine.settings(self.worker)

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Every flag that matters here, from each of its names to the one that Tandem uses."""
        engine = self.engine
        names = (*engine.fixed, *engine.shared, *(each.flag.replace("--no-", "--", 1) for each in self.settings))
        return {_root(name): _root(name) for name in names} | dict(engine.aliases)

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        spec, role = self.worker.spec, self.worker.role
        return {"spec.engine.extraArgs": spec.engine.extra_args, f"spec.{role}.extraArgs": spec.pools[role].extra_args}

    @cached_property
    def flags(self) -> list[Flag]:
        return [
            Flag(f"{path}[{index}]", words, _read(self.spellings, words))
            for path, arguments in self.sources.items()
            for index, words in _split(arguments)
        ]

    @cached_property
    def written(self) -> dict[str, Any]:
        return {name: value for flag in self.flags for name, value in flag.values.items()}

    def objection(self, name: str, value: object = None, *, every_pool: bool = False) -> str | None:
        """Why the user may not give `name` this value, and what to do."""

        def fields(pattern: str) -> str:
            roles = self.worker.spec.pools if every_pool else [self.worker.role]
            return " and ".join(dict.fromkeys(pattern.format(role=role) for role in roles))

        for guarded, remedy in self.engine.fixed.items():
            if _overlap(name, guarded):
                instead = f" and use {fields(remedy)}" if remedy else ""
                return f"could contradict what Tandem sets; remove it{instead}"
        for setting in self.settings:
            same = name == setting.flag and value == setting.value
            if setting.source and setting.passed and _overlap(name, setting.flag) and not same:
                return f"contradicts {fields(setting.source)}; remove one of the two"
        return None

    def check(self, report: Report) -> None:
        for path, arguments in self.sources.items():
            if arguments and not _FLAG.match(arguments[0]):
                report.refuse(f"{path}[0]", f"{arguments[0]!r} is not a flag; start with one, such as --seed")
            for index, word in enumerate(arguments):
                if word == "--" or re.match(r"--[^\s=]+\s", word):
                    report.refuse(
                        f"{path}[{index}]", f"{word!r} is not one flag; give each flag and value its own item"
                    )
                if "\0" in word:
                    report.refuse(f"{path}[{index}]", "a command line cannot hold a NUL character; remove it")
        for flag in self.flags:
            for name, value in flag.values.items():
                if objection := self.objection(name, value, every_pool=flag.path.startswith("spec.engine")):
                    spelled = flag.words[0].partition("=")[0]
                    report.refuse(flag.path, f"{spelled}{f' ({name})' * (name != spelled)} {objection}")
                    break
        self.engine.check(self.worker, self.written, report)

    def arguments(self) -> list[str]:
        """Tandem's flags, then the user's. Keys of a JSON flag are joined, since the engine keeps only the last."""
        arguments: list[str] = []
        objects: dict[str, Json] = {}
        for setting in self.settings:
            if setting.passed and "." in setting.flag:
                _put(objects, setting.flag, setting.value)
            elif setting.passed:
                arguments += [setting.flag] if setting.value is True else [setting.flag, _text(setting.value)]
        theirs: list[str] = []
        for flag in self.flags:
            if all("." in name and _root(name) in self.engine.json_flags for name in flag.values):
                for name, value in flag.values.items():
                    _put(objects, name, value)
            else:
                theirs += flag.words
        for root, value in objects.items():
            arguments += [self.engine.json_flags[root], _text(value)]
        return arguments + theirs


def read(engine: Engine, arguments: Sequence[str]) -> dict[str, Any]:
    """What a finished command line sets, by full name."""
    spellings = {_root(name): _root(name) for name in (*engine.fixed, *engine.shared)} | dict(engine.aliases)
    return {name: value for _, words in _split(arguments) for name, value in _read(spellings, words).items()}


def _read(spellings: Mapping[str, str], words: Sequence[str]) -> dict[str, Any]:
    spelled, equals, attached = words[0].partition("=")
    values = [attached, *words[1:]] if equals else list(words[1:])
    root, dot, keys = spelled.partition(".")
    root = root.replace("_", "-")
    negated = root.startswith("--no-")
    root = root.replace("--no-", "--", 1)
    if root not in spellings:
        longer = sorted(name for name in spellings if name.startswith(root))
        if longer:
            root = longer[0]
        elif root[:2] in spellings:  # A one-letter flag with its value attached, as in -n2.
            root, dot, keys, values = root[:2], "", "", [words[0][2:]]
    name = spellings.get(root, root) + dot + keys
    if name.endswith("+") and values:
        return {name[:-1]: values[0].split(",")}
    return dict(_leaves(name, _value(" ".join(values)) if values else not negated))


def check_agreement(prefill: CommandLine, decode: CommandLine, report: Report) -> None:
    """Refuses flags that would leave the two pools with KV caches that do not match."""
    for line, other in ((prefill, decode), (decode, prefill)):
        for flag in line.flags:
            if flag.path.startswith("spec.engine"):
                continue
            differing = [name for name in flag.values if line.written[name] != _effective(other, name)]
            if _touch(differing, line.engine.shared):
                report.refuse(
                    flag.path,
                    f"{flag.words[0].partition('=')[0]} must be the same in prefill and decode, or they cannot"
                    " exchange KV; move it to spec.engine.extraArgs",
                )


def check_encoder_agreement(encode: CommandLine, reader: CommandLine, report: Report) -> None:
    """Refuses flags under which the encoder would make or send embeddings otherwise than their reader expects."""
    for line, other in ((encode, reader), (reader, encode)):
        for flag in line.flags:
            differing = [name for name in flag.values if line.written[name] != other.written.get(name)]
            if _touch(differing, encode.engine.shared) and not flag.path.startswith("spec.engine"):
                report.refuse(
                    flag.path,
                    f"{flag.words[0].partition('=')[0]} must be the same in encode and {reader.worker.role}; move it to"
                    " spec.engine.extraArgs",
                )


def _effective(line: CommandLine, name: str) -> object:
    return line.written.get(name, next((setting.value for setting in line.settings if setting.flag == name), None))


def _touch(names: Collection[str], guarded: Collection[str]) -> bool:
    return any(_overlap(name, other) for name in names for other in guarded)


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")


def _root(name: str) -> str:
    return name.partition(".")[0]


def _split(arguments: Sequence[str]) -> Iterator[tuple[int, tuple[str, ...]]]:
    starts = [index for index, word in enumerate(arguments) if _FLAG.match(word)]
    for start, end in zip(starts, [*starts[1:], len(arguments)], strict=False):
        yield start, tuple(arguments[start:end])


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _WORDS.get(text.lower(), text)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value and name.count(".") < _MAX_DEPTH and not any("." in key for key in value):
        for key, inner in value.items():
            yield from _leaves(f"{name}.{key}", inner)
    else:
        yield name, value


def _put(objects: Json, name: str, value: object) -> None:
    *parents, last = name.split(".", _MAX_DEPTH)
    for key in parents:
        if not isinstance(objects.get(key), dict):
            objects[key] = {}
        objects = objects[key]
    objects[last] = value


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":")) if isinstance(value, dict) else str(value)
