"""Merges seeded random templates, many of them huge, under a cap on memory and CPU time. Prints how each ended."""

import json
import random
import resource
import sys
from collections import Counter

from tandem.api import limits
from tandem.api.problems import Refusal
from tandem.manifests.merge import merge_pod
from tests.unit.workers.building import frozen

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
KEYS = [
    *("metadata", "spec", "labels", "containers", "initContainers", "name", "image", "env", "value", "resources"),
    *("limits", "volumes", "volumeMounts", "mountPath", "ports", "containerPort", "securityContext", "capabilities"),
    *("add", "privileged", "exec", "httpGet", "affinity", "nodeAffinity", "nodeSelectorTerms", "matchExpressions"),
    *("tolerations", "hostAliases", "ip", "$patch", REQUIRED),
]
SCALARS = [None, 0, 2**70, 0.5, True, "", "main", "delete", "replace", "/dev/shm/"]


def junk(rng, depth=3):
    kind = rng.randrange(3) if depth else 0
    if kind == 0:
        return rng.choice(SCALARS)
    inner = [junk(rng, depth - 1) for _ in range(rng.randrange(3))]
    return inner if kind == 1 else {rng.choice(KEYS): value for value in inner}


def nested(depth, key):
    value = {}
    for _ in range(depth):
        value = {key: value}
    return value


def shapes(rng, count, word):
    """Pod specs that grow with `count`. `word` differs between templates, so that their items do."""

    def terms(number):
        return [{"matchExpressions": [{"key": f"{word}{i}", "operator": "Exists"}]} for i in range(number)]

    def main(**fields):
        return {"name": "main", **fields}

    names = [f"{word}{i}" for i in range(count)]
    return [
        lambda: {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms(count)}}}},
        lambda: {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}] * count}}}},
        lambda: {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [junk(rng, 2)]}}}},
        lambda: {"affinity": {f"x{i}": {"nodeSelectorTerms": terms(100)} for i in range(count // 100)}},
        lambda: {"tolerations": [{"key": name} for name in names]},
        lambda: {"containers": [main(env=[{"name": name} for name in names])]},
        lambda: {"containers": [main(env=[{"name": name}]) for name in names]},
        lambda: {"containers": [main(securityContext={"capabilities": {"add": [name]}}) for name in names]},
        lambda: {"containers": [main(livenessProbe={"exec": {}, name: 1}) for name in names]},
        lambda: dict.fromkeys((f"tolerating{name}" for name in names), 1),
        lambda: {"x" * 30 * count: dict.fromkeys(names, 1)},
        lambda: nested(count, rng.choice(KEYS)),
    ]


def small(rng):
    key, value = rng.choice(KEYS), junk(rng)
    places = [{key: value}, {"metadata": {key: value}}, {"spec": {key: value}}]
    for fields in ({key: value}, {"securityContext": {key: value}}):
        places.append({"spec": {"containers": [{"name": "main", **fields}]}})
    return rng.choice(places)


def cases(rng):
    """Pairs of templates, as for `workers` and then a pool."""
    for shape in range(len(shapes(rng, 0, ""))):
        for count in (rng.randrange(1, 30), rng.randrange(100, 1000), rng.randrange(15_000, 20_000)):
            yield [{"spec": shapes(rng, count, word)[shape]()} for word in "ab"]
    for _ in range(3000):
        yield [small(rng), small(rng)]


def run(seed, megabytes, seconds):
    generated, outcomes = frozen(engine={"name": "mocker"}, gpu=None).templates["decode"], Counter()
    resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)
    for layers in cases(random.Random(seed)):
        pod = generated
        try:
            for layer in layers:
                pod = merge_pod(pod, layer, "template")
        except Refusal as refusal:
            assert str(refusal).startswith("template")
            outcomes["limit" if "the limit" in str(refusal) else "malformed"] += 1
        else:
            assert limits.size(pod) <= limits.OBJECT_BYTES
            outcomes["merged"] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
