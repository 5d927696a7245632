"""Whether anybody is waiting for a sleeping deployment."""

from tandem.api.keys import ACTIVATOR_ADMIN_PORT
from tandem.dataplane.http import Http, url


async def held(http: Http, ip: str) -> int | None:
    """Requests that an activator holds or forwards, or whose client left moments ago. None if it did not answer."""
    reply = await http.get(url(ip, ACTIVATOR_ADMIN_PORT, "/demand"))
    count = reply.json().get("requests") if reply and reply.status == 200 else None
    return count if type(count) is int and count >= 0 else None
