"""Where the search meets the simulator: checks a candidate as the operator would, and replays it once."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from pydantic import ValidationError

from tandem.api.base import Json
from tandem.api.keys import DECODE, PREFILL
from tandem.api.problems import Refusal
from tandem.api.resource import InferenceDeployment, Metadata
from tandem.api.revision import Layout
from tandem.api.site import Site
from tandem.api.spec import Spec
from tandem.manifests import router
from tandem.revision.freeze import Lookups, freeze
from tandem.simulate import engines, traces
from tandem.simulate.errors import Unsupported
from tandem.simulate.job import Job, Outcome, Question, Timings
from tandem.simulate.setup import Setup
from tandem.sizing.trial import Trial
from tandem.tune import screen
from tandem.tune.candidate import Candidate, Result
from tandem.tune.sample import Sample
from tandem.tune.screen import Rating

_FEATURES = ("allToAll", "expertBalancing", "decodeContext")
"""The fields of `parallelism` that are the user's whatever the sizes."""
_OWNER = Metadata(name="tune", namespace="default")


class Simulator(Protocol):
    def __call__(self, job: Job) -> Outcome: ...
    def look_up(self, question: Question) -> Timings: ...


def check(spec: Spec, config: Json | None) -> None:
    """Raises the Refusal that `tandem plan` would."""
    revision = freeze(InferenceDeployment(metadata=_OWNER, spec=spec), Lookups(config=config), Site(), None)
    router.build_deployment(_OWNER, spec, Site(), revision.resolved.router_image, 0)


class Lab:
    def __init__(
        self,
        written: Json,
        sample: Sample,
        setup: Setup,
        simulator: Simulator,
        folder: Path,
        *,
        config: Json | None = None,
        on_result: Callable[[Result], None] = lambda result: None,
    ) -> None:
        """`written` is the user's spec, and `config` the model's config.json if the user gave one."""
        self.written, self.sample, self.setup = written, sample, setup
        self.spec = Spec.model_validate(written)
        self.refusal: Exception | None = None
        """Why the first candidate that could not be replayed could not."""
        self._simulator, self._config, self._on_result = simulator, config, on_result
        self._traces = {False: folder / "seen.jsonl", True: folder / "whole.jsonl"}
        self._results: dict[str, Result | None] = {}
        self._timings: dict[str, Timings | None] = {}
        traces.write(sample.seen, self._traces[False])
        traces.write(sample.whole, self._traces[True])

    @cached_property
    def shape(self) -> screen.Shape:
        return screen.shape_of(self.sample.seen)

    @property
    def peaks(self) -> dict[str, int]:
        """The highest scheduled floor of each pool that has one."""
        scheduled = {role: pool.schedules for role, pool in self.spec.pools.items() if pool.schedules}
        return {role: max(each.min_replicas for each in schedules) for role, schedules in scheduled.items()}

    @property
    def replays(self) -> int:
        return sum(result is not None for result in self._results.values())

    @property
    def nearest(self) -> Result | None:
        """Of the results that do not hold."""
        failed = (result for result in self._results.values() if result and not result.holds)
        return min(failed, key=lambda result: (result.missed, result.outcome.ttft_p95), default=None)

    def spec_of(self, candidate: Candidate) -> Json:
        return candidate.over(self.written, has_experts=bool(self.setup.facts and self.setup.facts.experts))

    def planned(self) -> dict[str, Layout]:
        pools = engines.planned(self.spec, self.setup.facts).pools
        return {role: placement.layout for role, placement in pools.items()}

    def screen(self, candidate: Candidate) -> Result | None:
        """On the traffic that the search sees, whatever the budget. None if it cannot run."""
        return self._replay(candidate, whole=False)

    def confirm(self, candidate: Candidate) -> Result | None:
        """As `tandem simulate` would run it."""
        return self._replay(candidate, whole=True)

    def job(self, candidate: Candidate, *, whole: bool = True) -> Job:
        spec = self._validated(self.spec_of(candidate), budget=whole and candidate.autoscaled is not None)
        check(spec, self._config)
        job = self.setup.job(spec, self._traces[whole], "tandem" if candidate.autoscaled else "static")
        return job.model_copy(update={"list_misses": True})

    def ratings(self, candidate: Candidate, role: str) -> list[Rating]:
        """Every layout that the pool could have under the candidate's settings, best first."""
        written = self.spec_of(candidate)
        for each in candidate.layouts:
            written[each]["parallelism"] = {k: v for k, v in written[each]["parallelism"].items() if k in _FEATURES}
        spec = engines.as_timed(self._validated(written, budget=False))
        pool = Trial(spec, self.setup.facts, None, {}).searches[role]
        assert pool.work
        shape, found = self.shape, []
        for layout in pool.shortlist():
            engine = engines.one(spec, role, pool.hardware.place(layout), pool.work, self.setup.model)
            question = Question(engine=engine, prompts=shape.prompts, context=round(shape.prompt + shape.reply / 2))
            if timings := self._look_up(question):
                reads, writes = role == candidate.reader, role != PREFILL
                found.append(screen.rate(layout, timings, shape, spec.slo, reads=reads, writes=writes))
        return sorted(found, key=lambda rating: (not rating.in_time, rating.gpus))

    def _look_up(self, question: Question) -> Timings | None:
        if (key := question.model_dump_json()) not in self._timings:
            self._timings[key] = None
            with suppress(Unsupported):
                self._timings[key] = self._simulator.look_up(question)
        return self._timings[key]

    def _validated(self, written: Json, *, budget: bool) -> Spec:
        spec = Spec.model_validate(written)
        return spec if budget else spec.model_copy(update={"gpu": spec.gpu.model_copy(update={"budget": None})})

    def _replay(self, candidate: Candidate, *, whole: bool) -> Result | None:
        key = json.dumps([whole, self.spec_of(candidate)], sort_keys=True)
        if key not in self._results:
            self._results[key] = None
            try:
                outcome = self._simulator(self.job(candidate, whole=whole))
            except (ValidationError, Refusal, Unsupported) as refusal:
                self.refusal = self.refusal or refusal
                return None
            requests = self.sample.whole if whole else self.sample.seen
            refused = traces.too_long(requests, self.spec.model.max_context_length)
            unserved = max(0, outcome.requests - outcome.completed - refused)
            result = Result(candidate, outcome, unserved, self._unseen(outcome) if whole else None)
            self._results[key] = result
            self._on_result(result)
        known = self._results[key]
        return known and replace(known, candidate=candidate)

    def _unseen(self, outcome: Outcome) -> float:
        sample = self.sample
        start = sample.whole[0].millisecond  # The simulator counts from the first request.
        missed = sum(sample.is_unseen(start + at) for role in (PREFILL, DECODE) for at in outcome.misses.get(role, ()))
        return 100 - 100 * missed / sum(sample.is_unseen(request.millisecond) for request in sample.whole)
