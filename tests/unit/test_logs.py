"""`tandem logs`: which containers, which lines, and what a broken connection costs."""

import asyncio
import contextlib
import random
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tandem.api import keys
from tandem.api.units import epoch
from tandem.cli import kube, log_follow, log_reader, logs
from tandem.cli.errors import InputError
from tandem.cli.log_sources import Choice, Cursor, in_order, split
from tandem.cli.main import cli
from tandem.sandbox.runner.run_log import RunLog

RUNNING, DONE = {"running": {}}, {"terminated": {"exitCode": 0}}
CRASHED = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 1}}}


def pod(name="a", main=None, **inits):
    spec = [{"name": each, **({"restartPolicy": "Always"} if each == "sidecar" else {})} for each in inits]
    return {
        "metadata": {"name": name, "uid": name, "labels": {keys.ROLE_LABEL: "decode"}},
        "spec": {"nodeName": "n", "containers": [{"name": "mesh"}, {"name": "main"}], "initContainers": spec},
        "status": {
            "containerStatuses": [{"name": "main", **(main or {"state": RUNNING})}],
            "initContainerStatuses": [{"name": each, **status} for each, status in inits.items()],
        },
    }


def wanted(body, **choice):
    return [source.label for source in Choice(**choice).sources(body) if source.wanted]


def test_only_the_main_container_and_what_holds_it_up_are_read_unless_asked():
    assert wanted(pod(download={"state": DONE}, sidecar={"state": RUNNING, "started": True})) == ["a"]
    assert wanted(pod(download={"state": RUNNING}, later={"state": {"waiting": {}}})) == ["a/download", "a"]
    assert wanted(pod(download={"state": DONE}, sidecar=CRASHED)) == ["a/sidecar", "a"]
    assert wanted(pod(download={"state": DONE}), all_containers=True) == ["a/download", "a/mesh", "a"]
    assert wanted(pod(), container="mesh") == ["a/mesh"]
    assert wanted(pod(), roles=("router", "prefill")) == wanted(pod(), revision="0123abcd") == []


def test_ranks_come_in_the_order_of_their_numbers():
    names = ["d-2-0", "d-2-2", "d-2-10", "d-10-0"]
    assert [each["metadata"]["name"] for each in in_order([pod(name) for name in sorted(names)])] == names


def test_a_time_is_read_to_the_nanosecond_in_any_zone():
    second = int(epoch("2026-01-01T00:00:00Z")) * 10**9
    assert split("2026-01-01T00:00:00.000000001Z  a b") == (second + 1, " a b")
    assert split("2026-01-01T02:00:00.5+02:00 ") == (second + 500_000_000, "")
    assert split("unable to retrieve container logs") is None


@pytest.mark.parametrize("seed", range(20))
def test_streams_that_break_anywhere_give_each_line_once(seed):
    chance, cursor, shown = random.Random(seed), Cursor(), []
    times = sorted(10**18 + chance.randrange(12) * 300_000_000 for _ in range(40))
    for end in (*(chance.randrange(40) for _ in range(8)), 40):
        since = epoch(cursor.resume() or "1970-01-01T00:00:00Z") * 10**9
        shown += [index for index, when in enumerate(times[:end]) if when >= since and cursor.is_new(when)]
    assert shown == list(range(40))


def test_a_line_of_stderr_that_is_stamped_a_little_earlier_is_not_lost():
    cursor = Cursor()
    cursor.resume()
    assert [cursor.is_new(when) for when in (5, 7, 6, 8)] == [True] * 4


class Kubelet:
    """Stands in for `Streams`. Each request gets the next reply: numbered lines, and perhaps an error after them."""

    def __init__(self, *replies):
        self.replies, self.asked = list(replies), []

    @contextlib.asynccontextmanager
    async def request(self, method, path, query, silence):
        self.asked.append(query)

        async def chunks():
            for each in self.replies.pop(0):
                if isinstance(each, Exception):
                    raise each
                yield f"2026-01-01T00:00:00.{each}Z line {each}\n".encode()

        yield SimpleNamespace(content=SimpleNamespace(iter_any=chunks))

    async def check(self, response):
        return True


