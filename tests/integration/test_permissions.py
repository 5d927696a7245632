"""What a deployment's pods and its author may do, with the chart's admission policies and without."""

import json
from contextlib import contextmanager

import pytest
import yaml

from tandem.sandbox.waiting import wait_until
from tests.integration import parked, serving
from tests.integration.test_chart import of_kind, render

KINDS = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")


@contextmanager
def enforced(ns, policy, refuses):
    objects = of_kind(render(namespaces=[ns.name], admissionPolicies={policy: True}), *KINDS)
    ns.kubectl("create", "-f", "-", stdin=yaml.safe_dump_all(objects))
    try:
        wait_until(refuses, "the API server to load the policy", timeout=30)
        yield
    finally:
        ns.kubectl("delete", "-f", "-", stdin=yaml.safe_dump_all(objects))


def test_no_policy_is_installed_unasked():
    assert not of_kind(render(), *KINDS)


def kubeconfig_of(ns, pod, folder):
    bound = "--bound-object-kind=Pod", f"--bound-object-name={pod}"
    config = yaml.safe_load(ns.sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": ns.kubectl("create", "token", "chat-dynamo", *bound).stdout.strip()}
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return f"--kubeconfig={folder / 'kubeconfig'}"


def test_under_the_policy_a_pod_writes_and_deletes_only_its_own_registration(ns, tmp_path):
    serving.serve(ns)
    own, other = (pod["metadata"]["name"] for pod in serving.workers(ns))
    as_pod = kubeconfig_of(ns, own, tmp_path)

    def write(name):
        body = {"apiVersion": "nvidia.com/v1alpha1", "kind": "DynamoWorkerMetadata", "metadata": {"name": name}}
        apply = "apply", "--server-side", "--dry-run=server", "--validate=false", "-f", "-"
        return ns.kubectl(as_pod, *apply, stdin=json.dumps(body), check=False).stderr

    def delete(name):
        return ns.kubectl(as_pod, "delete", "dynamoworkermetadata", name, "--dry-run=server", check=False).stderr

    assert write(other) == delete(other) == ""
    with enforced(ns, "registrations", lambda: "named after it" in write(other)):
        assert write(own) == "" and "named after it" in write("unused")
        assert delete(own) == "" and "named after it" in delete(other)
        serving.edit(ns, drainTimeout="1m")
        ns.wait_for("chat")
        wait_until(lambda: not ns.get("dynamoworkermetadata", other), "the old registration to go with its pod")


@pytest.mark.parametrize(
    ("resource", "spec"),
    [
        ("services", {"router": {"service": {"type": "LoadBalancer"}}}),
        ("services", {"router": {"service": {"annotations": {"example.com/public": "true"}}}}),
        ("httproutes", {"router": {"gateway": {"parentRefs": [{"name": "public"}]}}}),
        ("networkpolicies", {"networkPolicy": {}}),
    ],
)
def test_under_the_policy_an_author_gets_only_the_networking_that_they_could_create(plain_ns, resource, spec):
    ns = plain_ns

    def grant(name):
        rules = [{"apiGroups": ["*"], "resources": [name], "verbs": ["get", "create", "patch"]}]
        ns.apply(
            {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": rules}
        )
        ns.kubectl("create", "rolebinding", name, f"--role={name}", "--user=author")

    def apply(name, **fields):
        argv = "--as=author", "apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-"
        return ns.kubectl(*argv, stdin=json.dumps(parked.manifest(name, **fields)), check=False).stderr

    grant("inferencedeployments")
    wait_until(lambda: apply("new", **spec) == "", "the author to be let in")
    with enforced(ns, "networking", lambda: "only a user who may create" in apply("new", **spec)):
        ns.apply(parked.manifest("plain"))
        ns.apply(parked.manifest("approved", **spec))
        assert apply("new") == apply("approved", **spec, decode={"replicas": 2}) == ""
        assert "only a user who may create" in apply("plain", **spec)
        grant(resource)
        wait_until(lambda: apply("new", **spec) == "", "the new right to count")
