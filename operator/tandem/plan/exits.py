"""Why a container ended, in one line, from its exit code and its termination message or the end of its log."""

import re
import signal

from tandem.api.base import Json
from tandem.manifests.scripts.supervise import COLOURS, ECHO, PREFIX, root_cause

_KUBELET_TAIL_BYTES = 2048
_MAX_LINES, _MAX_LENGTH = 3, 600
_SIGNALS = {128 + number: number.name for number in signal.Signals}
_NOISE = re.compile(
    r"^(\S+ +|\(\w+ pid=\d+\) )?(TRACE|DEBUG|INFO|WARN|WARNING) |tower_http|\w+Warning: |^(usage: |Traceback |\s)"
)
_HEADER = re.compile(rf"^{PREFIX}(\d{{4}}-\S+ +ERROR )?")


def describe_exit(container: str, ended: Json) -> str:
    code, reason, log = ended.get("exitCode", 0), ended.get("reason", "Error"), ended.get("message") or ""
    if reason == "OOMKilled":
        return f"container {container} ran out of memory and was killed (OOMKilled, exit code {code})"
    cause = root_cause(log)
    if re.search(ECHO, cause):
        cause = "one of the engine's processes died, and no error of its own was recorded"
    if code in _SIGNALS:
        # A signal leaves no words, so the end of the log is about something else.
        how = f"container {container} was killed by {_SIGNALS[code]} (exit code {code})"
        return f"{how} after this error: {cause}" if cause else how
    how = f"container {container} exited with code {code} ({reason})"
    return f"{how}: {said}" if (said := cause or _last_words(log)) else how


def _last_words(log: str) -> str:
    lines = re.sub(COLOURS, "", log).splitlines()
    if len(lines) > 1 and len(log.encode()) >= _KUBELET_TAIL_BYTES:
        del lines[0]  # It was cut.
    telling = [_HEADER.sub("", line) for line in lines if not _NOISE.search(line)]
    return " ".join([line for line in telling if line[:1].strip()][-_MAX_LINES:])[-_MAX_LENGTH:]
