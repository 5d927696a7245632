"""Runs in the simulator's environment: reads a Replay or a Question a line, and answers each with a line."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from dynamo._core import KvRouterConfig, run_mocker_trace_replay

from tandem.api.base import Json
from tandem.api.keys import DECODE, PREFILL
from tandem.api.units import seconds
from tandem.simulate import tables
from tandem.simulate.control_loop import ControlLoop
from tandem.simulate.job import Job, Outcome, Question, Replay, Routing
from tandem.simulate.misses import culprit
from tandem.simulate.traces import BLOCK

_PROGRESS_FRAMES = 20


def _router(job: Job, routing: Routing) -> Json:
    if job.spec.router.mode != "KV":
        return {"router_mode": "round_robin"}
    settings = dict(routing.settings)
    if routing.policy:
        Path("policy.json").write_text(json.dumps(routing.policy))
        settings["router_policy_config"] = str(Path("policy.json").absolute())
    return {"router_mode": "kv_router", "router_config": KvRouterConfig(**settings)}


def _limits(job: Job) -> dict[str, float]:
    slo = job.spec.slo
    return {f"{name}_ms": seconds(limit) * 1000 for name, limit in (("ttft", slo.ttft), ("itl", slo.itl)) if limit}


def _planner(job: Job, engines: Json) -> AbstractContextManager[Any]:
    if job.policy != "planner":
        return nullcontext()
    from dynamo.replay.planner import planner_replay_adapter  # slow to import

    pools = job.spec.pools
    settings = {
        "mode": "disagg" if job.spec.disaggregated else "agg",
        "optimization_target": "sla",
        "enable_throughput_scaling": True,
        "enable_load_scaling": True,
        "max_gpu_budget": job.spec.gpu.budget or sum(pool.bounds[1] * job.gpus[role] for role, pool in pools.items()),
        "report_interval_hours": None,
        **_limits(job),
        **job.planner,
    }
    adapter: AbstractContextManager[Any] = planner_replay_adapter(
        **engines, planner_config_arg=json.dumps(settings), capture_details=False
    )
    return adapter


def replay(job: Job, routing: Routing, progress: Callable[[float], None]) -> Outcome:
    by_role = {
        role: tables.completed(engine) | {"startup_time": job.startup_seconds} for role, engine in job.engines.items()
    }
    engines: Json = {"extra_engine_args": None, "prefill_engine_args": None, "decode_engine_args": None}
    if job.spec.disaggregated:
        engines |= {"prefill_engine_args": by_role[PREFILL], "decode_engine_args": by_role[DECODE]}
        counts = {"num_prefill_workers": job.start[PREFILL], "num_decode_workers": job.start[DECODE]}
    else:
        engines["extra_engine_args"] = by_role[DECODE]
        counts = {"num_workers": job.start[DECODE]}
    tables.keep_loaded(engines)
    with _planner(job, engines) as planner:
        loop = ControlLoop(job, planner)

        def on_telemetry(frame: Json) -> None:
            loop.on_telemetry(frame)
            if frame["sample_ordinal"] % _PROGRESS_FRAMES == 0:
                progress(frame["sampled_at_ms"] / 1000)

        result = run_mocker_trace_replay(
            [job.trace],
            **engines,
            **counts,
            **{f"sla_{name}": limit for name, limit in _limits(job).items()},
            **_router(job, routing),
            trace_block_size=BLOCK,
            capture_planner_details=False,
            capture_per_request=job.list_misses,
            scaling_policy=loop,
            telemetry_callback=on_telemetry,
        )
    summary, limits = result.summary, _limits(job)
    misses: dict[str, list[float]] = {}
    for record in result.per_request if job.list_misses else ():
        if role := culprit(record, **limits):
            misses.setdefault(role, []).append(record["arrival_time_ms"])
    good = summary["goodput_completed_requests" if limits else "completed_requests"]
    outcome = Outcome(
        gpu_hours=summary["gpu_hours"],
        attainment=100 * good / summary["num_requests"],
        requests=summary["num_requests"],
        completed=summary["completed_requests"],
        seconds=summary["duration_ms"] / 1000,
        ttft_p95=(summary.get("p95_ttft_ms") or 0) / 1000,
        ttft_p99=(summary.get("p99_ttft_ms") or 0) / 1000,
        ttft_worst=(summary.get("max_ttft_ms") or 0) / 1000,
        itl_p95=(summary.get("p95_tpot_ms") or 0) / 1000,
        peak={
            role: max([count, *(c.replicas for c in loop.changes if c.role == role)])
            for role, count in job.start.items()
        },
        changes=loop.changes,
        misses=misses,
    )
    if job.plot:
        from tandem.simulate.plot import draw  # slow to import

        draw(job, loop.timeline, outcome)
    return outcome


def main() -> None:
    # Libraries print; the answers keep the real standard output to themselves.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def say(answer: Json) -> None:
        print(json.dumps(answer), file=answers)

    for line in sys.stdin:
        kind, _, body = line.partition(" ")
        try:
            if kind == Question.__name__:
                say(tables.look_up(Question.model_validate_json(body)).model_dump())
            else:
                asked = Replay.model_validate_json(body)
                say(replay(asked.job, asked.routing, lambda second: say({"progress": second})).model_dump())
        except Exception as error:  # the simulator's Rust core raises plain Exception
            say({"error": str(error)})
    os._exit(0)  # A parked replay never returns.
