"""Tells the user what set-up is doing: a line for each step and, in a terminal, a bar for each download."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

Progress = Callable[[str], None]
Bar = Callable[[float, float], None]
"""Takes the bytes done, and the bytes in all."""

_lock = threading.Lock()
_bars = progress.Progress(
    progress.TextColumn("{task.description}", markup=False),
    progress.BarColumn(),
    progress.DownloadColumn(),
    progress.TimeElapsedColumn(),
    console=Console(stderr=True),
    transient=True,
)


def to_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def bar(label: str) -> Iterator[Bar]:
    """Threads may each hold one."""
    with _lock:
        task = _bars.add_task(label, total=None)
        if _bars.console.is_terminal:
            _bars.start()
    try:
        yield lambda done, total: _bars.update(task, completed=done, total=total)
    finally:
        with _lock:
            _bars.remove_task(task)
            if not _bars.tasks and _bars.live.is_started:
                _bars.stop()
