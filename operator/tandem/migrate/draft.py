"""A manifest as a list of settings that remember their origin, so that one which `plan` refuses can be reported."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tandem.api.base import Json
from tandem.api.keys import CONTAINER, DECODE, ENCODE, PREFILL
from tandem.api.problems import Problem
from tandem.migrate import placeholders
from tandem.migrate.credentials import Credentials
from tandem.migrate.ledger import Ledger, Node, Unimportable

Path = tuple[str, ...]
Check = Callable[[Json], list[Problem]]
"""What `tandem plan` refuses in a spec."""
POOLS = (ENCODE, PREFILL, DECODE)
POD: Path = ("podTemplate", "spec")
MAIN: Path = (*POD, "containers", CONTAINER)
NAME: Path = ("model", "name")
SECRET = "it holds a secret, which import never copies; keep that in a Secret, and refer to it"
_ORDER = (
    *("model", "engine", "gpu", "workers", *POOLS, "router", "kvCache", "kvTransfer", "scheduling", "name", "revision"),
    *("servedName", "image", "serviceAccountName", "replicas", "autoscaling", "minReplicas", "parallelism", "tensor"),
    *("pipeline", "data", "expert", "maxBatchTokens", "extraArgs", "podTemplate", "metadata", "spec", "containers"),
)
_FOR_ALL: dict[str, Path] = {"extraArgs": ("engine",), "podTemplate": ("workers",), "gpu": ()}
_MOST_TRIALS = 60
_MOST_SETTINGS = 3000


@dataclass(eq=False)
class Put:
    path: Path
    """From the pool if there is a role, and else from the spec."""
    value: Any
    origins: Sequence[Node] = ()
    role: str = ""
    item: str = ""
    """With a name here, the value is one item of the list at `path`, or for `extraArgs` the words of one flag."""
    agreed_by: str = ""
    """The pool that asks for this field of the spec, which holds only if every pool asks the same."""
    otherwise: Sequence["Put"] = ()
    """The same setting said another way, for when the field cannot be used."""
    needs: Sequence["Put"] = ()
    gone: bool = False

    @property
    def key(self) -> tuple[str, Path, str]:
        return self.role, self.path, self.item

    def report(self, ledger: Ledger, why: str) -> None:
        """One that a default or several parts of the source led to is reported under its own name."""
        written = [each for origin in self.origins for each in origin.written()]
        ledger.drop(why, *(written or [ledger.open(f"the source's {_dotted(_place(self))}", self.value)]))


@dataclass
class Draft:
    ledger: Ledger
    credentials: Credentials
    puts: list[Put] = field(default_factory=list)

    @property
    def live(self) -> list[Put]:
        return [put for put in self.puts if not put.gone]

    @property
    def roles(self) -> list[str]:
        return [role for role in POOLS if any(put.path == (role,) for put in self.live)]

    def settle(self, check: Check) -> tuple[Json, list[Problem]]:
        """The spec, and the problems that no dropping could cure."""
        if len(self.puts) > _MOST_SETTINGS:
            raise Unimportable(f"has more than {_MOST_SETTINGS:,} settings for one deployment, which is the limit")
        self._agree()
        while True:
            self._screen()
            spec, places = self._assemble(self.live)
            problems = check(spec)
            blamed = [(problem, self._named(problem, places)) for problem in problems]
            blamed = [each for each in blamed if each[1]] or [
                (problem, self._tried(problem, places, check)) for problem in problems[:1]
            ]
            if not any(puts for _, puts in blamed):
                break
            for problem, puts in blamed:
                for put in puts:
                    # As a flag, a value that the engine lacks would pass the check and then stop the worker.
                    self._remove(put, f"plan refuses it as {problem}", reword=put.path[0] not in ("model", "kvCache"))
        for place, puts in places:
            self.ledger.carry(place, *(origin for put in puts for origin in put.origins))
        return spec, problems

    def _remove(self, put: Put, why: str, *, reword: bool = False) -> None:
        if put.gone:
            return
        put.gone = True
        if reword and put.otherwise:
            self.puts += put.otherwise
            return
        put.report(self.ledger, why)
        for other in self.puts:
            if put in other.needs or (put.path == (other.role,) and not put.role):
                self._remove(other, why)

    def _agree(self) -> None:
        pools = {role for role in self.roles if role != ENCODE}
        for path in dict.fromkeys(put.path for put in self.puts if put.agreed_by):
            asked = [put for put in self.live if put.path == path and put.agreed_by]
            values = {put.agreed_by: put.value for put in reversed(asked) if put.agreed_by in pools}
            if len(values) == 1 < len(pools) and path[-1] in ("speculative", "offload"):
                self.puts.append(Put((*path, "pool"), next(iter(values)), needs=asked[:1]))
            elif values.keys() != pools or any(value != values[DECODE] for value in values.values()):
                for put in asked:
                    self._remove(put, f"spec.{'.'.join(path)} holds for all pools, and they differ", reword=True)

    def _screen(self) -> None:
        first: dict[tuple[str, Path, str], Put] = {}
        for put in self.puts:  # It grows as settings are reworded.
            if put.gone:
                continue
            # An init container's script has variables of its own.
            scripted = put.path[-1] == "initContainers"
            checked = (
                {key: each for key, each in put.value.items() if key not in ("command", "args")}
                if scripted
                else put.value
            )
            if self.credentials.found_in(put.value) and _optional(put):
                self._remove(put, SECRET)
            elif found := placeholders.find(checked):
                self._remove(put, placeholders.remedy(found))
            elif first.setdefault(put.key, put).value != put.value:
                self._remove(put, f"{_dotted(_place(put))} already has another value, from another worker or setting")

    def _assemble(self, puts: Sequence[Put]) -> tuple[Json, list[tuple[str, list[Put]]]]:
        """The spec, and where in it each setting is. What all pools have is written once."""
        roles = self.roles
        holders: dict[tuple[Path, str, str], set[str]] = {}
        for put in puts:
            holders.setdefault((put.path, put.item, json.dumps(put.value)), set()).add(put.role)
        merged: dict[tuple[Path, str], list[Put]] = {}
        for put in puts:
            text, path = json.dumps(put.value), _place(put)
            # A variable that refers to another must stay behind it.
            common = holders[put.path, put.item, text] >= set(roles) and ("$(" not in text or len(roles) == 1)
            if put.role in roles and put.path[0] in _FOR_ALL and common:
                path = (*_FOR_ALL[put.path[0]], *put.path)
            merged.setdefault((path, put.item), []).append(put)
        spec: Json = {}
        places = []
        for (path, item), same in merged.items():
            parent, value, place = _reach(spec, path[:-1]), json.loads(json.dumps(same[0].value)), _dotted(path)
            if not item:
                parent.setdefault(path[-1], value)
            elif path[-1] == "extraArgs":
                place += f"[{len(parent.setdefault('extraArgs', []))}]"
                parent["extraArgs"] += value
            else:
                place += f"[{item}]"
                parent.setdefault(path[-1], []).append(value)
            places.append((place, same))
        return _ordered(spec), places

    def _named(self, problem: Problem, places: list[tuple[str, list[Put]]]) -> list[Put]:
        """The setting at the very path of the problem."""
        around = [(place, puts) for place, puts in places if _within(problem.path, place) and _optional(puts[0])]
        return max(around, key=lambda each: len(each[0]))[1] if around else []

    def _tried(self, problem: Problem, places: list[tuple[str, list[Put]]], check: Check) -> list[Put]:
        """The setting without which the problem goes away. Those that its message or path points to are tried first."""

        def distance(each: tuple[str, list[Put]]) -> tuple[bool, bool]:
            put = each[1][0]
            name = put.item.rpartition(".")[2] or put.path[-1]
            return name not in problem.message, not _within(each[0], problem.path)

        optional = [each for each in places if _optional(each[1][0])]
        before = {problem, *check(self._assemble(self.live)[0])}
        suspects = []
        for each in sorted(optional, key=distance)[:_MOST_TRIALS]:
            rest = [put for put in self.live if put not in each[1] and not any(one in each[1] for one in put.needs)]
            remaining = set(check(self._assemble(rest)[0]))
            if problem not in remaining and remaining <= before:
                return each[1]
            # A new problem may have come to light, or may only hide this one.
            suspects += [each[1]] * (problem not in remaining and not all(distance(each)))
        if suspects:
            return suspects[0]
        inside = [put for place, puts in optional if _within(place, problem.path) for put in puts]
        return inside or [put for put in self.live if put.path == (ENCODE,) and _within(problem.path, f"spec.{ENCODE}")]


def _optional(put: Put) -> bool:
    return put.path not in (NAME, ("engine", "name"), *((role,) for role in POOLS))


def _within(path: str, outer: str) -> bool:
    return re.match(rf"{re.escape(outer)}($|[.\[])", path) is not None


def _place(put: Put) -> Path:
    return (put.role, *put.path) if put.role else put.path


def _dotted(path: Path) -> str:
    return ".".join(("spec", *path)).replace(f".containers.{CONTAINER}", f".containers[{CONTAINER}]")


def _reach(spec: Json, path: Path) -> Json:
    parent: Any = spec
    for key in path:
        if isinstance(parent, list):
            parent = parent[0]
        else:
            parent = parent.setdefault(key, [{"name": CONTAINER}] if key == "containers" else {})
    found: Json = parent
    return found


def _ordered(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    keys = sorted(value, key=lambda key: _ORDER.index(key) if key in _ORDER else len(_ORDER))
    return {key: _ordered(value[key]) for key in keys}
