"""The simulator's measured timing tables. Imported in the simulator's environment only."""

import json
import threading
from functools import cache
from pathlib import Path

from dynamo._core import run_mocker_trace_replay
from dynamo._internal.ais import create_session
from dynamo.mocker.config import normalize_mocker_config

from tandem.api.base import Json
from tandem.simulate import traces
from tandem.simulate.job import Question, Timings

_BATCHES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_loaded: set[tuple[str, str]] = set()


def completed(engine: Json) -> Json:
    """With the simulator's defaults, and the KV capacity that it works out from the tables."""
    return _completed(json.dumps(engine))


@cache
def _completed(engine: str) -> Json:
    return dict(normalize_mocker_config(engine))


def look_up(question: Question) -> Timings:
    rank = completed(question.engine)["engine"]
    session = create_session(rank["timing_model"]["config"])
    return Timings(
        prompts=[session.predict_prefill(1, tokens - cached, cached) / 1000 for tokens, cached in question.prompts],
        steps={batch: session.predict_decode(batch, question.context, 2) / 1000 for batch in _BATCHES},
        kv_tokens=rank["num_gpu_blocks"] * rank["block_size"],
    )


def keep_loaded(engines: Json) -> None:
    """The simulator frees its tables when no replay uses them, and takes a second of CPU to read them again.

    So one tiny replay stays parked in its first callback, for as long as the process lives.
    """
    timings = [engine["engine"]["timing_model"]["config"] for engine in engines.values() if engine]
    if (wanted := {(timing["system"], timing["backend"]) for timing in timings}) <= _loaded:
        return
    _loaded.update(wanted)
    trace, parked = Path(f"parked-{len(_loaded)}.jsonl"), threading.Event()
    traces.write([traces.Request(0, 1, 1)], trace)

    def park(frame: Json) -> None:
        parked.set()
        threading.Event().wait()

    def start() -> None:
        try:
            run_mocker_trace_replay([trace], **engines, trace_block_size=traces.BLOCK, telemetry_callback=park)
        finally:
            parked.set()  # If it failed, the real replay fails in the same way, and reports it.

    threading.Thread(target=start, daemon=True).start()
    parked.wait()
