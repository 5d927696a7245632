"""Which HTTPRoutes ask a Gateway for the same requests. It gives them all to the oldest, and reports nothing."""

from collections import defaultdict
from typing import NamedTuple

from tandem.api import keys
from tandem.api.base import Json


class Owner(NamedTuple):
    kind: str
    namespace: str
    name: str


class _Claim(NamedTuple):
    parent: str
    host: str
    section: str | None
    port: int | None

    def shares_listener(self, other: "_Claim") -> bool:
        pairs = (self.section, other.section), (self.port, other.port)
        return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _claims(owner: Owner, spec: Json) -> list[_Claim]:
    """A wildcard and a name under it do not collide, as the name wins."""
    gateway = (spec if owner.kind == keys.ENDPOINT_KIND else spec.get("router") or {}).get("gateway") or {}
    return [
        _Claim(
            f"{parent.get('kind') or 'Gateway'} {parent.get('namespace') or owner.namespace}/{parent['name']}",
            host,
            parent.get("sectionName"),
            parent.get("port"),
        )
        for parent in gateway.get("parentRefs") or ()
        for host in gateway.get("hostnames") or [""]
    ]


class Routes:
    def __init__(self) -> None:
        self._claims: dict[Owner, list[_Claim]] = {}
        self._owners: dict[tuple[str, str], set[Owner]] = defaultdict(set)

    def put(self, owner: Owner, spec: Json) -> set[Owner]:
        """An empty spec removes it. Returns the others whose warnings may have changed."""
        old, new = self._claims.pop(owner, []), _claims(owner, spec)
        if new:
            self._claims[owner] = new
        if old == new:
            return set()
        for place in {claim[:2] for claim in old}:
            self._owners[place].discard(owner)
            if not self._owners[place]:
                del self._owners[place]
        for claim in new:
            self._owners[claim[:2]].add(owner)
        return {other for claim in (*old, *new) for other in self._owners.get(claim[:2], ())} - {owner}

    def warnings(self, owner: Owner) -> list[str]:
        """At most one, about the first collision. It names nothing of another namespace."""
        for claim in self._claims.get(owner, ()):
            for other in sorted(self._owners[claim[:2]] - {owner}):
                if any(theirs[:2] == claim[:2] and claim.shares_listener(theirs) for theirs in self._claims[other]):
                    field = "spec.gateway" if owner.kind == keys.ENDPOINT_KIND else "spec.router.gateway"
                    near = other.namespace == owner.namespace
                    whose = f"{other.kind} {other.name}" if near else f"an {other.kind} in another namespace"
                    return [
                        f"{field}: the route collides with that of {whose}, for {claim.host or 'every host name'} on "
                        f"{claim.parent}, and only the older gets requests; give each its own host name, or put the "
                        f"deployments behind one {keys.ENDPOINT_KIND}"
                    ]
        return []
