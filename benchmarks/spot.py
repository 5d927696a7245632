"""Takes a node away under running streams, on the sandbox: `python -m benchmarks.spot CASE...`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tandem.sandbox import models
from tandem.sandbox.cluster import Sandbox
from tests.integration import preemption

_VLLM = {"engine": {"name": "vllm"}, "model": models.SMALL_MODEL, "decode_args": []}
CASES = {
    "killed": {},
    "silent": {"silent": True},
    "no-migration": {"router": {"replicas": 1, "migrationLimit": 0}},
    "vllm-killed": _VLLM | {"tokens": 150},
    "vllm-handed-over": _VLLM | {"tokens": 500, "silent": True, "notice": 14, "drainTimeout": "4s"},
}


@click.command()
@click.argument("cases", type=click.Choice(list(CASES)), nargs=-1, required=True)
def main(cases: list[str]) -> None:
    real = any("engine" in CASES[name] for name in cases)
    engines = {"engines": ["vllm"], "models": [models.look_up(models.SMALL_MODEL)]} if real else {}
    with TemporaryDirectory() as folder, Sandbox(Path(folder), **engines) as sandbox:
        for name in cases:
            ns = sandbox.namespace(name)
            seen = preemption.preempt(ns, **CASES[name])
            ns.remove()
            tokens = CASES[name].get("tokens", preemption.TOKENS)
            whole = sum(reply.ok and reply.tokens == tokens for reply in seen.replies)
            click.echo(
                f"{name}: {whole} of {len(seen.replies)} streams whole; {seen.moved} lost their worker, "
                f"{seen.moved_in_time} of them before the node stopped"
            )


if __name__ == "__main__":
    main()
