"""What an engine is told about a pool, and what it answers."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from tandem.api.keys import DECODE, PREFILL
from tandem.api.model import Speculative
from tandem.api.pool import AllToAll, Parallelism
from tandem.api.problems import Problem, Refusal
from tandem.api.revision import Fabric, Placement
from tandem.api.roles import ROLES
from tandem.api.site import DYNAMO_VERSION
from tandem.api.spec import Spec
from tandem.sizing import precision
from tandem.sizing.facts import ModelFacts
from tandem.sizing.layout_warnings import OWN_IMAGE


class Reference(str):
    """Text that the kubelet is meant to expand. A user's equal text is not."""


POD_IP = Reference("$(DYN_SYSTEM_HOST)")
"""As the value of a flag or a variable: the pod's own address."""
LEADER = "{leader}"
"""In a rank's own arguments: the address of rank 0, which the launcher fills in."""
RENDEZVOUS_PORT = 29500
# Each data rank adds its number to this port, so it keeps far from NIXL's side channel at 5600, which does the same.
KV_EVENTS = {"publisher": "zmq", "topic": "kv-events", "endpoint": "tcp://*:20080"}


@dataclass(frozen=True)
class Worker:
    """One pool, with everything resolved."""

    spec: Spec
    role: str
    placement: Placement
    fabric: Fabric | None
    facts: ModelFacts | None
    model_path: str
    draft_path: str | None = None
    all_to_all: AllToAll | None = None

    @property
    def parallelism(self) -> Parallelism:
        return self.spec.pools[self.role].parallelism

    @property
    def speculative(self) -> Speculative | None:
        return self.spec.speculation_of(self.role)

    @property
    def in_rack(self) -> bool:
        return self.fabric is not None and self.fabric.transport == "NVLink"

    @property
    def reads_prompts(self) -> bool:
        return ROLES[self.role].reads_prompts or not self.spec.disaggregated

    @property
    def batch_tokens(self) -> int | None:
        return self.spec.pools[self.role].max_batch_tokens

    @property
    def efa(self) -> bool:
        return self.fabric is not None and self.fabric.transport == "EFA"

    @property
    def grammar(self) -> str | None:
        outputs = self.spec.model.structured_outputs
        return outputs.backend if outputs else None

    @property
    def loop_limit(self) -> int | None:
        """The most repeated tokens, if this pool's engine runs under the loop guard."""
        guard = self.spec.model.loop_guard
        guarded = self.spec.engine.name == "vllm" and ROLES[self.role].generates
        return guard.max_repeated_tokens if guard and guarded else None

    @property
    def has_adapters(self) -> bool:
        return self.spec.model.adapters is not None and self.role in (PREFILL, DECODE)

    @property
    def offload(self) -> int:
        """Bytes of host memory that the spec gives each pod for KV blocks."""
        return self.spec.offload_of(self.role)

    @property
    def requantization(self) -> str | None:
        """`model.quantization`, unless the checkpoint is in that format: an engine has several names for each."""
        wanted = self.spec.model.quantization
        return None if wanted in self.stored_formats else wanted

    @property
    def stored_formats(self) -> set[str]:
        """What the checkpoint's config.json declares or, failing that, its name. Empty if the config is unknown."""
        if not self.facts:
            return set()
        formats = self.facts.precision
        hint = None if formats.quantized else precision.hinted(self.spec.model.name)
        return {hint} if hint else {formats.dense, formats.routed}


@dataclass(frozen=True)
class Setting:
    """A flag that Tandem passes. A dotted name is a key inside a JSON flag."""

    flag: str
    value: object
    """True stands for a flag without a value. With None or False, the flag is left out."""
    source: str = ""
    """The field behind it. Without one it is only a default, which `extraArgs` may override."""

    @property
    def passed(self) -> bool:
        return self.value is not None and self.value is not False


@dataclass(frozen=True)
class Ranks:
    """How the pods of a multi-node replica differ."""

    arguments: Sequence[Sequence[str] | None]
    """For each rank, what it adds to the command line. None: it runs no engine."""
    serving: int = 1
    """How many ranks, from 0, take requests."""
    mpi_program: str = ""
    """In place of `arguments`: what mpirun runs for each GPU. The first of them starts the command line."""


@dataclass
class Report:
    """Collects every problem, so that one edit can fix them all."""

    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def refuse(self, path: str, message: str) -> None:
        self.problems.append(Problem(path, message))

    def warn(self, path: str, message: str) -> None:
        self.warnings.append(str(Problem(path, message)))

    def unsupported(self, spec: Spec, path: str, cause: str, remedy: str) -> None:
        """What only the pinned version of the engine is known to lack."""
        if spec.engine.image:
            self.warn(path, cause + OWN_IMAGE)
        else:
            self.refuse(path, f"{cause}; {remedy}")

    def one_of(self, spec: Spec, path: str, value: str | None, known: Collection[str]) -> None:
        if value is None or value in known:
            return
        hint = "".join(f" (did you mean {name}?)" for name in get_close_matches(value.lower(), known, 1))
        message = f"{spec.engine.name} in Dynamo {DYNAMO_VERSION} has no {value!r}{hint}; use one of "
        # Another image may know more names.
        (self.warn if spec.engine.image else self.refuse)(path, message + ", ".join(sorted(known)))

    def settle(self) -> None:
        if self.problems:
            raise Refusal(dict.fromkeys(self.problems))


