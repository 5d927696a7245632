"""The fidelity check of one rollout: reads the prompts, measures, and has the result judged."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tandem.api.base import Json
from tandem.api.fidelity import PATH, Fidelity, FidelityStatus
from tandem.api.problems import Problem, Refusal
from tandem.api.revision import Revision
from tandem.controller.cluster import ApiError
from tandem.dataplane import fidelity, prompts
from tandem.dataplane.http import Http
from tandem.dataplane.prompts import Prompt
from tandem.revision.precision import same_weights
from tandem.rollout.fidelity import failed, judge, not_measured, unmeasurable

DEADLINE = 600.0
ReadConfigMap = Callable[[str], Awaitable[Json | None]]
"""By name, in the deployment's namespace."""


@dataclass(frozen=True)
class Side:
    revision: Revision
    router_ip: str | None
    """A router that knows only this revision. None if the revision does not serve."""


async def no_config_map(_: str) -> None:
    """For a prober with no cluster behind it."""


async def read_prompts(read: ReadConfigMap, settings: Fidelity) -> list[Prompt] | None:
    """The user's prompts, if the spec names any. Raises Refusal."""
    ref, field = settings.prompts_config_map_ref, f"{PATH}.promptsConfigMapRef"
    if ref is None:
        return None
    try:
        body = await read(ref.name)
    except ApiError as error:
        if error.status != 403:
            raise
        raise Refusal([Problem(field, f"{error.message}. Let the operator get it")], "ConfigMapNotFound") from None
    if body is None:
        message = f"there is no ConfigMap {ref.name} in this namespace. Create it, with one prompt under each key"
        raise Refusal([Problem(f"{field}.name", message)], "ConfigMapNotFound")
    try:
        if binary := body.get("binaryData"):
            raise ValueError(f"{min(binary)} is not UTF-8 text")
        return prompts.from_config_map(body.get("data") or {})
    except ValueError as error:
        raise Refusal([Problem(field, f"ConfigMap {ref.name}: {error}")]) from None


async def check(http: Http, read: ReadConfigMap, settings: Fidelity, old: Side, new: Side) -> FidelityStatus:
    """Raises only if the API server fails."""
    revisions = (old.revision, new.revision)
    if why := unmeasurable(*revisions):
        return not_measured(settings, *revisions, why)
    if old.router_ip is None or new.router_ip is None:
        return not_measured(settings, *revisions, "it has no replicas that serve")
    targets = (
        fidelity.Target(old.router_ip, old.revision.served_name),
        fidelity.Target(new.router_ip, new.revision.served_name),
    )
    try:
        own = await read_prompts(read, settings)
    except Refusal as refusal:
        return failed(*revisions, str(refusal))
    try:
        async with asyncio.timeout(DEADLINE):
            if not same_weights(*revisions):  # To the same weights, an id means the same token.
                await fidelity.check_tokenizers(http, *targets)
            return judge(settings, *revisions, await fidelity.measure(http, *targets, own))
    except TimeoutError:
        return not_measured(settings, *revisions, f"the requests did not finish within {DEADLINE:g}s")
    except fidelity.Unmeasurable as error:
        return not_measured(settings, *revisions, str(error))
    except fidelity.NewRevisionFails as error:
        return failed(*revisions, str(error))
