"""The running deployment that a command's NAME and flags stand for."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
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
    plural: str = keys.PLURAL

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return f"{_API}/namespaces/{self.namespace}/{self.plural}/{self.name}"

    def read(self) -> Json:
        """If there is none, the error says where else to look."""
        body = self.cluster.get(self.path)
        if body is None and self.plural == keys.ENDPOINT_PLURAL:
            missing = f"no {keys.ENDPOINT_KIND} {self.name!r} in the namespace {self.namespace!r}"
            raise InputError(f"{missing}; `kubectl get iep -A` lists them")
        if body is None:
            raise InputError(_missing(self.cluster, self.namespace, self.name))
        return body


def check_name(given: str) -> None:
    if not re.fullmatch(SUBDOMAIN, given):
        raise InputError(f"{given!r} is not a Kubernetes name: those have lower-case letters, digits, '-' and '.'")


def find(name: str, namespace: str | None, kubeconfig: str | None, context: str | None) -> Target:
    name = re.sub(rf"(?i)^(idep|inferencedeployments?)(\.{keys.GROUP})?/", "", name)  # as `kubectl get -o name` prints
    check_name(name)
    check_name(namespace or "default")
    cluster = kube.Kube(kubeconfig, context)
    return Target(cluster, namespace or cluster.namespace, name)


def find_either(name: str, namespace: str | None, kubeconfig: str | None, context: str | None) -> Target:
    """An endpoint, if NAME says so or if only an endpoint has that name."""
    bare = re.sub(rf"(?i)^(iep|inferenceendpoints?)(\.{keys.GROUP})?/", "", name)
    deployment = find(bare, namespace, kubeconfig, context)
    endpoint = replace(deployment, plural=keys.ENDPOINT_PLURAL)
    if bare != name:
        return endpoint
    if "/" not in name and deployment.cluster.get(deployment.path) is None:
        with suppress(kube.Forbidden):
            if endpoint.cluster.get(endpoint.path):
                return endpoint
    return deployment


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
