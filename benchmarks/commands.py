"""How soon the commands that need no simulator answer: see docs/design/import-benchmark.md."""

import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

EXAMPLE = "examples/qwen3-32b-agents.yaml"
PASTED = "vllm serve Qwen/Qwen3-32B -tp 2 --max-model-len 32K"
BASELINE = [sys.executable, "-c", "import click, yaml; from pydantic import BaseModel"]
OFFLINE = [
    ["plan", "-f", EXAMPLE],
    ["render", "-f", EXAMPLE],
    ["import", "-f", "-"],
    ["diff", "--from", "examples/qwen3-8b.yaml", "-f", "examples/qwen3-8b.yaml"],
    ["crds"],
]
ONLINE = [
    ["diff", "-f", EXAMPLE],
    ["status"],
    ["doctor"],
    *([name, "qwen"] for name in ("history", "rollback", "promote", "logs", "top", "bench")),
]


def kubeconfig(port: int) -> str:
    return json.dumps(
        {
            "clusters": [{"name": "none", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [{"name": "none", "user": {}}],
            "contexts": [{"name": "none", "context": {"cluster": "none", "user": "none"}}],
            "current-context": "none",
        }
    )


def seconds(argv: list[str], says: str | None = None) -> float:
    began = time.perf_counter()
    done = subprocess.run(argv, input=PASTED, capture_output=True, text=True, timeout=60, check=False)
    took = time.perf_counter() - began
    if (says not in done.stderr) if says else done.returncode:
        raise click.ClickException(f"{' '.join(argv)}: {done.stderr}")
    return took


@click.command()
@click.option("--runs", type=click.IntRange(1), default=7, show_default=True)
def main(runs: int) -> None:
    """A command that needs a cluster is timed up to the refusal of its first request."""
    tandem = str(Path(sys.executable).with_name("tandem"))
    with socket.socket() as closed, tempfile.TemporaryDirectory() as folder:
        closed.bind(("127.0.0.1", 0))
        port, config = closed.getsockname()[1], Path(folder, "config")
        config.write_text(kubeconfig(port))
        jobs: dict[str, tuple[list[str], str | None]] = {"Python with click, PyYAML and pydantic": (BASELINE, None)}
        jobs |= {" ".join(args): ([tandem, *args], None) for args in OFFLINE}
        jobs |= {" ".join(args): ([tandem, *args, "--kubeconfig", str(config)], str(port)) for args in ONLINE}
        rounds = [[seconds(*job) for job in jobs.values()] for _ in range(runs)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, took in zip(jobs, medians, strict=True):
        click.echo(f"{took:.2f} s  {took / medians[0]:.1f}x  {name}")


if __name__ == "__main__":
    main()
