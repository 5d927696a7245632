"""Names of children. For every accepted name they are valid, and two deployments never share one.

Each is a stem that belongs to one deployment, plus a suffix that no other suffix of that kind ends with.
"""

import hashlib
import re

# A StatefulSet's name may have 52 characters, and "-prefill-<revision>-<index>" takes 22 of them.
_MAX_STEM = 30
_DNS_LABEL = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")
_HASHED = re.compile(r".*-h[0-9a-f]{10}")
_SERVICE_SUFFIXES = ("-discovery", "-members")


def _hashed(name: str) -> str:
    readable = name.replace(".", "-") if name[0].isalpha() else f"m{name.replace('.', '-')}"
    return f"{readable[: _MAX_STEM - 12].rstrip('-')}-h{hashlib.sha256(name.encode()).hexdigest()[:10]}"


def _plain(name: str) -> bool:
    return bool(_DNS_LABEL.fullmatch(name)) and not _HASHED.fullmatch(name)


def stem(name: str) -> str:
    return name if _plain(name) and len(name) <= _MAX_STEM else _hashed(name)


def service(name: str) -> str:
    """The deployment's own name wherever a Service may have it."""
    return name if _plain(name) and not name.endswith(_SERVICE_SUFFIXES) else _hashed(name)


def discovery_service(name: str) -> str:
    return f"{stem(name)}-discovery"


def revision_service(name: str, revision: str) -> str:
    """Shows the live routers one revision, or the canary's placeholder. Its form is that of a hashed name."""
    return f"{stem(name)}-{revision}-h{hashlib.sha256(f'{name}/{revision}'.encode()).hexdigest()[:10]}"


def members_service(name: str) -> str:
    """The headless Service through which members of a multi-node replica find their leader."""
    return f"{stem(name)}-members"


def account(name: str) -> str:
    """The ServiceAccount, Role and RoleBinding."""
    return f"{stem(name)}-dynamo"


def part(name: str, role: str) -> str:
    """What exists once for a role: the router, canary and activator Deployments, and disruption budgets."""
    return f"{stem(name)}-{role}"


def revision(name: str, revision: str) -> str:
    return f"{stem(name)}-{revision}"


def pool(name: str, role: str, revision: str) -> str:
    """A pool's Deployment, or with the role `download` the cache Job."""
    return f"{stem(name)}-{role}-{revision}"


def group(name: str, role: str, revision: str, index: int) -> str:
    return f"{pool(name, role, revision)}-{index}"


def pool_scale(name: str, role: str) -> str:
    return f"{name}-{role}"


def dynamo_namespace(name: str) -> str:
    """Ends in a word, so that it never reads as another deployment's namespace plus a revision."""
    return f"{stem(name)}-tandem"
