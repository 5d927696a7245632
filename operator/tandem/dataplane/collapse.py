"""Tells a reply that repeats one token without end from one that draws a rule or a table."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

_LONGEST_TOKEN = 32
_LAYOUT = frozenset(" \t\r\n-=_*#~.|:+`/─━═│┼—")


def repeated(pieces: Sequence[str]) -> str | None:
    """The text that a reply was still repeating when it ran out of tokens, if any.

    It works on the joined text, because a streamed piece may hold several tokens.
    """
    text = "".join(pieces)
    ends = list(accumulate(map(len, pieces)))
    for size in range(1, min(_LONGEST_TOKEN, len(text)) + 1):
        start = len(text) - size
        while start and text[start - 1] == text[start - 1 + size]:
            start -= 1
        unit, repeats = text[-size:], (len(text) - start) // size
        covered = len(pieces) - bisect_right(ends, start)
        # Layout is innocent until it is longer than any real rule and makes up nearly all of the reply.
        least, share = (128, 0.75) if _LAYOUT.issuperset(unit) else (48, 0.2)
        # A unit that takes more than two pieces is a phrase, which small healthy models do loop on.
        if repeats >= least and share * len(pieces) <= covered <= 2 * repeats + 1:
            return unit
    return None
