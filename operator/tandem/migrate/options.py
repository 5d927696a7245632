"""A server's flags under their full names, with those of its config files. Each is a node of the ledger."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from tandem.engines import server_flags
from tandem.migrate import credentials, placeholders
from tandem.migrate.launches import file_at
from tandem.migrate.ledger import Node, Unimportable, whole
from tandem.migrate.source import Launch, Source

MODEL = {"vllm": "--model", "trtllm": "--model", "sglang": "--model-path", "mocker": "--model-path"}
_MAX_FLAGS = 1000
_FLAG = re.compile(r"--?[A-Za-z]\S*$|--?[A-Za-z][\w.+-]*=")
_SWITCH = re.compile(r"--(enable|disable|no|trust|enforce|skip|use|is|allow|publish)-(?!.*-for-endpoints)|--headless")
_TRT = "--trtllm."
_RENAMED = {
    "vllm": {
        "-O": "--compilation-config",
        "--spec-method": "--speculative-config.method",
        "--spec-model": "--speculative-config.model",
        "--speculative-model": "--speculative-config.model",
        "--spec-tokens": "--speculative-config.num_speculative_tokens",
        "--num-speculative-tokens": "--speculative-config.num_speculative_tokens",
        "--guided-decoding-backend": "--structured-outputs-config.backend",
        "--model-tag": "--model",
        "-asc": "--api-server-count",
    },
    "sglang": {
        **{f"{dashes}{size}": f"--{size}-size" for size in ("tp", "dp", "pp", "ep") for dashes in ("-", "--")},
        "--cuda-graph-max-bs": "--cuda-graph-max-bs-decode",
        "--cuda-graph-bs": "--cuda-graph-bs-decode",
    },
    "trtllm": {
        f"--{flag}": _TRT + key
        for flag, key in {
            "tensor-parallel-size": "tensor_parallel_size",
            "pipeline-parallel-size": "pipeline_parallel_size",
            "expert-parallel-size": "moe_expert_parallel_size",
            "enable-attention-dp": "enable_attention_dp",
            "max-num-tokens": "max_num_tokens",
            "max-seq-len": "max_seq_len",
            "max-batch-size": "max_batch_size",
            "kv-block-size": "kv_cache_config.tokens_per_block",
            "free-gpu-memory-fraction": "kv_cache_config.free_gpu_memory_fraction",
            "guided-decoding-backend": "guided_decoding_backend",
        }.items()
    },
}
_BY_KEY = ("--kv-transfer-config", "--speculative-config", "--structured-outputs-config", "--trtllm")
_CONFIG_FILES = ("--config", "--extra-engine-args", "--disagg-config")
_REPEATABLE = ("--lora-modules", "--middleware", "--engine-route", "--frontend-route-extension")


@cache
def _rows(engine: str) -> list[tuple[list[str], list[str]]]:
    """A line has the names of one flag of the engine's worker and then, after a bar, any choices."""
    file = files("tandem.migrate") / "vocabulary" / f"{engine}.txt"
    lines = [line.partition("|") for line in file.read_text().splitlines()] if file.is_file() else []
    return [(names.split(), values.split()) for names, _, values in lines]


@cache
def vocabulary(engine: str) -> dict[str, str]:
    """Every name of every flag, with its full name. Empty if there is no list."""
    return {name: name if name.startswith("--no-") else names[0] for names, _ in _rows(engine) for name in names}


def choices(engine: str, flag: str) -> list[str]:
    return next((values for names, values in _rows(engine) if flag in names), [])


@dataclass
class Option:
    name: str
    values: list[str]
    origin: Node

    @property
    def text(self) -> str:
        return " ".join(self.values)

    @property
    def on(self) -> bool:
        return self.text.lower() in ("", "true", "1", "yes")

    @property
    def count(self) -> int | None:
        """As vLLM reads it: 32k is 32,000 and 32K is 32,768."""
        if found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([kKmM])", self.text):
            return int(float(found[1]) * {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}[found[2]])
        return whole(self.text)

    @property
    def json(self) -> Any:
        try:
            return json.loads(self.text) if self.text.count("[") + self.text.count("{") < 200 else None
        except ValueError:
            return None

    @property
    def words(self) -> list[str]:
        return [f"{self.name}={self.text}"] if len(self.values) == 1 else [self.name, *self.values]


