"""The operator's own Prometheus metrics."""

from prometheus_client import Counter, Gauge, Histogram

RECONCILES = Counter("tandem_reconcile_total", "Finished passes.", ["result"])
RECONCILE_SECONDS = Histogram(
    "tandem_reconcile_duration_seconds",
    "Duration of a pass.",
    buckets=(0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30, 120),
)
QUEUE_DEPTH = Gauge("tandem_workqueue_depth", "Deployments waiting for a pass.")
LEADER = Gauge("tandem_leader", "1 on the replica that may write.")
API_REQUESTS = Counter(
    "tandem_api_requests_total", "Requests to the API server; code 0: no answer.", ["method", "code"]
)

for _result in ("success", "conflict", "error"):
    RECONCILES.labels(_result)


def count_request(method: str, status: int) -> None:
    API_REQUESTS.labels(method, status).inc()
