"""Draws published manifests and command lines from clones of their repositories, by rule and not by choice."""

import random
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

import yaml

SOURCES: dict[str, str] = yaml.safe_load(Path(__file__).with_name("sources.yaml").read_text())
PER_DRAW = {"DynamoGraphDeployment": 8, "LLMInferenceService": 7, "Deployment": 10, "vllm": 10, "sglang": 10}
LAUNCH = {"vllm": r"vllm serve ", "sglang": r"sglang\.launch_server|sglang serve "}
# Neither kind could be served as it is by any operator for NVIDIA GPUs.
OTHER_HARDWARE = re.compile(r"(?i)rocm|aiter|\bamd\b|tpu\b|neuron|xpu|gaudi|ascend|-cpu|cpu-|inference-sim|mock")
TEMPLATE = re.compile(r"\{\{ *-? *\.Values|<[\w -]*(model|path)[\w -]*>", re.IGNORECASE)


@dataclass(frozen=True)
class Published:
    kind: str
    repository: str
    path: str
    text: str

    @property
    def name(self) -> str:
        return f"{self.repository}/{self.path}"


def draw(clones: Sequence[Path], number: int) -> list[Published]:
    """Draws share no input. Each kind takes turns among its repositories."""
    found: dict[str, dict[str, list[Published]]] = defaultdict(lambda: defaultdict(list))
    for repository, commit in SOURCES.items():
        for each in _candidates(_clone_with(clones, repository, commit), repository, commit):
            if _servable(each.text):
                found[each.kind][repository].append(each)
    drawn = []
    for kind, count in PER_DRAW.items():
        for inputs in found[kind].values():
            random.Random(kind).shuffle(inputs)
        turns = [each for each in chain(*zip_longest(*found[kind].values())) if each]
        drawn += turns[(number - 1) * count : number * count]
    return drawn


def _git(clone: Path, *args: str) -> str:
    return subprocess.run(["git", "-C", clone, *args], capture_output=True, text=True, check=False).stdout


def _clone_with(clones: Sequence[Path], repository: str, commit: str) -> Path:
    for clone in clones:
        if _git(clone, "cat-file", "-t", commit):
            return clone
    raise LookupError(f"none of the clones has commit {commit} of {repository}")


def _candidates(clone: Path, repository: str, commit: str) -> Iterator[Published]:
    words = "vllm|sglang|dynamo|LLMInferenceService"
    for hit in _git(clone, "grep", "-lE", words, commit, "--", "*.yaml", "*.yml", "*.md").splitlines():
        path, text = hit.partition(":")[2], _git(clone, "show", hit)
        if path.endswith(".md"):
            blocks = re.findall(r"^ *```(?:bash|shell|sh)\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
            for kind, launch in LAUNCH.items():
                if usable := [block for block in blocks if re.search(launch, block) and _servable(block)]:
                    yield Published(kind, repository, path, random.Random(path).choice(usable))
        elif kind := _kind_of(text):
            yield Published(kind, repository, path, text)


def _kind_of(text: str) -> str | None:
    """Only of manifests that ask for a GPU: a patch or a demo of routing does not."""
    if not re.search(r"\bgpu\"?: *[\"']?[1-9]", text):
        return None
    kinds = re.findall(r"^kind: (\w+)\s*$", text, re.MULTILINE)
    if not re.search(r"image:.*(vllm|sglang)", text):
        kinds = [kind for kind in kinds if kind != "Deployment"]
    return next((kind for kind in PER_DRAW if kind in kinds), None)


def _servable(text: str) -> bool:
    models = re.findall(r"\$[{(]?(\w*MODEL\w*)", text, re.IGNORECASE)
    unset = [name for name in models if not re.search(rf"\b{name}(=|:-)|name: *[\"']?{name}\b", text)]
    return not (unset or OTHER_HARDWARE.search(text) or TEMPLATE.search(text))
