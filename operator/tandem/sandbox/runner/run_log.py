"""What one run of a container wrote, with a time for each line.

The process writes straight to its file, so a line's time is when the file was first seen to hold all of it.
"""

import asyncio
import time
from bisect import bisect_left
from pathlib import Path

PERIOD_SECONDS = 0.25
Line = tuple[int, bytes]
"""Nanoseconds since 1970, and the text with its line end."""


class RunLog:
    def __init__(self, file: Path) -> None:
        """Begins at the file's present end."""
        self._file = file
        self.start = file.stat().st_size if file.exists() else 0
        self._sizes = [self.start]
        self._times = [0]
        self.ended = False

    async def keep_time(self) -> None:
        while True:
            await asyncio.sleep(PERIOD_SECONDS)
            self._look()

    def end(self) -> None:
        self._look()
        self.ended = True

    def _look(self) -> None:
        if not self.ended and (size := self._file.stat().st_size) > self._sizes[-1]:
            self._sizes.append(size)
            self._times.append(time.time_ns())

    def read(self, offset: int) -> tuple[list[Line], int]:
        """The lines from `offset` on, and where they end. One that is still being written is left for later."""
        self._look()
        lines = []
        with self._file.open("rb") as file:
            file.seek(offset)
            while text := file.readline(self._sizes[-1] - offset):
                if not (text.endswith(b"\n") or self.ended):
                    break
                offset += len(text)
                seen = bisect_left(self._sizes, offset)
                # A nanosecond for each byte, so that lines which were seen together keep their order.
                lines.append((self._times[seen] - (self._sizes[seen] - offset), text))
        return lines, offset
