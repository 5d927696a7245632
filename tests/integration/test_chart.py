"""The chart through real Helm. Upgrading and uninstalling it are in tests/e2e."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tandem import __version__
from tandem.api import crd, rbac
from tandem.api.site import DEFAULT_IMAGES
from tandem.cli.operator import command
from tandem.sandbox import tools
from tandem.toolchain.environments import conda_env

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/tandem"
PEM = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"


def helm(*args, values=None):
    argv = [tools.helm(), *args, *(["--values=-"] if values else [])]
    return subprocess.run(argv, input=json.dumps(values), capture_output=True, text=True, check=False)


def render(namespace="tandem-system", **values):
    done = helm("template", "tandem", CHART, "--namespace", namespace, values=values)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.load_all(done.stdout, yaml.CSafeLoader) if each]


def of_kind(objects, *kinds):
    return [each for each in objects if each["kind"] in kinds]


def pod(objects):
    return of_kind(objects, "Deployment")[0]["spec"]["template"]


def args(objects):
    return pod(objects)["spec"]["containers"][0]["args"]


def granted(objects):
    """The operator's rules by namespace; None is the whole cluster."""
    roles = {(each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in objects if "rules" in each}
    rules = {}
    for binding in of_kind(objects, "RoleBinding", "ClusterRoleBinding"):
        namespace = binding["metadata"].get("namespace")
        rules.setdefault(namespace, []).extend(roles[namespace, binding["roleRef"]["name"]]["rules"])
    return rules


@pytest.fixture(scope="module")
def default():
    return render()


def test_chart_lints_and_has_the_packages_version():
    done = helm("lint", "--strict", CHART)
    assert done.returncode == 0, done.stdout
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_the_operator_listens_on_every_address(default):
    flags = command.make_context("operator", args(default)[1:]).params
    assert flags["listen"] == ("", 8080)


def test_the_operator_leaves_user_ids_to_openshift(default):
    seen = helm("template", "tandem", CHART, "--api-versions", "security.openshift.io/v1")
    for objects in (render(assignedUserIds=True), list(filter(None, yaml.safe_load_all(seen.stdout)))):
        assert command.make_context("operator", args(objects)[1:]).params["assigned_user_ids"]
        assert "runAsUser" not in json.dumps(of_kind(objects, "Deployment"))
    assert "--assigned-user-ids" not in args(default)


def test_the_crd_stays_small_enough_for_any_client():
    assert len(json.dumps(crd.inference_deployment())) < 70_000


def test_crds_are_templates_that_uninstall_keeps(default):
    rendered = of_kind(default, "CustomResourceDefinition")
    assert {each["metadata"]["name"]: each["spec"] for each in rendered} == {
        each["metadata"]["name"]: each["spec"] for each in crd.definitions()
    }
    assert {each["metadata"]["annotations"]["helm.sh/resource-policy"] for each in rendered} == {"keep"}
    assert not (CHART / "crds").exists()


def test_dynamos_crd_can_be_left_to_its_owner():
    rendered = of_kind(render(crds={"dynamo": False}), "CustomResourceDefinition")
    assert [each["spec"]["group"] for each in rendered] == ["serving.tandem.dev"] * 3


def test_no_rule_has_a_wildcard_or_lists_secrets(default):
    rules = [rule for role in of_kind(default, "Role", "ClusterRole") for rule in role["rules"]]
    assert "*" not in json.dumps(rules)
    assert [rule["verbs"] for rule in rules if "secrets" in rule["resources"]] == [["get"]]
    assert granted(default) == {None: rbac.CLUSTER_RULES + rbac.NAMESPACED_RULES, "tandem-system": rbac.LEASE_RULES}


def test_listed_namespaces_leave_only_nodes_and_devices_cluster_wide():
    objects = render(namespaces=["a", "123"], dcgm={"role": "Always"})
    assert granted(objects) == {
        None: rbac.CLUSTER_RULES,
        "tandem-system": rbac.LEASE_RULES,
        "a": rbac.NAMESPACED_RULES,
        "123": rbac.NAMESPACED_RULES,
        "gpu-operator": rbac.DCGM_RULES,
    }
    assert {"--namespace=a", "--namespace=123", "--dcgm-namespace=gpu-operator"} <= set(args(objects))


def test_releases_in_two_namespaces_share_no_cluster_wide_name(default):
    def names(objects):
        return {each["metadata"]["name"] for each in of_kind(objects, "ClusterRole", "ClusterRoleBinding")}

    assert not names(default) & names(render("other"))


def test_air_gapped_values_reach_the_operator():
    mirrored = {name: f"mirror.test/{name}:1" for name in DEFAULT_IMAGES if name != "activator"}
    digest = "sha256:" + "0" * 64
    hub = {"endpoint": "https://hub.test", "proxy": "http://me:$(POD_IP)@proxy.test", "ca": PEM}
    objects = render(image={"repository": "mirror.test/tandem", "digest": digest}, images=mirrored, hub=hub)
    assert {
        *(f"--image={name}={image}" for name, image in mirrored.items()),
        f"--image=activator=mirror.test/tandem@{digest}",
        "--hub-endpoint=https://hub.test",
        "--hub-proxy=http://me:$$(POD_IP)@proxy.test",
        "--hub-ca-file=/etc/tandem/hub/ca.pem",
    } <= set(args(objects))
    assert of_kind(objects, "ConfigMap")[0]["data"] == {"ca.pem": PEM}
    assert "checksum/hub-ca" in pod(objects)["metadata"]["annotations"]

    assert {each.partition("=")[0] for each in args(objects)[1:]} <= {flag for p in command.params for flag in p.opts}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 1}, "replica"),
        ({"images": {"vlm": "x"}}, "vlm"),
        ({"hub": {"endpoint": "hub.test"}}, "endpoint"),
        ({"hub": {"ca": "ca.pem"}}, "BEGIN CERTIFICATE"),
        ({"namespaces": ["Team A"]}, "namespaces"),
    ],
)
def test_bad_values_are_refused_by_name(values, named):
    done = helm("template", CHART, values=values)
    assert done.returncode == 1
    assert named in done.stderr


