"""The KVTransferHealthy condition. No message holds a count, so status is written only when the verdict changes."""

from collections.abc import Sequence

from tandem.api.roles import ROLES
from tandem.dataplane import transfer_counters
from tandem.dataplane.http import Http
from tandem.dataplane.prefill import PrefillWatch
from tandem.dataplane.transfer_counters import TransferCounters
from tandem.dataplane.workers import Worker
from tandem.plan.conditions import ConditionState

FAULTS = {
    "TransfersFailing": "reports failed KV transfers. Read its log, and check spec.kvTransfer and the network "
    "between the pools.",
    "PromptsRecomputed": "computes prompts itself instead of receiving their KV cache. Check that no extraArgs or "
    "podTemplate overrides the KV connector, and that the routers send requests to prefill.",
}
_EXPIRING = (
    "holds KV cache that no decode worker reads, until it expires. Likely causes: requests with n above 1, a decode "
    "pool whose backlog or stall outlasts the lease, or many clients leaving before their first token. Check decode's "
    "queue and log."
)
_SOME_EXPIRED = (
    " A little KV cache has expired unread on prefill, as after a cancelled request, a request with n above 1, or a "
    "decode backlog."
)
_PROOF = 10
"""Clean transfers that clear a fault. Each relapse asks for four times as many, so a flaky link stays False."""
_MAX_PROOF = 10_000


class _Record:
    """One decode worker's standing."""

    def __init__(self, counts: TransferCounters, offered: bool) -> None:
        self.counts = counts
        self.fault = ""
        self._window = TransferCounters()
        self._clean = 0.0
        self._proof = 0
        # The counters may cover weeks, as after an operator restart, and a rare old failure is no fault.
        self._judge(counts if counts.failures * 100 > counts.transfers else counts._replace(failed=0), offered)

    def update(self, counts: TransferCounters, offered: bool) -> "_Record":
        gain = counts.since(self.counts)
        if gain is None:
            return _Record(counts, offered)
        self.counts = counts
        self._judge(gain, offered)
        return self

    def _judge(self, gain: TransferCounters, offered: bool) -> None:
        # vLLM declines KV on offer for a request with prompt_logprobs. KV that it missed instead expires on prefill.
        by_choice = offered and self.counts.connectors
        window = transfer_counters.combined([self._window, gain._replace(computed_tokens=0) if by_choice else gain])
        self._window = window if window.requests < transfer_counters.MIN_REQUESTS else TransferCounters()
        fault = "TransfersFailing" if gain.failures else "PromptsRecomputed" if window.recomputes else ""
        if fault:
            if not self.fault:
                self._proof = min(_MAX_PROOF, self._proof * 4) or _PROOF
            self.fault, self._clean = self.fault or fault, 0
            return
        self._clean += gain.transfers
        if self._clean >= self._proof:
            self.fault = ""
        if self._clean >= _MAX_PROOF * 4:
            self._proof = 0


class TransferWatch:
    def __init__(self, http: Http) -> None:
        self._http = http
        self._records: dict[str, _Record] = {}
        self._prefill = PrefillWatch()
        self._named = ""

    async def check(self, workers: Sequence[Worker]) -> ConditionState:
        senders = [worker for worker in workers if ROLES[worker.role].kv_direction == "send"]
        prefill = [worker for worker in senders if worker.engine == "vllm" and worker.serves]
        decode = [worker for worker in workers if ROLES[worker.role].kv_direction == "receive"]
        found = await transfer_counters.gather(self._http, [*prefill, *decode])
        present = {worker.pod for worker in decode}
        records = self._records = {pod: record for pod, record in self._records.items() if pod in present}
        gains = (found[pod].since(record.counts) for pod, record in records.items() if pod in found)
        self._prefill.update({pod.pod for pod in prefill}, found, sum(gain.requests for gain in gains if gain))
        offered = self._prefill.offers_kv
        for pod in present & found.keys():
            records[pod] = records[pod].update(found[pod], offered) if pod in records else _Record(found[pod], offered)
        return self._health()

    def _health(self) -> ConditionState:
        records = self._records
        if faulty := [pod for pod, record in records.items() if record.fault]:
            pod = self._name(faulty)
            return ConditionState("False", records[pod].fault, f"Decode worker {pod} {FAULTS[records[pod].fault]}")
        if expiring := self._prefill.expiring:
            return ConditionState("False", "KVExpiring", f"Prefill worker {self._name(expiring)} {_EXPIRING}")
        note = _SOME_EXPIRED if self._prefill.any_expired else ""
        if any(record.counts.transfers for record in records.values()):
            return ConditionState("True", "Transferring", f"Decode workers receive the KV cache from prefill.{note}")
        unheard = "No decode worker has reported a KV transfer. Real engines do after a request; the mocker never does."
        return ConditionState("Unknown", "NoEvidence", unheard + note)

    def _name(self, pods: list[str]) -> str:
        """The same pod for as long as possible, so that the message holds still."""
        self._named = self._named if self._named in pods else min(pods)
        return self._named
