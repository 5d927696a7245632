"""Runs in the simulator's environment: reads one Job a line, and answers each with a line."""

import json
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from dynamo._core import run_mocker_trace_replay
from dynamo.mocker.config import normalize_mocker_config

from tandem.api.base import Json
from tandem.api.keys import DECODE, PREFILL
from tandem.api.units import seconds
from tandem.simulate.control_loop import ControlLoop
from tandem.simulate.job import Job, Outcome
from tandem.simulate.traces import BLOCK


@cache
def _engine(settings: str) -> Json:
    """Takes seconds: it works out the KV capacity from the timing tables."""
    return dict(normalize_mocker_config(settings))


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


def replay(job: Job) -> Outcome:
    by_role = {
        role: _engine(json.dumps(engine)) | {"startup_time": job.startup_seconds}
        for role, engine in job.engines.items()
    }
    engines: Json = {"extra_engine_args": None, "prefill_engine_args": None, "decode_engine_args": None}
    if job.spec.disaggregated:
        engines |= {"prefill_engine_args": by_role[PREFILL], "decode_engine_args": by_role[DECODE]}
        counts = {"num_prefill_workers": job.start[PREFILL], "num_decode_workers": job.start[DECODE]}
    else:
        engines["extra_engine_args"] = by_role[DECODE]
        counts = {"num_workers": job.start[DECODE]}
    with _planner(job, engines) as planner:
        loop = ControlLoop(job, planner)
        summary = run_mocker_trace_replay(
            [job.trace],
            **engines,
            **counts,
            **{f"sla_{name}": limit for name, limit in _limits(job).items()},
            router_mode="kv_router" if job.spec.router.mode == "KV" else "round_robin",
            trace_block_size=BLOCK,
            capture_planner_details=False,
            scaling_policy=loop,
            telemetry_callback=loop.on_telemetry,
        ).summary
    good = summary["goodput_completed_requests" if _limits(job) else "completed_requests"]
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
    )
    if job.plot:
        from tandem.simulate.plot import draw  # slow to import

        draw(job, loop.timeline, outcome)
    return outcome


def main() -> None:
    # Libraries print; the answers keep the real standard output to themselves.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            answer = replay(Job.model_validate_json(line)).model_dump()
        except Exception as error:  # the simulator's Rust core raises plain Exception
            answer = {"error": str(error)}
        print(json.dumps(answer), file=answers)
