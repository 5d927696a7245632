"""From pods' times to the start-up table of `tandem status`."""

from pathlib import Path

import pytest

from tandem.api import keys
from tandem.api.startup import Startup
from tandem.api.status import PoolStatus
from tandem.api.units import timestamp
from tandem.cli import startup_view
from tandem.plan import startup
from tandem.plan.observed import Workload, summarise
from tandem.plan.replicas import pool_replicas


def pod(name, created, scheduled, download, started, ready, restarts=0, **labels):
    def at(seconds):
        return timestamp(1_000_000 + seconds)

    conditions = [("PodScheduled", scheduled), ("Ready", ready)]
    fetched = {"terminated": {"startedAt": at(download[0]), "finishedAt": at(download[1])}}
    status = {
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": at(time)} for kind, time in conditions],
        "initContainerStatuses": [{"name": "download", "state": fetched}],
        "containerStatuses": [
            {"name": "main", "restartCount": restarts, "state": {"running": {"startedAt": at(started)}}}
        ],
    }
    metadata = {"name": name, "creationTimestamp": at(created), "labels": {keys.ROLE_LABEL: "decode", **labels}}
    return summarise({"kind": "Pod", "metadata": metadata, "status": status})


def phases(found):
    return found.pod, found.scheduling_seconds, found.image_seconds, found.weights_seconds, found.engine_seconds


def test_the_newest_replica_is_measured_once_and_remembered():
    old, new = pod("a", 0, 1, (2, 3), 4, 5), pod("b", 100, 110, (130, 160), 161, 201)
    crashed = pod("c", 300, 301, (302, 303), 900, 901, restarts=1)
    found = startup.measure(pool_replicas([old, new, crashed], 1), None)
    assert phases(found) == ("b", 10, 21, 30, 40)
    flapped = pod("b", 100, 110, (130, 160), 161, 999)
    for pods in ([old, flapped], [old], []):
        assert startup.measure(pool_replicas(pods, 1), found) == found


def test_a_replica_of_several_pods_is_as_slow_as_its_last():
    group = {keys.REPLICA_LABEL: "g"}
    pods = [pod("g-0", 0, 1, (2, 5), 6, 150, **group), pod("g-1", 0, 20, (80, 90), 90, 140, **group)]
    members = pool_replicas([Workload(kind="StatefulSet", name="g", replicas=2), *pods], 2)
    assert phases(startup.measure(members, None)) == ("g-1", 20, 60, 10, 60)


@pytest.mark.parametrize(
    ("times", "read", "spec", "shown"),
    [
        ((90, 1, 1, 9), 2, {}, "90s 1s 3s 7s scheduling: spec.scheduling.priorityClassName"),
        ((1, 90, 1, 9), 2, {}, "1s 90s 3s 7s image: spec.engine.image"),
        ((1, 1, 90, 9), 2, {}, "1s 1s 92s 7s weights: spec.model.cache, to"),
        ((1, 1, 0, 90), 80, {"model": {"cache": {"claimName": "w"}}}, "1s 1s 80s 10s weights: spec.model.cache.claim"),
        ((1, 1, 0, 90), 80, {"model": {"name": "/w"}}, "1s 1s 80s 10s weights: spec.model.source"),
        ((1, 1, 0, 90), None, {}, "1s 1s 0s 90s, with reading weights engine: spec.engine.compileCache"),
        ((1, 1, 0, 90), 2, {"engine": {"compileCache": {"claimName": "k"}}}, "1s 1s 2s 88s engine: spec.decode.extra"),
    ],
)
def test_the_field_that_would_shorten_the_longest_phase_is_named(times, read, spec, shown):
    names = (f"{phase}_seconds" for phase in ("scheduling", "image", "weights", "engine"))
    pool = PoolStatus(startup=Startup(pod="p", creation_time="", **dict(zip(names, times, strict=True))))
    (row,) = startup_view.rows([("decode", pool)], {"model": {"name": "a/b"}} | spec, {"p": read})
    assert " ".join(row).startswith(f"decode {shown}")


def test_the_time_to_read_weights_comes_from_the_engines_log():
    real = (Path(__file__).parent / "workers/crashes/vllm-kv-cache-too-small.txt").read_text()
    assert f"Loading weights took {startup_view.reading_seconds(real):.2f} seconds" in real
    ranks = "".join(f"Model loading took 15.27 GiB memory and {taken} seconds\n" for taken in ("9.500000", "12.250000"))
    assert startup_view.reading_seconds(ranks) == 12.25
    assert startup_view.reading_seconds("Load weight end. elapsed=3.50 s, type=LlamaForCausalLM") == 3.5
    assert startup_view.reading_seconds("nothing of the kind") is None
