"""Installs and runs AIPerf."""

import asyncio
import contextlib
import json
import math
import os
import re
import secrets
import shutil
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tandem.bench.errors import BenchError
from tandem.bench.load import Load
from tandem.bench.records import Reply, replies
from tandem.toolchain.environments import python_env
from tandem.toolchain.progress import to_stderr

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_SPARE_SECONDS = 900
"""For making prompts, and for writing the records."""
_TOKENS_PER_WORKER = 2000
"""Reply tokens a second that one of its processes is given to read."""
_PASSED = ("PATH", "TMPDIR", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
_TOKENIZER = "tandem/tokenizer"
# The arguments hold the key, so they come by stdin. The fork stops the load when Tandem ends, however that ends.
_LAUNCHER = """
import json, os, sys
sys.argv = json.loads(sys.stdin.readline())
if not os.fork():
    os.read(0, 1)
    os.killpg(0, 9)
from aiperf.cli import app
app()
"""


def install() -> Path:
    """Its interpreter. Raises ToolchainError."""
    if sys.platform == "win32" or sys.version_info >= (3, 14):
        raise BenchError("Tandem runs AIPerf on Linux and macOS with Python 3.11 to 3.13; install Tandem under one")
    return python_env("aiperf", REQUIREMENTS, lambda message: to_stderr(f"{message}: 0.9 GB")) / "bin/python"


def arguments(load: Load, url: str, model: str, key: str | None, timeout: float) -> list[str]:
    reading = sum(request.output_length for request in load.requests) / load.seconds
    workers = max(1, min(math.ceil(reading / _TOKENS_PER_WORKER), (os.cpu_count() or 1) - 1))
    settings = {
        "url": url,
        "model": model,
        # No chat template adds to the prompt, and no parser holds tokens back.
        "endpoint-type": "completions",
        "extra-inputs": "ignore_eos:true",
        "input-file": "requests.jsonl",
        "custom-dataset-type": "mooncake_trace",
        "isl-block-size": load.block,
        "tokenizer": _TOKENIZER,
        "request-timeout-seconds": timeout,
        "workers-max": workers,
        "record-processors": math.ceil(workers / 4),
        "artifact-dir": "out",
        "ui": "none",
        **({"api-key": key} if key else {}),
    }
    switches = ["--streaming", "--fixed-schedule", "--use-server-token-count", "--no-auto-plot"]
    # Or it would poll dcgm-exporter's ports on this machine, and the deployment's /metrics.
    switches += ["--no-gpu-telemetry", "--no-server-metrics"]
    return ["aiperf", "profile", *(f"--{name}={value}" for name, value in settings.items()), *switches]


def _environment(folder: Path, tokenizer: Path) -> dict[str, str]:
    """None of the user's settings or tokens, and no hub. Offline, it reads a tokenizer only from a hub cache."""
    repository, commit = folder / "hub" / f"models--{_TOKENIZER.replace('/', '--')}", "0" * 40
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    shutil.copy(tokenizer, snapshot / "tokenizer.json")
    (snapshot / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return {name: os.environ[name] for name in _PASSED if name in os.environ} | {
        **dict.fromkeys(("HOME", "AIPERF_DATASET_MMAP_BASE_PATH"), str(folder)),
        **dict.fromkeys(("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"), "1"),
        "HF_HUB_CACHE": str(folder / "hub"),
        "AIPERF_DATASET_MMAP_CACHE_ENABLED": "false",
    }


async def run(python: Path, argv: list[str], load: Load, tokenizer: Path, timeout: float) -> list[Reply]:
    with TemporaryDirectory(prefix="tandem-bench-") as name:
        folder = Path(name)
        with (folder / "requests.jsonl").open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in load.rows(secrets.token_hex(4)))
        env, limit = _environment(folder, tokenizer), load.seconds + timeout + _SPARE_SECONDS
        with (folder / "log").open("wb") as log:
            process = await asyncio.create_subprocess_exec(
                *(python, "-c", _LAUNCHER),
                cwd=folder,
                env=env,
                stdin=asyncio.subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            assert process.stdin
            process.stdin.write(json.dumps(argv).encode() + b"\n")
            await asyncio.wait_for(process.wait(), limit)
        except TimeoutError:
            raise BenchError(f"AIPerf had not finished after {limit:,.0f} s; give a shorter --duration") from None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        records = folder / "out/profile_export.jsonl"
        with records.open() if records.exists() else contextlib.nullcontext(()) as lines:
            found = list(replies(lines, load))
        if len(found) < len(load.requests):
            why = failure((folder / "log").read_text(errors="replace")) or f"exit status {process.returncode}"
            raise BenchError(f"AIPerf stopped after {len(found):,} of {len(load.requests):,} requests: {why}")
        return found


def failure(log: str) -> str:
    """Its first error that is not a request's, or else its last words."""
    errors = [line for line in re.findall(r"^\S+ (?:ERROR|CRITICAL) +(.*)", log, re.M) if "aiohttp request" not in line]
    return " ".join((errors[0] if errors else log[-400:]).split())[:400]
