"""vLLM's stored answers, and how Tandem's facts compare with them."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.model_facts import cases
from tandem.api.problems import Refusal
from tandem.sizing.facts import from_config

RESULTS = Path(__file__).with_name("results.jsonl")
TOLERANCE = 0.05
_NO_SHAPE = re.compile(r"drop|_eps|epsilon|token_i|initializer|label|_version|dtype|^output_|return_dict|name_or_path")


class Score(NamedTuple):
    parameters: float
    """The relative error. A refused config counts as -1."""
    kv: float
    estimate: bool

    @property
    def right(self) -> bool:
        return max(abs(self.parameters), abs(self.kv)) <= TOLERANCE


def score(row: dict) -> Score:
    try:
        facts = from_config(row["config"])
    except Refusal:
        return Score(-1, -1, False)
    pairs = ((facts.parameters, row["vllm"]["parameters"]), (facts.kv_bytes_per_token, row["vllm"]["kv"]))
    parameters, kv = (ours / theirs - 1 if theirs else float(ours > 0) for ours, theirs in pairs)
    return Score(parameters, kv, bool(facts.doubts))


def _shape(config: dict) -> dict:
    kept = {key: value for key, value in config.items() if not _NO_SHAPE.search(key)}
    return {key: _shape(value) if isinstance(value, dict) else value for key, value in kept.items()}


def write(ask: Callable[..., dict]) -> None:
    """A class's config is stored with its answer, so that scoring needs no vLLM."""
    rows = []
    for case in cases.every(ask):
        config = case.pop("config")
        answer = ask("weigh", config) if config else {"error": "no config"}
        stored = {"config": _shape(config)} if case["source"] == "class" and "error" not in answer else {}
        rows.append(case | {"vllm": answer} | stored)
    RESULTS.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def read() -> list[dict]:
    configs = {case["source"]: case["config"] for case in cases.published()}
    return [{"config": configs.get(row["source"])} | row for row in map(json.loads, RESULTS.read_text().splitlines())]


def built() -> list[dict]:
    return [row for row in read() if "error" not in row["vllm"]]
