"""Whether a spec would plan after a change. Every value that a refusal names is tried here first."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import TypeVar

from pydantic import BaseModel

from tandem.api.keys import DECODE
from tandem.api.revision import Layout, Placement
from tandem.api.site import Node
from tandem.api.spec import Spec
from tandem.sizing import hardware, rules, vision, workload
from tandem.sizing.facts import ModelFacts
from tandem.sizing.rules import Fault
from tandem.sizing.search import SIZES, PoolSearch

Sizes = Mapping[str, int]
"""What a pool's `parallelism` says."""
_Part = TypeVar("_Part", bound=BaseModel)


def written_sizes(spec: Spec, role: str) -> dict[str, int]:
    return {size: count for size in SIZES if (count := getattr(spec.pools[role].parallelism, size))}


def gpus_in(layouts: Iterable[Layout]) -> int:
    return sum(layout.gpus for layout in layouts)


def least_budget(spec: Spec, layouts: Iterable[Layout]) -> int:
    """For one replica of each pool. `layouts` are those of the language pools."""
    return gpus_in(layouts) + sum(vision.encoder_gpus(spec).values())


def affordable(spec: Spec, layouts: Iterable[Layout]) -> bool:
    return not spec.gpu.budget or least_budget(spec, layouts) <= spec.gpu.budget


@dataclass(frozen=True)
class Trial:
    spec: Spec
    facts: ModelFacts | None
    nodes: Sequence[Node] | None
    previous: Mapping[str, Placement]
    _found: dict[object, list[Layout]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def searches(self) -> dict[str, PoolSearch]:
        """Prefill first. Raises Refusal if the GPU type cannot be told."""
        return {
            role: PoolSearch(
                self.spec,
                role,
                workload.of(self.spec, self.facts, role) if self.facts else None,
                hardware.resolve(self.spec, role, self.nodes, self.previous.get(role)),
                written_sizes(self.spec, role),
            )
            for role in self.spec.language_pools
        }

    def changed(self, path: str, value: object) -> "Trial":
        """`path` is attribute names, such as `spec.model.max_context_length`."""
        return replace(self, spec=_changed(self.spec, path.split(".")[1:], value))

    def layouts(self, role: str, sizes: Sizes | None = None) -> list[Layout]:
        """What the planner could choose: of each shape that matters to the other pool, the smallest.

        Under suggested `sizes`, only layouts with room to spare count. None stands for the sizes as written.
        """
        key = role, sizes if sizes is None else frozenset(sizes.items())
        if key not in self._found:
            pool = self.searches[role] if sizes is None else replace(self.searches[role], given=sizes)
            shapes: dict[tuple[int, int], Layout] = {}
            for layout in pool.shortlist(wide=True):
                if sizes is None or pool.is_safe(layout):
                    shapes.setdefault((layout.tensor, layout.pipeline), layout)
            self._found[key] = list(shapes.values())
        return self._found[key]

    def between(self, layouts: Sequence[Layout]) -> Fault | None:
        """`layouts` has one for each pool."""
        if not self.spec.disaggregated:
            return None
        prefill, decode = layouts
        return rules.check_pair(self.spec, self.facts, prefill, decode, self.searches[DECODE].hardware.gpu_type)

    def smallest(self, sizes: Mapping[str, Sizes | None]) -> tuple[Layout, ...] | None:
        """The layouts with the fewest GPUs that work together, whatever the budget."""
        choices = product(*(self.layouts(role, sizes.get(role)) for role in self.searches))
        return min((choice for choice in choices if not self.between(choice)), key=gpus_in, default=None)

    def passes(self, sizes: Mapping[str, Sizes | None]) -> bool:
        layouts = self.smallest(sizes)
        return layouts is not None and affordable(self.spec, layouts)


def _changed(part: _Part, names: Sequence[str], value: object) -> _Part:
    name, *rest = names
    return part.model_copy(update={name: _changed(getattr(part, name), rest, value) if rest else value})
