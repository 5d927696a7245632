"""Waiting on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

from tandem.sandbox.errors import SandboxError

T = TypeVar("T")


class WaitTimeout(SandboxError):
    pass


def wait_until(check: Callable[[], T | None], what: str = "", timeout: float = 60) -> T:
    """The first true value of `check()`. An AssertionError means "not yet", and the last one is reported."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        used = time.thread_time()
        try:
            if value := check():
                return value
            seen = repr(value)
        except AssertionError as error:
            seen = str(error)
        if time.monotonic() > deadline:
            raise WaitTimeout(f"Waited {timeout:g} s for {what or 'a condition'}; last seen: {seen}")
        # A costly check is made less often, or it would take the CPU from what it waits for.
        time.sleep(max(pause, min(10 * (time.thread_time() - used), 2)))
        pause = min(pause * 1.5, 0.25)
