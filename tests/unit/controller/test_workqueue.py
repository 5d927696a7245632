import asyncio
import contextlib
import logging
from collections import Counter

from tandem.controller.workqueue import Priority, Result, WorkQueue
from tandem.kube.client import Conflict

A = ("ns", "a")


@contextlib.asynccontextmanager
async def running(reconcile, synced=None):
    queue = WorkQueue()
    task = asyncio.create_task(queue.run(reconcile, synced or (lambda: asyncio.sleep(0))))
    try:
        yield queue
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def until(check):
    async with asyncio.timeout(20):
        while not check():
            await asyncio.sleep(0.005)


async def drain():
    for _ in range(50):
        await asyncio.sleep(0)


async def test_changes_during_a_pass_bring_exactly_one_more_after_it():
    started, release = [], asyncio.Event()

    async def reconcile(key):
        started.append(key)
        await release.wait()
        return Result()

    async with running(reconcile) as queue:
        queue.add(A, Priority.CHANGE)
        await until(lambda: started)
        for priority in (*Priority, *Priority):
            queue.add(A, priority)
        await drain()
        assert started == [A]
        release.set()
        await drain()
        assert started == [A, A]


async def test_an_edit_overtakes_any_number_of_stuck_routine_passes():
    started = []

    async def reconcile(key):
        started.append(key)
        await asyncio.Event().wait()

    async with running(reconcile) as queue:
        for index in range(1000):
            queue.add(("ns", str(index)), Priority.ROUTINE)
        await drain()
        queue.add(("ns", "999"), Priority.EDIT)
        await until(lambda: ("ns", "999") in started)
        assert len(started) < 20


async def test_no_pass_runs_before_the_cache_is_synced():
    started, synced = [], asyncio.Event()

    async def reconcile(key):
        started.append(key)
        return Result()

    async with running(reconcile, synced.wait) as queue:
        queue.add(A, Priority.EDIT)
        await drain()
        assert not started
        synced.set()
        await until(lambda: started)


async def test_a_returned_delay_and_a_conflict_both_bring_another_pass_without_an_error(caplog):
    outcomes = [Result(requeue_after=0.01), Conflict("stale"), Result()]

    async def reconcile(_):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    async with running(reconcile) as queue:
        queue.add(A, Priority.EDIT)
        await until(lambda: not outcomes)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


async def test_only_an_edit_cuts_a_backoff_short(monkeypatch):
    monkeypatch.setattr("tandem.controller.workqueue._FIRST_BACKOFF", 100)
    passes = Counter()

    async def reconcile(key):
        passes[key] += 1
        queue.add(key, Priority.CHANGE)
        raise RuntimeError("broken")

    async with running(reconcile) as queue:
        for priority, expected in ((Priority.CHANGE, 1), (Priority.CHANGE, 1), (Priority.EDIT, 2)):
            queue.add(A, priority)
            await drain()
            assert passes[A] == expected
