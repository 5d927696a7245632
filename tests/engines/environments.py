"""Installs the engines' parsers into the cache, and runs each in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tandem.toolchain.cache import cached
from tandem.toolchain.environments import python_env

HERE = Path(__file__).parent
TORCH = "2.13.0"


def torch() -> Path:
    """One PyTorch for both engines. It comes through pip, whose configuration may offer a CPU build."""

    def build(path: Path) -> None:
        install = ["install", "--quiet", "--no-compile", "--target", path, f"torch=={TORCH}"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)

    return cached(f"torch-{TORCH}-{sys.implementation.cache_tag}", build)


def interpreter(packages: str) -> Path:
    return python_env(f"{packages}-parser", HERE / f"{packages}-requirements.txt") / "bin/python"


class Parser:
    """An engine's real parser, behind drivers/<engine>_driver.py. It starts importing at once."""

    def __init__(self, engine: str, folder: Path) -> None:
        # Dynamo's TensorRT-LLM flags need nothing that the vLLM environment lacks.
        python = interpreter("sglang" if engine == "sglang" else "vllm")
        self.log = folder / f"{engine}.log"
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "HF_HUB_OFFLINE": "1"}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [python, HERE / "drivers" / f"{engine}_driver.py", torch()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=env,
                cwd=folder,
                text=True,
            )

    def ask(self, function: str, *arguments, env=None) -> dict:
        """The driver's answer, or `{"error": why}`."""
        print(json.dumps([function, arguments, env or {}]), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the parser died:\n{self.log.read_text()[-4000:]}"
        return json.loads(line)

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
