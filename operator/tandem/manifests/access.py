"""The account that Dynamo's pods run as, and the little that it may do."""

from collections.abc import Iterable

from tandem.api.base import Json
from tandem.api.rbac import DISCOVERY_RULES
from tandem.api.resource import Metadata
from tandem.manifests import common, names

_RBAC = "rbac.authorization.k8s.io"


def build_rbac(owner: Metadata, user_accounts: Iterable[str], more_rules: Iterable[Json] = ()) -> list[Json]:
    name = names.account(owner.name)
    accounts = sorted({name, *filter(None, user_accounts)})
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": owner.namespace} for account in accounts],
    }
    return [
        common.child(owner, "v1", "ServiceAccount", name),
        common.child(owner, f"{_RBAC}/v1", "Role", name) | {"rules": [*DISCOVERY_RULES, *more_rules]},
        common.child(owner, f"{_RBAC}/v1", "RoleBinding", name) | binding,
    ]
