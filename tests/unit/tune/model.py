"""A stand-in for the simulator whose best answer is known, so that the search's own logic can be tested."""

from dataclasses import dataclass, field
from math import inf

from tandem.api.spec import Spec
from tandem.simulate import traces
from tandem.simulate.errors import Unsupported
from tandem.simulate.job import Outcome, Timings
from tandem.simulate.setup import Setup
from tandem.sizing import catalog
from tandem.tune import finals, levers, sample, search
from tandem.tune.lab import Lab

MODEL = "Qwen/Qwen3-32B"
POOL = {"parallelism": {"tensor": 2}, "autoscaling": {"maxReplicas": 40}}
SPEC = {
    "model": {"name": MODEL},
    "gpu": {"type": "h200"},
    "slo": {"ttft": "2s", "itl": "40ms"},
    "prefill": POOL,
    "decode": POOL,
}
REQUESTS = [traces.Request(at, 2000, 100, (1, 2)) for at in range(0, 1_200_000, 2000)]
SAMPLE = sample.of_trace(REQUESTS)


@dataclass
class Model:
    """A pool misses 4% with the GPUs that it needs, and a point more for each percent that it lacks."""

    needs: dict = field(default_factory=lambda: {"prefill": 16, "decode": 8, "aggregated": inf})
    gains: dict = field(default_factory=dict)
    """What a lever, or a tensor size, multiplies the need by."""
    whole_needs: float = 1
    worst_wait: object = lambda job: 1
    autoscaled: object = lambda job: (1, 0)
    """The share of the fixed cost, and more percent missed."""
    refuses: object = lambda job: False
    misses_late: bool = False
    """All misses fall on stretches that the search does not see."""
    jobs: list = field(default_factory=list)

    def __call__(self, job):
        self.jobs.append(job)
        if self.refuses(job):
            raise Unsupported("no timings")
        whole = job.trace.endswith("whole.jsonl")
        requests = SAMPLE.whole if whole else SAMPLE.seen
        times = [each.millisecond for each in requests if not (whole and self.misses_late) or SAMPLE.is_unseen(each[0])]
        share, extra = self.autoscaled(job) if job.policy == "tandem" else (1, 0)
        size = {role: pool.bounds[1] for role, pool in job.spec.pools.items()}
        misses, loads = {}, []
        for role, count in size.items():
            load = self._need(job, role) * (self.whole_needs if whole else 1) / (count * job.gpus[role])
            loads.append(min(load, 1e6))
            percent = min(100, max(0, 4 + 100 * (load - 1)) if load > 1 else 2 * load**8) + extra
            wanted = min(len(times), round(len(requests) * percent / 100))
            misses[role] = [times[index * len(times) // wanted] for index in range(wanted)]
        missed = min(len(requests), sum(map(len, misses.values())))
        gpus = sum(job.spec.pools[role].bounds[0] * job.gpus[role] for role in size)
        return Outcome(
            gpu_hours=self._fixed_gpus(job, gpus) * share,
            attainment=100 - 100 * missed / len(requests),
            requests=len(requests),
            completed=len(requests),
            seconds=3600,
            ttft_p95=loads[0],
            ttft_p99=1,
            ttft_worst=self.worst_wait(job),
            itl_p95=loads[-1],
            peak=size,
            changes=[],
            misses=misses,
        )

    def _fixed_gpus(self, job, gpus):
        if job.policy == "static":
            self.last_fixed = gpus
        return self.last_fixed

    def _need(self, job, role):
        spec, reads = job.spec, role == "prefill" or not job.spec.disaggregated
        used = {
            "fp8-kv": spec.kv_cache.dtype,
            "fp8-weights": spec.model.quantization,
            "queue-order": reads and spec.router.queue.order != "Arrival",
            "cache-credit": reads and spec.router.cache_credit,
            "batch-size": spec.pools[role].max_batch_tokens == 2048,
            "offload": reads and spec.kv_cache.offload,
            (role, job.gpus[role]): True,
        }
        need = self.needs[role if spec.disaggregated else "aggregated"]
        for lever in filter(used.get, used):
            need *= self.gains.get(lever, 1)
        return need

    def look_up(self, question):
        timing = question.engine["engine"]["timing_model"]["config"]
        slow = self.gains.get((timing["worker_type"].replace("aggregated", "decode"), timing["tp"]), 1) / timing["tp"]
        return Timings(prompts=[slow] * len(question.prompts), steps={1: 0.01 * slow, 8: 0.02 * slow}, kv_tokens=10**6)


def tuned(folder, model, allowed=levers.LOSSLESS, **changes):
    lab = Lab(SPEC | changes, SAMPLE, Setup(catalog.lookup(MODEL), MODEL, 120), model, folder)
    verdict = finals.judge(lab, search.search(lab, allowed))
    return verdict, verdict.winner and Spec.model_validate(lab.spec_of(verdict.winner.candidate))