def install(sandbox, namespace, *flags, **values):
    where = ("--kubeconfig", sandbox.kubeconfig, "--namespace", namespace.name)
    return helm("install", "tandem", CHART, *where, *flags, values=values)


def test_a_crd_that_someone_else_owns_is_explained(sandbox, plain_ns):
    done = install(sandbox, plain_ns, crds={"tandem": False})
    assert done.returncode == 1
    assert "dynamoworkermetadatas.nvidia.com is already installed, by something other than Helm" in done.stderr
    assert "--set crds.dynamo=false" in done.stderr


@pytest.mark.parametrize("exists", [False, True])
def test_dcgms_namespace_need_not_exist(sandbox, plain_ns, exists):
    dcgm = "kube-public" if exists else "no-such-namespace"
    values = {"crds": {"tandem": False, "dynamo": False}, "namespaces": [plain_ns.name], "dcgm": {"namespace": dcgm}}
    done = install(sandbox, plain_ns, replicas=0, **values)
    assert done.returncode == 0, done.stderr
    try:
        account = f"--as=system:serviceaccount:{plain_ns.name}:tandem"
        answer = sandbox.kubectl("auth", "can-i", "list", "pods", "--namespace", dcgm, account, check=False)
        assert answer.stdout.strip() == ("yes" if exists else "no")
        assert f"--dcgm-namespace={dcgm if exists else ''}" in args([plain_ns.get("Deployment", "tandem")])
        assert ("does not exist" in done.stdout) != exists
    finally:
        helm("uninstall", "tandem", "--kubeconfig", sandbox.kubeconfig, "--namespace", plain_ns.name)


def test_workflows_pass_actionlint():
    programs = conda_env("actionlint", ("actionlint", "shellcheck")) / "bin"
    workflows = sorted((ROOT / ".github/workflows").iterdir())
    argv = [programs / "actionlint", "-shellcheck", programs / "shellcheck", *workflows]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_release_finds_the_line_that_it_rewrites():
    pattern = re.search(r'sed -i "s\|(.*?)\|', (ROOT / ".github/workflows/release.yaml").read_text())[1]
    assert len(re.findall(pattern, (CHART / "values.yaml").read_text(), re.MULTILINE)) == 1


def test_the_docker_context_has_what_the_dockerfile_copies():
    copied = re.findall(r"^COPY (?!--from)(.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    sources = set(" ".join(copied).split())
    assert sources == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in sources)


def test_null_maps_and_a_dotted_release_name_render():
    assert pod(render(podAnnotations=None, podLabels=None, images=None)) == pod(render())
    done = helm("template", "a.b", CHART)
    assert [each["metadata"]["name"] for each in of_kind(filter(None, yaml.safe_load_all(done.stdout)), "Service")] == [
        "a-b-tandem-metrics"
    ]


def test_a_tag_in_the_repository_is_refused():
    assert "image.tag" in helm("template", "t", CHART, values={"image": {"repository": "r.example:5000/t:1"}}).stderr
    assert (
        "r.example:5000/t:" in pod(render(image={"repository": "r.example:5000/t"}))["spec"]["containers"][0]["image"]
    )
