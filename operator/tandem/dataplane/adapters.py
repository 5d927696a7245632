"""What workers say of their adapters, and which models a router offers."""

from pydantic import TypeAdapter, ValidationError

from tandem.api.adapters import HeldAdapter
from tandem.api.keys import HTTP_PORT, SYSTEM_PORT
from tandem.dataplane.http import Http, url

_REPORT = TypeAdapter(dict[str, HeldAdapter])


async def held(http: Http, ip: str) -> dict[str, HeldAdapter] | None:
    """By name. None if the worker did not answer."""
    reply = await http.get(url(ip, SYSTEM_PORT, "/engine/adapters"))
    try:
        return _REPORT.validate_python(reply.json().get("adapters")) if reply else None
    except ValidationError:
        return None


async def offered(http: Http, ip: str) -> frozenset[str] | None:
    reply = await http.get(url(ip, HTTP_PORT, "/v1/models"))
    models = reply.json().get("data") if reply else None
    if not isinstance(models, list):
        return None
    return frozenset(str(model.get("id")) for model in models if isinstance(model, dict))
