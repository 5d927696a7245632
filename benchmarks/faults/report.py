"""The results as Markdown."""

from collections import Counter
from collections.abc import Sequence

from tests.e2e.traffic import Stream

Row = tuple[str, Sequence[Stream]]
_SHAPES = {"long": "Long streams", "short": "Short streams", "unstreamed": "Short, not streamed"}


def by_client(rows: Sequence[Row]) -> list[Row]:
    return [
        (
            f"{name}, {'kept-alive' if kept_alive else 'new'} connections",
            [each for _, streams in rows for each in streams if (each.shape, each.kept_alive) == (shape, kept_alive)],
        )
        for shape, name in _SHAPES.items()
        for kept_alive in (False, True)
    ]


def table(title: str, rows: Sequence[Row], *, total: bool = True) -> str:
    everything = [stream for _, streams in rows for stream in streams]
    lines = [
        f"| {title} | Requests | Failed | Cut short | Crossed revisions | Longest pause |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for name, streams in [*rows, ("**All**", everything)] if total else rows:
        counts = [sum(getattr(stream, kind) for stream in streams) for kind in ("failed", "cut_short", "crossed")]
        pause = max((stream.longest_pause for stream in streams), default=0)
        lines.append(f"| {name} | {len(streams):,} | {' | '.join(map(str, counts))} | {pause:.1f} s |")
    errors = Counter(stream.error for stream in everything if stream.error)
    return "\n".join([*lines, "", *(f"- {count} x `{error}`" for error, count in errors.most_common(5))]).strip() + "\n"
