"""A worker's preStop hook: returns when the replica has no work left.

Arguments: port, settle, timeout, then any gauges that must reach 0 beside the requests in flight.
"""

import os
import re
import sys
import time
from http.client import HTTPConnection, HTTPException

IN_FLIGHT = r'dynamo_component_inflight_requests\{.*dynamo_endpoint="generate"'
WORK = re.compile("(?m)^(?:" + "|".join([IN_FLIGHT, *(rf"{name}\{{" for name in sys.argv[4:])]) + r").*\} (\S+)")
LEADER_EXIT_SECONDS = 20


def get(host: str, path: str) -> tuple[int, str] | None:
    """None if nothing listens. A worker that accepts and then stalls gives status 0."""
    connection = HTTPConnection(host, int(sys.argv[1]), timeout=3)
    try:
        connection.connect()
    except OSError:
        return None
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode(errors="replace")
    except (OSError, HTTPException):
        return 0, ""
    finally:
        connection.close()


def busy(host: str) -> bool:
    metrics = get(host, "/metrics")
    if metrics and metrics[0] != 200:
        # Without a count, assume streams, unless the worker says that it is still loading.
        health = get(host, "/health")
        return health is not None and health[0] != 503
    return metrics is not None and any(float(count) > 0 for count in WORK.findall(metrics[1]))


def main() -> None:
    settle, timeout = map(float, sys.argv[2:4])
    deadline = time.monotonic() + timeout
    rank = int(os.environ.get("TANDEM_RANK", "0"))
    hosts = [
        os.environ["DYN_SYSTEM_HOST"] if member == rank else os.environ["TANDEM_MEMBER"].format(member)
        for member in range(int(os.environ.get("TANDEM_SERVING", "1")))
    ]
    time.sleep(settle)  # Routers need a moment to drop this pod.
    while time.monotonic() < deadline and any(map(busy, hosts)):
        time.sleep(0.5)
    while rank and time.monotonic() < deadline + LEADER_EXIT_SECONDS and get(hosts[0], "/live"):
        time.sleep(0.5)


if __name__ == "__main__":
    main()
