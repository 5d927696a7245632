"""InferenceEndpoints in the sandbox."""

import base64

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tandem.api import keys


def manifest(*deployments, name="api", **spec):
    listed = [{"name": each} if isinstance(each, str) else each for each in deployments]
    head = {"apiVersion": keys.API_VERSION, "kind": keys.ENDPOINT_KIND, "metadata": {"name": name}}
    return head | {"spec": {"deployments": listed, "replicas": 1, **spec}}


def tenant(name, secret="keys", **more):
    return {"name": name, "keySecretRef": {"name": secret, "key": name}, **more}


def secret(name="keys", **data):
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": encoded}


def proxies(ns, name="api"):
    return ns.list("pod", f"{keys.ENDPOINT_LABEL}={name}")


def answered(ns, name="api", **labels):
    """How many requests the running proxies have counted with these labels."""
    texts = (
        httpx.get(f"{ns.pod_url(pod, keys.SYSTEM_PORT)}/metrics", trust_env=False).text for pod in proxies(ns, name)
    )
    samples = (each for text in texts for family in text_string_to_metric_families(text) for each in family.samples)
    counted = (each for each in samples if each.name == "tandem_endpoint_requests_total")
    return sum(each.value for each in counted if labels.items() <= each.labels.items())
