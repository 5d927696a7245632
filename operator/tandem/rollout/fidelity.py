"""Judges how far a new revision's answers are from the old one's."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from tandem.api.fidelity import PATH, Fidelity, FidelityStatus
from tandem.api.revision import Revision
from tandem.revision.precision import same_precision, same_weights

ROUNDING = 0.01
"""Nats allowed for what another kernel, layout or batch does to rounding, which old against old may not show."""
NOISE_FLOORS = 3
_LIMIT = f"{PATH}.maxDivergence"


@dataclass(frozen=True)
class Position:
    """One next token, after a prefix that was the same for both."""

    prompt: str
    divergence: float
    agrees: bool


@dataclass(frozen=True)
class Measurement:
    change: Sequence[Position]
    noise: Sequence[Position]
    """The old revision against itself."""
    longest_prompt: int
    skipped: Sequence[str] = ()
    """The prompts that a revision refused, or gave no logprobs for."""
    empty: Sequence[str] = ()
    """Those to which only the new revision's reply was empty."""


def unmeasurable(old: Revision, new: Revision) -> str | None:
    """Why there is no point in asking."""
    return "the mocker's tokens are random" if "mocker" in (old.engine, new.engine) else None


def _gated(settings: Fidelity, old: Revision, new: Revision) -> bool:
    return settings.max_divergence is not None or (same_weights(old, new) and same_precision(old, new))


def not_measured(settings: Fidelity, old: Revision, new: Revision, why: str) -> FidelityStatus:
    """What the user asked for is never waived."""
    message = f"Fidelity to revision {old.name} cannot be measured: {why.rstrip('.')}."
    if settings.max_divergence is not None:
        return failed(old, new, f"{message} To roll out unmeasured, remove {_LIMIT}.")
    return FidelityStatus(revision=new.name, compared_with=old.name, result="NotMeasured", message=message)


def failed(old: Revision, new: Revision, message: str) -> FidelityStatus:
    return FidelityStatus(revision=new.name, compared_with=old.name, result="Failed", message=message)


def judge(settings: Fidelity, old: Revision, new: Revision, found: Measurement) -> FidelityStatus:
    divergence, noise = _mean(found.change), _mean(found.noise)
    agreement = round(fmean(position.agrees for position in found.change), 3)
    by_prompt = {name: _mean([p for p in found.change if p.prompt == name]) for name in _prompts(found.change)}
    limit = settings.max_divergence
    if limit is None and _gated(settings, old, new):
        limit = round(ROUNDING + NOISE_FLOORS * noise, 5)
    over = limit is not None and divergence > limit

    held = "no limit" if limit is None else f"{'over' if over else 'within'} the limit of {limit:g}"
    message = (
        f"KL divergence from revision {old.name} is {divergence:g} nats, {held}; old against old gives {noise:g}. "
        f"The top token agrees on {agreement:.1%} of {len(found.change)} tokens, "
        f"from {len(by_prompt)} prompts of up to {found.longest_prompt:,} tokens."
    )
    if found.skipped:
        more = f" and {len(found.skipped) - 3} more" if len(found.skipped) > 3 else ""
        message += f" Refused or without logprobs, and so left out: {', '.join(found.skipped[:3])}{more}."
    if found.empty:
        message += f" Its reply to {', '.join(found.empty[:3])} is empty, and the old revision's is not."
    if over:
        worst = max(by_prompt, key=by_prompt.__getitem__)
        message += f" The worst prompt is {worst}, at {by_prompt[worst]:g}."
        message += f" If this change is meant to change answers, set {_LIMIT} above {divergence:g}."
    elif limit is None:
        message += f" The weights or their quantization changed, so this gates only with {_LIMIT}."
    return FidelityStatus(
        revision=new.name,
        compared_with=old.name,
        result="NotGated" if limit is None else "Failed" if over or found.empty else "Passed",
        message=message,
        divergence=divergence,
        noise_floor=noise,
        limit=limit,
        top_token_agreement=agreement,
        tokens=len(found.change),
    )


def _prompts(positions: Sequence[Position]) -> list[str]:
    return list(dict.fromkeys(position.prompt for position in positions))


def _mean(positions: Sequence[Position]) -> float:
    return round(fmean(position.divergence for position in positions), 5)