async def follow(kubelet, tail, *later):
    """Each of `later` is the container's status once so many replies are left."""
    async with asyncio.timeout(30), asyncio.TaskGroup() as group:
        crowd = log_follow._Crowd(log_reader.Reader(kubelet, "/pods", tail, None, False), Choice(), group)
        crowd.replace([pod()], first=True)
        for left, status in (*later, (0, None)):
            while len(kubelet.replies) > left:
                await asyncio.sleep(0)
            crowd.replace([pod(main=status)] if status else [], first=False)


async def test_a_broken_stream_resumes_after_the_tail_and_complains_once(capsys, monkeypatch):
    monkeypatch.setattr(log_follow, "RETRY_SECONDS", 0)
    away = kube.Unreachable("away")
    kubelet = Kubelet([3, away], [away], [kube.Forbidden("starting")], [1, 2, 3, 4])
    await follow(kubelet, 1)
    assert capsys.readouterr() == ("[a] line 3\n[a] line 4\n", "a: away; still trying\n")
    assert [(each.get("tailLines"), each.get("sinceTime")) for each in kubelet.asked[:2]] == [
        ("1", None),
        (None, "2026-01-01T00:00:00Z"),
    ]


async def test_a_tail_of_none_and_a_run_that_was_missed(capsys, monkeypatch):
    monkeypatch.setattr(log_follow, "RETRY_SECONDS", 60)
    kubelet = Kubelet([2], [1, 2, 3], [4], [5])
    await follow(kubelet, 0, (2, CRASHED | {"state": RUNNING, "restartCount": 2}))
    assert capsys.readouterr().out == "[a] line 3\n[a] line 4\n[a] line 5\n"
    assert [each.get("previous") for each in kubelet.asked] == [None, None, "true", None]


async def test_a_log_that_cannot_be_read_costs_only_itself(capsys):
    sources = [source for name in "abc" for source in Choice(container="main").sources(pod(name)) if source.wanted]
    reader = log_reader.Reader(Kubelet([1], [kube.Unreachable("no route")], [3]), "/pods", None, None, False)
    assert await log_reader.print_all(reader, sources, previous=False) == 1
    assert capsys.readouterr() == ("[a] line 1\n[c] line 3\n", "b: no route\n")


def test_an_outage_is_told_once_and_not_for_each_pod(capsys):
    reader = log_reader.Reader(Kubelet(), "/pods", None, None, False)
    for name, cause in (("a", "away"), ("b", "away"), ("c", "no route")):
        reader.complain(name, cause)
    assert capsys.readouterr().err == "a: away; still trying\nc: no route; still trying\n"


def test_too_many_containers_are_refused_only_when_following():
    pods = [pod(f"p{number}") for number in range(log_follow.MAX_FOLLOWED + 1)]
    assert len(logs._sources(None, Choice(), pods, follow=False)) == 1001
    with pytest.raises(InputError, match="1,001 containers match, and at most 1,000 can be followed"):
        logs._sources(None, Choice(), pods, follow=True)


@pytest.mark.parametrize(
    "words", ["logs a -f -p", "logs a --since 5", "logs a --role worker", "logs a -c b --all-containers", "status a -A"]
)
def test_bad_usage_is_told_before_a_cluster_is_asked(words, tmp_path):
    assert CliRunner().invoke(cli, [*words.split(), f"--kubeconfig={tmp_path}/none"]).exit_code == 2


def test_the_sandbox_keeps_each_lines_time_and_holds_back_half_a_line(tmp_path):
    (file := tmp_path / "log").write_bytes(b"earlier run\n")
    run = RunLog(file)
    with file.open("ab", buffering=0) as process:
        process.write(b"one\ntwo\nth")
        first, offset = run.read(run.start)
        process.write(b"ree")
        run.end()
        process.write(b"next run\n")
    whole, _ = run.read(run.start)
    assert [text for _, text in whole] == [b"one\n", b"two\n", b"three"]
    assert whole == first + run.read(offset)[0] and whole[0][0] < whole[1][0] < whole[2][0]