class Options:
    """Rules take what they translate. What is left goes to `extraArgs`."""

    def __init__(self, source: Source, launch: Launch) -> None:
        self.source, self.launch = source, launch
        self.left: dict[str, Option] = {}
        self.files: list[Node] = []
        """The config files that were read."""
        self.incomplete = False
        """A config file is not in the input."""
        written = list(self._split())
        configs = [each for each in written if each.name in _CONFIG_FILES]
        sections = [each for each in written if each.name == "--disagg-config-key"]
        source.ledger.carry("chose a part of the config file", *(each.origin for each in sections[-1:] if configs))
        from_files = [each for config in configs for each in self._file(config, sections)]
        rest = [each for each in written if each not in configs + sections]
        # TensorRT-LLM's file overrides its flags, and its JSON overrides both. The others' flags override their file.
        early = [each for each in rest if launch.program == "trtllm" and each.name.partition(".")[0] != "--trtllm"]
        for option in (*early, *from_files, *(each for each in rest if each not in early)):
            for each in self._by_key(option):
                self.add(each)

    def get(self, *names: str) -> Option | None:
        return next((self.left[name] for name in names if name in self.left), None)

    def take(self, *names: str) -> Option | None:
        return self.left.pop(found.name) if (found := self.get(*names)) else None

    def text(self, *names: str) -> str:
        return found.text if (found := self.get(*names)) else ""

    def under(self, root: str) -> list[Option]:
        return [each for name, each in self.left.items() if f"{name}.".startswith(f"{root}.")]

    def add(self, option: Option) -> None:
        option.name = _RENAMED.get(self.launch.program, {}).get(option.name, option.name)
        opposite = option.name.replace("--no-", "--") if "--no-" in option.name else f"--no-{option.name[2:]}"
        if option.name in _REPEATABLE and (earlier := self.get(option.name)):
            earlier.values += option.values
            earlier.origin = Node.of([earlier.origin, option.origin])
            return
        for earlier in filter(None, (self.take(option.name), self.take(opposite))):
            if earlier.words == option.words:
                option.origin = Node.of([earlier.origin, option.origin])
            else:
                self.source.ledger.drop("a later value replaces it", earlier.origin)
        self.left[option.name] = option
        if len(self.left) > _MAX_FLAGS:
            raise Unimportable(f"{self.launch.where}: has more than {_MAX_FLAGS:,} settings, which is the limit")

    def _split(self) -> Iterator[Option]:
        groups: list[list[str]] = [[]]
        stray: list[str] = []
        # People write a flag and its value as one item of `args`.
        words = [part for word in self.launch.words for part in _parted(word)]
        if len(words) > 4 * _MAX_FLAGS:
            raise Unimportable(f"{self.launch.where}: has more than {4 * _MAX_FLAGS:,} arguments, which is the limit")
        for word in words:
            last = groups[-1]
            full = len(last) > 1 or (last and ("=" in last[0] or _SWITCH.match(last[0].replace("_", "-"))))
            unknown = placeholders.MARKED.fullmatch(word) and (full or (len(groups) == 1 and last))
            if _FLAG.match(word):
                groups.append([word])
            elif unknown or word in ("--", "...", "…") or (len(groups) == 1 and last):
                stray.append(word)
            else:
                last.append(word)
        model = MODEL.get(self.launch.program)
        if not groups[0] and model and not any(self._name(group[0].partition("=")[0]) == model for group in groups[1:]):
            for group in groups[1:]:  # The model may follow flags, where it looks like one more value.
                count = len(group) - 1 + ("=" in group[0]) + bool(_SWITCH.match(group[0]))
                if count == 2 and len(group) > 1 and re.fullmatch(r"[\w./-]*/[\w.-]+/?", group[-1]) and not groups[0]:
                    groups[0].append(group.pop())
        ledger, where = self.source.ledger, self.launch.where
        for word in groups[0] if model else ():
            yield Option(model or "", [word], ledger.open(f"{where}: model", word))
        for word in stray + groups[0] * (not model):
            found = placeholders.find(word)
            ledger.drop(placeholders.remedy(found) if found else "it is no flag", ledger.open(where, word))
        for first, *following in groups[1:]:
            spelled, attached, value = re.sub(r"^-O([0-3])$", r"--optimization-level=\1", first).partition("=")
            values = [value, *following] if attached else following
            for each in values:
                self.source.credentials.collect(each, spelled)
            origin = ledger.open(f"{where}: {spelled}", " ".join(values) if values else True)
            yield Option(self._name(spelled), values, origin)

    def _name(self, spelled: str) -> str:
        engine = self.launch.program
        root, dot, keys = spelled.partition(".")
        root, known = root.replace("_", "-"), vocabulary(engine)
        if root in ("--override-engine-args", "--trtllm"):
            return f"--trtllm{dot}{keys}"
        if renamed := _RENAMED.get(engine, {}).get(root) if engine != "trtllm" else None:
            return renamed + dot + keys
        if root not in known and root not in (*server_flags.REMEDIES.get(engine, ()), *_CONFIG_FILES, "--task"):
            longer = {full for name, full in known.items() if name.startswith(root)}
            root = longer.pop() if len(longer) == 1 and root.startswith("--") else root
        return known.get(root, root) + dot + keys

    def _by_key(self, option: Option) -> Iterator[Option]:
        """One option for each key of the JSON flags that Tandem sets keys of, too."""
        if option.name.partition(".")[0] in _BY_KEY and isinstance(value := option.json, dict) and value:
            self.source.ledger.unpack(option.origin)
            yield from _leaves(option.name, self.source.ledger.open(option.origin.source, value))
        else:
            yield option

    def _file(self, option: Option, sections: list[Option]) -> Iterator[Option]:
        ledger, file = self.source.ledger, file_at(self.launch.files, option.text)
        try:
            value = self.source.load(placeholders.with_defaults(file.text), file.source) if file else None
            remedy = "add the ConfigMap that holds it, or move its settings to the manifest by hand"
            trouble = "it holds no settings" if file else f"that file is not in the input; {remedy}"
        except ValueError as error:
            value, trouble = None, f"that file cannot be read: {error}"
        if not isinstance(value, dict):
            self.incomplete = True
            ledger.drop(trouble, option.origin)
            return
        self.files.append(file)
        self.source.credentials.collect(value)
        ledger.unpack(file)
        ledger.carry("its settings were read", option.origin)
        settings = ledger.open(f"{file.source}:", value)
        for section in sections[-1:]:
            settings = settings[section.text]
        if self.launch.program == "trtllm":
            yield from _leaves("--trtllm", settings)
            return
        for key, node in settings.fields.items():
            name, item = self._name(f"--{key}"), node.value
            if item is False and f"--no-{name[2:]}" not in vocabulary(self.launch.program):
                ledger.carry("off, as by default", node)
            elif isinstance(item, bool):
                yield Option(name if item else f"--no-{name[2:]}", [], node)
            else:
                yield Option(name, [_text(each) for each in (item if isinstance(item, list) else [item])], node)


def _parted(word: str) -> list[str]:
    found = re.fullmatch(r"(--[\w.-]+)\s+(.*)", word.strip(), re.DOTALL)
    if not found:
        return [word.strip()] if word.strip().startswith("--") else [word]
    value = found[2]
    if value[0] in "'\"" and value[-1] == value[0]:
        return [found[1], value[1:-1]]
    return [found[1], *([value] if value[0] in "{[" else value.split())]


def _leaves(name: str, node: Node) -> Iterator[Option]:
    if node.fields and not any("." in key for key in node.fields):
        for key, inner in node.fields.items():
            yield from _leaves(f"{name}.{key}", inner)
    else:
        # Text that would be read back as something else keeps its quotes.
        plain = isinstance(node.scalar, str) and not re.match(r"(?i)(true|false|none|null)$|[-0-9\[{\"]", node.text)
        yield Option(name, [node.text if plain else json.dumps(node.value, separators=(",", ":"))], node)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def is_secret(option: Option) -> bool:
    return credentials.is_secret(option.name, option.text)
