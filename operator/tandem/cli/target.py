"""The running deployment that a command's NAME and flags stand for."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from tandem.api import keys
from tandem.api.base import Json
from tandem.api.fields import SUBDOMAIN
from tandem.cli import kube
from tandem.cli.errors import InputError

_API = f"/apis/{keys.API_VERSION}"


@dataclass(frozen=True)
class Target:
    cluster: kube.Kube
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return f"{_API}/namespaces/{self.namespace}/{keys.PLURAL}/{self.name}"

    def read(self) -> Json:
        """If there is none, the error says where else to look."""
        body = self.cluster.get(self.path)
        if body is None:
            raise InputError(_missing(self.cluster, self.namespace, self.name))
        return body


def find(name: str, namespace: str | None, kubeconfig: str | None, context: str | None) -> Target:
    name = re.sub(rf"(?i)^(idep|inferencedeployments?)(\.{keys.GROUP})?/", "", name)  # as `kubectl get -o name` prints
    for given in (name, namespace or "default"):
        if not re.fullmatch(SUBDOMAIN, given):
            raise InputError(f"{given!r} is not a Kubernetes name: those have lower-case letters, digits, '-' and '.'")
    cluster = kube.Kube(kubeconfig, context)
    return Target(cluster, namespace or cluster.namespace, name)


def _missing(cluster: kube.Kube, namespace: str, name: str) -> str:
    if cluster.get(_API) is None:
        return f"the cluster at {cluster.server} does not know {keys.KIND}; check --context, or run `tandem doctor`"
    missing = f"no {keys.KIND} {name!r} in the namespace {namespace!r}"
    if elsewhere := cluster.items(f"{_API}/{keys.PLURAL}", fieldSelector=f"metadata.name={name}"):
        return f"{missing}; try " + " or ".join(f"-n {item['metadata']['namespace']}" for item in elsewhere[:3])
    here = [item["metadata"]["name"] for item in cluster.items(f"{_API}/namespaces/{namespace}/{keys.PLURAL}") or ()]
    if close := get_close_matches(name, here, n=1):
        return f"{missing}; did you mean {close[0]}?"
    return f"{missing}; `kubectl get idep -A` lists them"
