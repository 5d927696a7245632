"""What a schedule gains on a step at a known time, in Dynamo's simulator: `python -m benchmarks.schedules`."""

from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from tandem.api.base import Json
from tandem.api.spec import Spec
from tandem.cli.simulation import environment
from tandem.simulate import process, traces, traffic
from tandem.simulate.setup import Setup
from tandem.sizing import catalog

MODEL = "Qwen/Qwen3-32B"
STARTUP = 600
BEGINS = datetime(2026, 1, 5, 7, 20)
WINDOW = {"start": "0 8 * * 1-5", "end": "40 8 * * 1-5", "timeZone": "Europe/Paris"}
QUIET, PEAK = 2, 8
PROMPT, REPLY = 4000, 300


def rate(second: float) -> float:
    return PEAK if 2400 <= second < 4800 else QUIET


def spec(scaling: dict[str, Json], **more: Json) -> Spec:
    pools = {
        role: {"parallelism": {"tensor": 1}, "autoscaling": {"maxReplicas": 16, **scaling.get(role, {})}}
        for role in ("prefill", "decode")
    }
    base = {"model": {"name": MODEL}, "gpu": {"type": "h200"}, "slo": {"ttft": "2s", "itl": "40ms"}}
    return Spec.model_validate(base | pools | more)


def main() -> None:
    setup = Setup(catalog.lookup(MODEL), MODEL, STARTUP, BEGINS)
    with TemporaryDirectory() as folder, process.simulator(environment()) as simulate:
        trace = Path(folder, "trace.jsonl")
        traces.write(traffic.generate(traffic.Mix(PROMPT, REPLY), rate, 7200, 1), trace)

        def planned(requests: float) -> dict[str, int]:
            workload = {"inputTokens": PROMPT, "outputTokens": REPLY, "requestsPerSecond": requests}
            return setup.job(spec({}, workload=workload), trace).start

        quiet, peak = planned(QUIET), planned(PEAK)
        print(f"tandem plan gives {quiet} for the quiet time and {peak} for the peak")
        cases = {
            "no schedule": {role: {"minReplicas": quiet[role]} for role in peak},
            "schedule": {
                role: {"minReplicas": quiet[role], "schedules": [WINDOW | {"minReplicas": peak[role]}]} for role in peak
            },
            "the peak's floor all day": {role: {"minReplicas": peak[role]} for role in peak},
        }
        for name, scaling in cases.items():
            seen = simulate(setup.job(spec(scaling), trace))
            print(
                f"{name:25} {seen.gpu_hours:6.2f} GPU-hours, {seen.attainment:5.1f}% of {seen.requests:,} within SLO, "
                f"worst TTFT {seen.ttft_worst:.1f} s, peak {seen.peak}"
            )


if __name__ == "__main__":
    main()
