"""A router's start-up probe: passes once it can route, or once it is clear that nothing can be routed to."""

import http.client
import json
import os
import re
import sys
import time

DISCOVERY_SECONDS = 10


def get(port: int, path: str) -> str:
    connection = http.client.HTTPConnection(os.environ["DYN_HTTP_HOST"], port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().read().decode(errors="replace")
    except (OSError, http.client.HTTPException):
        return ""
    finally:
        connection.close()


def ask(port: int, path: str, key: str) -> list[dict[str, object]] | None:
    try:
        return json.loads(get(port, path)).get(key) or []
    except ValueError:
        return None


def activating(port: int) -> bool:
    """A router lists a model before its route through prefill is built, and answers 503 until then."""
    metrics, prefix = get(port, "/metrics"), os.environ.get("DYN_NAMESPACE_PREFIX", "")
    registered = re.findall(r'router_worker_registered\{.*router_worker_id="(\d+)"', metrics)
    pools: dict[object, dict[object, bool]] = {}
    for worker in ask(port, "/health", "instances") or ():
        if worker["endpoint"] == "generate" and str(worker["namespace"]).rpartition("-")[0] == prefix:
            known = pools.setdefault(worker["namespace"], {})
            known[worker["component"]] = known.get(worker["component"]) or str(worker["instance_id"]) in registered
    # Only in KV mode does it register any.
    return bool(registered) and any(len(known) > 1 and known.get("prefill") is False for known in pools.values())


def main(port: int, limit: float) -> int:
    start = down = time.monotonic()
    workers = None
    while time.monotonic() - start < limit:
        if ask(port, "/v1/models", "data"):
            listed = time.monotonic()
            while time.monotonic() - listed < DISCOVERY_SECONDS and activating(port):
                time.sleep(0.25)
            return 0
        workers = ask(port, "/health", "endpoints")
        if workers is None:
            down = time.monotonic()
        elif not workers and time.monotonic() - down > DISCOVERY_SECONDS:
            return 0
        time.sleep(0.25)
    return 1 if workers is None else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), float(sys.argv[2])))
