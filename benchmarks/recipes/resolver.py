"""Puts a launch through its engine's own configuration code, each engine in a process of its own."""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

from benchmarks.recipes.launches import Launch
from tandem.api.base import Json
from tandem.sizing.gpus import GPUS
from tests.engines import environments

DRIVERS = Path(__file__).with_name("drivers")
_CAPABILITIES = {"h100": (9, 0), "h200": (9, 0), "b200": (10, 0), "gb200": (10, 0), "b300": (10, 3), "gb300": (10, 3)}


class Rejected(Exception):
    """The engine does not take the command line."""


class _Parser(environments.Parser):
    """The engine tests' parser, behind this benchmark's driver."""

    def __init__(self, engine: str, folder: Path) -> None:
        python = environments.interpreter("sglang" if engine == "sglang" else "vllm")
        self.log = folder / f"{engine}.log"
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "HF_HUB_OFFLINE": "1"}
        env["PYTHONPATH"] = str(environments.HERE / "drivers")
        command = [python, DRIVERS / f"resolve_{engine}.py", environments.torch()]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=env, cwd=folder, text=True
            )


class Resolver:
    """`hub` holds the models' folders. An engine starts only when `cache` lacks an answer."""

    def __init__(self, hub: Path, cache: Path) -> None:
        self.hub, self.cache = hub, cache
        self.parsers: dict[str, _Parser] = {}

    def resolve(self, engine: str, gpu: str, launch: Launch) -> Json:
        question = launch.argv, launch.under_dynamo, (gpu, _CAPABILITIES[gpu], int(GPUS[gpu].memory))
        configs = [path for path in sorted(self.hub.glob("*/*.json")) if path.parent.name in str(launch.argv)]
        code = [DRIVERS / "plain.py", DRIVERS / f"resolve_{engine}.py", *sorted(environments.HERE.glob("*.txt"))]
        inputs = json.dumps([question, launch.env, [path.read_text() for path in (*code, *configs)]])
        saved = self.cache / f"{hashlib.sha256(inputs.encode()).hexdigest()}.json"
        if not saved.exists():
            if engine not in self.parsers:
                self.parsers[engine] = _Parser(engine, self.hub)
            answer = self.parsers[engine].ask("resolve", *question, env=launch.env)
            if "error" in answer:
                raise Rejected(answer["error"])
            saved.write_text(json.dumps(answer))
        # A recipe loads a model by its hub id, for which the folder stands in.
        found: Json = json.loads(re.sub(r"\./([\w.-]+?)--", r"\1/", saved.read_text()))
        return found | {"env": launch.env, "pool": launch.shape}

    def close(self) -> None:
        for parser in self.parsers.values():
            parser.close()
