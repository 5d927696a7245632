"""The deployments, their traffic, and the edits that are rolled out on them."""

from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.gates.load import Shape
from tandem.api.base import Json

_INSTALL = """import pathlib, sys
pathlib.Path("/stub/dynamo").mkdir(exist_ok=True)
pathlib.Path("/stub/dynamo/mocker.py").write_text(sys.argv[1])"""
_MOUNTS = [{"name": "stub", "mountPath": "/stub"}]
_STUB_POD = {
    "volumes": [{"name": "stub", "emptyDir": {}}],
    "initContainers": [
        {
            "name": "stub",
            "image": "python",
            "command": ["python3", "-c", _INSTALL, Path(__file__).with_name("stub.py").read_text()],
            "volumeMounts": _MOUNTS,
        }
    ],
    "containers": [{"name": "main", "env": [{"name": "PYTHONPATH", "value": "/stub"}], "volumeMounts": _MOUNTS}],
}
STUBS = {"workers": {"podTemplate": {"spec": _STUB_POD}}, "decode": {"replicas": 2}}
PAIRED = {"prefill": {"replicas": 1}, "decode": {"replicas": 2}}
SLO = {"slo": {"ttft": "2s", "itl": "40ms"}}
LONG = (1500,)


def flags(role: str, *words: object, **pool: object) -> Json:
    return {role: {"extraArgs": [str(word) for word in words], **pool}}


def context(tokens: int) -> Json:
    return {"model": {"maxContextLength": tokens}}


@dataclass(frozen=True)
class Scene:
    title: str
    spec: Json
    shape: Shape
    bad: dict[str, Json] = field(default_factory=dict)
    """Edits that must be rolled back, by title. A scene without any gets harmless ones."""


BAD = {
    "errors": Scene(
        "Mocker, 1 prefill and 2 decode",
        PAIRED | SLO,
        Shape(words=LONG),
        {
            "Context shorter than every live prompt (500)": context(1024),
            "Context too short for the probe": context(16),
            "A flag that crashes the engine at start": flags("decode", "--no-such-flag"),
            "Decode 30 times slower, with `slo`": flags("decode", "--speedup-ratio", 0.033),
        },
    ),
    "latency": Scene(
        "Mocker, 1 prefill and 2 decode, no `slo`",
        PAIRED,
        Shape(words=LONG, tokens=48, rate=6),
        {
            "Decode 5 times slower": flags("decode", "--speedup-ratio", 0.2),
            "Prefill 20 times slower": flags("prefill", "--speedup-ratio", 0.05),
        },
    ),
    "batch": Scene(
        "Mocker, 2 aggregated",
        flags("decode", "--speedup-ratio", 0.1, replicas=2),
        Shape(tokens=64),
        {"A batch limit of 1": flags("decode", "--speedup-ratio", 0.1, "--max-num-seqs", 1)},
    ),
    "refusals": Scene(
        "Stubs, 2 aggregated",
        STUBS,
        Shape(rate=6, words=(1100, 1100, 1100, 1500), patience=5),
        {
            "Context shorter than every live prompt (400 from the router)": context(1024),
            "Context shorter than a quarter of live prompts (400)": context(1300),
            "A third of replies end in a loop": flags("decode", "--fault", "loop", "--share", 0.33),
            "Half of replies stall until the client leaves": flags("decode", "--fault", "stall", "--share", 0.5),
        },
    ),
    "breaks": Scene(
        "Stubs, 2 aggregated",
        STUBS,
        Shape(rate=6, words=(1100,)),
        {
            "A fifth of streams break in mid-reply": flags("decode", "--fault", "break", "--share", 0.2),
            "Live prompts crash the worker": flags("decode", "--fault", "crash"),
        },
    ),
    "late": Scene(
        "Stubs, 4 aggregated",
        STUBS | {"decode": {"replicas": 4}},
        Shape(rate=8, words=(1100,)),
        {"Streams begin to break after the hold": flags("decode", "--fault", "break", "--after", 45)},
    ),
}

HEALTHY = {
    "bursts": Scene(
        "1 prefill, 2 decode, 2 routers, `slo`; prompts of 50 to 3,000 words",
        PAIRED | SLO | {"router": {"replicas": 2}},
        Shape(rate=3, burst=5, words=(50, 100, 300, 3000)),
    ),
    "overload": Scene(
        "2 aggregated; bursts of 3 times their capacity, which miss `slo`",
        flags("decode", "--speedup-ratio", 0.1, "--max-num-seqs", 3, replicas=2) | {"slo": {"ttft": "500ms"}},
        Shape(rate=2, burst=8),
    ),
    "cold": Scene(
        "1 slow prefill, 1 decode; 20 shared documents, so each new revision starts cold",
        flags("prefill", "--speedup-ratio", 0.1) | {"decode": {}},
        Shape(rate=2, burst=3, words=(3000,), documents=20),
    ),
    "skewed": Scene(
        "3 slow prefill, 1 decode: the first pair gets 3 times the prompts for each worker",
        flags("prefill", "--speedup-ratio", 0.1, replicas=3) | {"decode": {}},
        Shape(rate=3, burst=3, words=(600,)),
    ),
    "noisy": Scene(
        "2 stubs that always break 3% of streams; half of each burst is invalid requests",
        STUBS | flags("decode", "--fault", "break", "--share", 0.03, replicas=2),
        Shape(rate=4, burst=4, words=(1100,), junk=0.5),
    ),
}
