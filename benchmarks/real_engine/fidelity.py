"""What the fidelity gate makes of harmless and harmful changes to a real pair. Prints Markdown, a row at a time."""

import argparse
import random
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tandem.api import keys
from tandem.api.base import Json
from tandem.sandbox import models
from tandem.sandbox.cluster import Sandbox
from tandem.sandbox.namespace import Namespace
from tandem.sandbox.waiting import wait_until
from tests.integration.serving import bound_claim, status, workers
from tests.real_engine.deployments import MODEL, PATIENCE, deploy, greedy, ready
from tests.real_engine.rollouts import roll_out, rope

WEIGHTS = "model.safetensors"


def _folder(name: str) -> Json:
    return {"model": {"name": MODEL, "source": {"persistentVolumeClaim": {"claimName": "models", "subPath": name}}}}


def _limit(nats: float | None) -> Json:
    return {"rollout": {"canary": {"fidelity": {"maxDivergence": nats}}}}


def _flags(*words: str) -> Json:
    return {"engine": {"extraArgs": list(words)}}


@dataclass(frozen=True)
class Change:
    title: str
    spec: Json = field(default_factory=dict)
    overwrites: bool = False
    """Perturbed weights take the place of the original file."""


CHANGES = {
    "rope": Change("RoPE base 10,000 in place of 100,000", rope(10_000)),
    "rope-slight": Change("RoPE base 200,000 in place of 100,000", rope(200_000)),
    "overwritten": Change("Perturbed weights under the same path, then a restart", overwrites=True),
    "perturbed": Change("Perturbed weights in a new folder, `maxDivergence: 0.02`", _folder("noisy") | _limit(0.02)),
    "chunks": Change("`--max-num-batched-tokens 128`", _flags("--max-num-batched-tokens", "128")),
    "ngram": Change("N-gram speculation", {"model": {"speculative": {"method": "ngram"}}}),
    "float32": Change("`--dtype float32`", _flags("--dtype", "float32")),
    "allowed": Change("RoPE base 10,000, `maxDivergence: 10`", rope(10_000) | _limit(10)),
}


def perturb(source: Path, target: Path) -> None:
    """Draws the last four bits of every bfloat16 anew, which moves a weight by about 4%."""
    data = bytearray(source.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    low = data[start::2]
    noise = random.Random(1).randbytes(len(low)).translate(bytes(byte & 15 for byte in range(256)))
    data[start::2] = (int.from_bytes(low) ^ int.from_bytes(noise)).to_bytes(len(low))
    target.write_bytes(data)


def _stock(ns: Namespace) -> Path:
    bound_claim(ns, "models")
    claim, model = ns.log_dir / "_claims" / "models", models.look_up(MODEL).fetch()
    for name in ("original", "noisy"):
        shutil.copytree(model, claim / name)
    perturb(model / WEIGHTS, claim / "noisy" / WEIGHTS)
    return claim


def _serve_original(ns: Namespace) -> None:
    """A promoted change would otherwise be what the next one is compared with."""
    if ns.get("idep", "chat") and status(ns).get("fidelity", {}).get("revision") == status(ns)["currentRevision"]:
        ns.delete("idep", "chat")
        wait_until(lambda: not ns.get("idep", "chat") and not workers(ns), "the promoted revision to go", PATIENCE)
    deploy(ns, **_folder("original"))
    ready(ns)


def _row(ns: Namespace, claim: Path, change: Change) -> str:
    live, kept = claim / "original" / WEIGHTS, claim / WEIGHTS
    patch: Json = {"spec": change.spec}
    if change.overwrites:
        live.rename(kept)
        shutil.copy(claim / "noisy" / WEIGHTS, live)
        patch["metadata"] = {"annotations": {keys.RESTART_ANNOTATION: str(time.time())}}
    outcome = roll_out(ns, patch)
    if change.overwrites:
        kept.replace(live)
    if not outcome.promoted:
        undone = {"annotations": {keys.RESTART_ANNOTATION: None}}
        ns.patch("idep", "chat", {"metadata": undone, "spec": _folder("original") | _flags() | _limit(None)})
        wait_until(lambda: "rollout" not in status(ns), "the failed rollout to be forgotten")
    found = outcome.fidelity
    figures = [
        str(found.get(name, "")) for name in ("divergence", "noiseFloor", "limit", "topTokenAgreement", "tokens")
    ]
    served = f"{outcome.served_by_new} of {outcome.live}"
    return f"| {' | '.join([change.title, *figures, 'promoted' if outcome.promoted else 'rolled back', served])} |"


def measure(sandbox: Sandbox, names: Sequence[str]) -> Iterator[str]:
    yield "| Change | Divergence | Noise floor | Limit | Agreement | Tokens | Outcome | Live requests that it served |"
    yield "| --- | --: | --: | --: | --: | --: | --- | --: |"
    ns = sandbox.namespace("fidelity")
    claim = _stock(ns)
    try:
        for change in (change for name, change in CHANGES.items() if name in names):
            _serve_original(ns)
            yield _row(ns, claim, change)
        yield f"\nThe last revision writes: {greedy(ready(ns), 'Why is the sky blue?', 48).text!r}"
    finally:
        ns.remove()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_engine.fidelity", description=__doc__)
    parser.add_argument("--change", action="append", choices=CHANGES, help="repeatable; default: all")
    names = parser.parse_args().change or list(CHANGES)
    with (
        tempfile.TemporaryDirectory() as state,
        Sandbox(Path(state), engines=["vllm"], models=[models.look_up(MODEL)]) as sandbox,
    ):
        for line in measure(sandbox, names):
            print(line, flush=True)


if __name__ == "__main__":
    main()
