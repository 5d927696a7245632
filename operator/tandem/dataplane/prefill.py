"""What prefill workers' counters have lately said about KV transfer."""

from collections import deque
from collections.abc import Collection, Mapping

from tandem.dataplane.transfer_counters import MIN_REQUESTS, TransferCounters, combined

WINDOW = 8
"""Checks. They take four minutes, so one burst of expiries is over before the chart's alert fires."""
_RAISE, _CLEAR = 0.05, 0.01
"""Shares of a worker's requests. Some KV always expires: a client may leave between prefill and decode."""


class _Record:
    def __init__(self) -> None:
        self.counts = TransferCounters()
        self.answered = 0.0
        """Requests since the check before."""
        self.gains: deque[TransferCounters] = deque(maxlen=WINDOW)
        self.expiring = False

    def update(self, counts: TransferCounters) -> None:
        gain = counts.since(self.counts) or counts
        # A first reading may cover weeks, and if they went well they must not hide what happens next.
        past = not self.gains and gain.expired <= _CLEAR * gain.requests
        self.gains.append(TransferCounters() if past else gain)
        self.counts, self.answered = counts, gain.requests
        lately = combined(self.gains)
        share = _CLEAR if self.expiring else _RAISE
        self.expiring = lately.expired >= MIN_REQUESTS and lately.expired > share * lately.requests


class PrefillWatch:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._answered: deque[float] = deque(maxlen=WINDOW)
        self._decoded: deque[float] = deque(maxlen=WINDOW)
        self._silent = False

    def update(self, pods: Collection[str], found: Mapping[str, TransferCounters], decoded: float) -> None:
        """`decoded` is how many requests the decode pool has begun to answer since the last check."""
        self._records = {pod: record for pod, record in self._records.items() if pod in pods}
        heard = [pod for pod in pods if pod in found]
        for pod in heard:
            self._records.setdefault(pod, _Record()).update(found[pod])
        self._answered.append(sum(self._records[pod].answered for pod in heard))
        self._decoded.append(decoded)
        self._silent = len(heard) < len(pods)

    @property
    def expiring(self) -> list[str]:
        """The pods on which more KV expires than cancelled requests would explain."""
        return [pod for pod, record in self._records.items() if record.expiring]

    @property
    def any_expired(self) -> bool:
        return any(gain.expired for record in self._records.values() for gain in record.gains)

    @property
    def offers_kv(self) -> bool:
        """Decode's requests came through prefill workers that held their KV for it, as far as can be seen."""
        if not all(record.counts.connectors for record in self._records.values()):
            return False
        # Half, because a request that waits on decode is counted there later than here.
        return self._silent or sum(self._answered) >= max(1, sum(self._decoded) / 2)