@dataclass(frozen=True)
class Engine:
    module: str
    settings: Callable[[Worker], list[Setting]]
    fixed: Mapping[str, str]
    """Flags that `extraArgs` may never hold, each with the field to use; `{role}` stands for the pool."""
    shared: Collection[str]
    """Flags on which prefill and decode must agree."""
    ranks: Callable[[Worker], Ranks] | None = None
    """None if a replica cannot span nodes."""
    check: Callable[[Worker, Mapping[str, object], Report], None] = lambda *_: None
    """Refuses what the engine cannot do. It is also given the user's flags, by their full names."""
    env: Callable[[Worker], Mapping[str, str]] = lambda _: {}
    offload: Callable[[Worker], int] = lambda worker: worker.offload
    """The host memory that a pod of this pool really spends on KV blocks."""
    host_memory: Callable[[Worker], int] = lambda _: 0
    """What it needs for other things, beyond the usual."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names of flags. One that names itself is a flag that only `check` looks for."""
    json_flags: Mapping[str, str] = field(default_factory=dict)
    """For the root of dotted names, the flag that takes them all as one JSON object."""


PARALLELISM = "spec.{role}.parallelism"
MODE = "spec.prefill"
BATCH_TOKENS = "spec.{role}.maxBatchTokens"
YARN = "spec.model.yarn"
BLIND = "there are no KV events, so KV routing is blind"
NO_FILES = "extraArgs, which Tandem can check against the spec"
# An empty remedy: no field changes this.
DYNAMO_FIXED = {
    **dict.fromkeys(("--namespace", "--endpoint", "--discovery-backend", "--request-plane", "--event-plane"), ""),
    "--disaggregation-mode": MODE,
    "--router-mode": "spec.router.mode",
}


def mode(worker: Worker) -> Setting:
    return Setting("--disaggregation-mode", worker.spec.disaggregated and worker.role, MODE)


def parser_settings(spec: Spec) -> list[Setting]:
    return [
        Setting("--dyn-tool-call-parser", spec.model.tool_call_parser, "spec.model.toolCallParser"),
        Setting("--dyn-reasoning-parser", spec.model.reasoning_parser, "spec.model.reasoningParser"),
    ]


def check_stored(worker: Worker, wanted: str | None, read_only: str, report: Report) -> None:
    """`read_only` matches the formats that the engine can read from a checkpoint, but cannot make while it loads."""
    stored = worker.stored_formats
    if not (wanted and stored and re.search(read_only, wanted)):
        return
    message = f"{worker.spec.engine.name} cannot convert weights to {worker.spec.model.quantization} while it loads"
    remedy = "name a checkpoint that is in that format already, or remove this field"
    if stored == {"bf16"}:  # Older checkpoints declare their format in a second file.
        report.warn("spec.model.quantization", f"{message}, and this checkpoint declares no quantization; {remedy}")
    elif precision.named(wanted) not in stored:
        held = " and ".join(sorted(stored - {"bf16"}))
        report.unsupported(
            worker.spec, "spec.model.quantization", f"{message}, and this checkpoint is in {held}", remedy
        )


def refuse_loop_guard(worker: Worker, report: Report) -> None:
    if worker.spec.model.loop_guard:
        message = f"{worker.spec.engine.name} cannot end a looping reply; remove this field, or use the engine vllm"
        report.refuse("spec.model.loopGuard", message)


def check_method(worker: Worker, methods: Collection[str], report: Report) -> None:
    if worker.speculative and (method := worker.speculative.method) not in methods:
        message = f"{worker.spec.engine.name} has no {method} speculation; use one of {', '.join(sorted(methods))}"
        report.refuse("spec.model.speculative.method", message)


def check_mtp(worker: Worker, report: Report) -> None:
    """MiniMax M2's config.json declares MTP layers, but vLLM and SGLang have no class for them."""
    spec, speculative = worker.spec, worker.speculative
    own_layers = speculative and speculative.method == "mtp" and not speculative.draft_model
    if own_layers and worker.facts and worker.facts.family == "minimax_m2":
        message = f"{spec.engine.name} cannot run this model's multi-token prediction layers; use ngram or eagle3"
        # Only vLLM is known to stop, and another image may have the class.
        certain = spec.engine.name == "vllm" and not spec.engine.image
        (report.refuse if certain else report.warn)("spec.model.speculative.method", message)


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
