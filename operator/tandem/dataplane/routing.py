"""Which revisions a router can route to."""

from urllib.parse import quote

from tandem.api.keys import HTTP_PORT
from tandem.dataplane.http import Http, url


async def routable(http: Http, ip: str, served_name: str) -> frozenset[str] | None:
    """The Dynamo namespaces that have every worker type they need. None if the router did not answer."""
    # Dynamo unescapes the name and then drops one leading slash, so a name that is a path needs a second.
    name = f"/{served_name}" if served_name.startswith("/") else served_name
    reply = await http.get(url(ip, HTTP_PORT, f"/v1/models/{quote(name, safe='')}/ready"))
    if reply is None:
        return None
    if reply.status == 404:  # A router knows a model only through its workers.
        return frozenset()
    namespaces = reply.json().get("namespaces")
    if not isinstance(namespaces, dict):
        return None
    return frozenset(
        name for name, state in namespaces.items() if isinstance(state, dict) and state.get("ready") is True
    )
