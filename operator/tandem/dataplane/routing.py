"""Which revisions a router can route to."""

from urllib.parse import quote

from tandem.api.base import Json
from tandem.api.keys import HTTP_PORT
from tandem.dataplane.exposition import Reader
from tandem.dataplane.http import Http, url

PLACEHOLDER = "encode"
"""The type of the worker that the canary's pod announces."""
_REGISTERED = "dynamo_component_router_worker_registered"
_REGISTERED_READER = Reader([_REGISTERED])


async def _namespaces(http: Http, ip: str, served_name: str) -> dict[str, Json] | None:
    # Dynamo unescapes the name and then drops one leading slash, so a name that is a path needs a second.
    name = f"/{served_name}" if served_name.startswith("/") else served_name
    reply = await http.get(url(ip, HTTP_PORT, f"/v1/models/{quote(name, safe='')}/ready"))
    if reply is None:
        return None
    if reply.status == 404:  # A router knows a model only through its workers.
        return {}
    namespaces = reply.json().get("namespaces")
    if not isinstance(namespaces, dict):
        return None
    return {name: state for name, state in namespaces.items() if isinstance(state, dict)}


async def routable(http: Http, ip: str, served_name: str) -> frozenset[str] | None:
    """The Dynamo namespaces that have every worker type they need. None if the router did not answer."""
    namespaces = await _namespaces(http, ip, served_name)
    if namespaces is None:
        return None
    return frozenset(name for name, state in namespaces.items() if state.get("ready") is True)


async def workers(http: Http, ip: str, served_name: str, namespace: str) -> dict[str, int] | None:
    """How many live workers the router knows of each type that was announced there. None if it did not answer."""
    namespaces = await _namespaces(http, ip, served_name)
    if namespaces is None:
        return None
    types = namespaces.get(namespace, {}).get("worker_types")
    if not isinstance(types, dict):
        return {}
    counts = {name: state.get("workers") for name, state in types.items() if isinstance(state, dict)}
    return {name: count for name, count in counts.items() if isinstance(count, int)}


async def activating(http: Http, ip: str, namespace: str) -> bool:
    """Whether the router shows that it has yet to build its route through prefill. Only in KV mode can it show that."""
    health = await http.get(url(ip, HTTP_PORT, "/health"))
    metrics = await _REGISTERED_READER.scrape(http, url(ip, HTTP_PORT, "/metrics"))
    instances = health.json().get("instances") if health else None
    if metrics is None or not isinstance(instances, list):
        return False
    wanted = {"namespace": namespace, "component": "prefill", "endpoint": "generate"}.items()
    ids = {str(each.get("instance_id")) for each in instances if isinstance(each, dict) and wanted <= each.items()}
    return bool(ids) and not any(metrics.total(_REGISTERED, router_worker_id=each) for each in ids)
