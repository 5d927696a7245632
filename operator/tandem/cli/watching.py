"""What `--watch` does: looks again and again, and goes on through an outage."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.live import Live

from tandem.api.base import Json
from tandem.cli import kube
from tandem.cli.terminal import plain

_Look = TypeVar("_Look")


def looks(
    last: _Look, again: Callable[[], Json | None], describe: Callable[[Json], _Look], pause: Callable[[], None]
) -> Iterator[tuple[_Look, str]]:
    """Each with a warning, if it is only the last one again. They end when there is nothing left to look at."""
    yield last, ""
    while True:
        pause()
        try:
            if (body := again()) is None:
                return
            last = describe(body)
        # An API server that has just started refuses everyone until it has loaded its roles.
        except (kube.Unreachable, kube.Forbidden) as error:
            yield last, f"Out of date, still trying: {error.message}"
        else:
            yield last, ""


def redraw(views: Iterable[tuple[RenderableType, str]]) -> None:
    """The warning comes first, so that a short terminal does not cut it off."""
    with Live(auto_refresh=False) as live:
        for view, doubt in views:
            live.update(Group(plain(doubt, "red"), view) if doubt else view, refresh=True)
