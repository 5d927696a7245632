"""Puts questions to driver.py, in the vLLM environment of the engine tests."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.engines.environments import interpreter, torch


@contextmanager
def oracle() -> Iterator[Callable[..., dict]]:
    """Gives `ask(function, *arguments)`."""
    command = [interpreter("vllm"), Path(__file__).with_name("driver.py"), torch()]
    with TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        env = {"PATH": os.environ["PATH"], "HOME": folder, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with subprocess.Popen(command, env=env, cwd=folder, text=True, **pipes) as driver:

            def ask(function: str, *arguments: object) -> dict:
                print(json.dumps([function, arguments, {}]), file=driver.stdin, flush=True)
                if not (line := driver.stdout.readline()):
                    raise RuntimeError(f"the driver died:\n{Path(log.name).read_text()[-4000:]}")
                return json.loads(line)

            yield ask
