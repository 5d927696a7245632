"""The GitOps examples, read by Kustomize, by Argo CD's own Lua interpreter and by Flux's own schemas."""

import os
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from tandem.api import keys
from tandem.cli.reader import read_one
from tandem.sandbox import tools
from tandem.toolchain.environments import conda_env

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/gitops"


def run(*argv):
    done = subprocess.run(
        argv, capture_output=True, text=True, check=False, env={"KUBECONFIG": os.devnull, "HOME": "/"}
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def documents(folder):
    return [found for file in sorted(folder.glob("*.yaml")) for found in yaml.safe_load_all(file.read_text())]


def build(overlay, tmp_path):
    built = tmp_path / "built.yaml"
    built.write_text(run(tools.kubernetes() / "kubectl", "kustomize", EXAMPLES / "kustomize" / overlay))
    return read_one(str(built)).deployment


def test_the_staging_overlay_needs_no_gpu(tmp_path):
    built = build("staging", tmp_path)
    assert (built.metadata.namespace, built.spec.engine.name, built.spec.gpu.type) == ("staging", "mocker", None)


def test_the_production_overlay_autoscales_and_follows_a_renamed_claim(tmp_path):
    spec = build("production", tmp_path).spec
    assert [(pool.replicas, pool.bounds) for pool in spec.pools.values()] == [(None, (1, 8)), (None, (2, 8))]
    assert spec.model.cache.claim_name == "prod-weights"


@pytest.mark.parametrize(
    ("spec", "seen", "conditions", "health", "message"),
    [
        ({}, None, {}, "Progressing", "Waiting"),
        ({}, 1, {"Ready": "True"}, "Progressing", "Waiting"),
        ({}, 2, {}, "Progressing", "Waiting"),
        ({}, 2, {"Ready": "False", "Reconciling": "True", "Stalled": "False"}, "Progressing", "about Ready"),
        ({}, 2, {"Ready": "False", "Reconciling": "True", "reason": "AwaitingPromotion"}, "Suspended", "about Ready"),
        ({}, 2, {"Ready": "True", "KVTransferHealthy": "Unknown"}, "Healthy", "about Ready"),
        ({}, 2, {"Ready": "True", "RolledBack": "True", "reason": "RolledBack"}, "Healthy", "about Ready"),
        ({}, 2, {"Ready": "True", "KVTransferHealthy": "False"}, "Degraded", "about KVTransferHealthy"),
        ({}, 2, {"Ready": "False", "Available": "True", "Stalled": "True"}, "Degraded", "about Stalled"),
        ({"suspend": True}, 2, {"Ready": "False", "Reconciling": "True"}, "Progressing", "about Ready"),
        ({"suspend": True}, 2, {"Ready": "False", "Reconciling": "False"}, "Suspended", "about Ready"),
        ({"paused": True}, 2, {"Ready": "False"}, "Suspended", "spec.paused"),
    ],
)
def test_argo_cd_reads_the_health(tmp_path, spec, seen, conditions, health, message):
    resource = {
        "apiVersion": keys.API_VERSION,
        "kind": keys.KIND,
        "metadata": {"name": "qwen", "generation": 2},
        "spec": {"decode": {}} | spec,
    }
    if seen:
        reason = {"reason": conditions.pop("reason")} if "reason" in conditions else {}
        listed = [
            {"type": kind, "status": value, "message": f"about {kind}", **reason} for kind, value in conditions.items()
        ]
        resource["status"] = {"observedGeneration": seen, "conditions": listed}
    file = tmp_path / "resource.yaml"
    file.write_text(yaml.safe_dump(resource))
    argocd = conda_env("argocd", ["argocd-cli 3.4.*"]) / "bin/argocd"
    script = EXAMPLES / "argocd/argocd-cm.yaml"
    said = run(argocd, "admin", "settings", "resource-overrides", "health", file, "--argocd-cm-path", script)
    assert f"STATUS: {health}\nMESSAGE: {message}" in said


def closed(schema):
    """As the API server reads a schema: no fields but those listed."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if isinstance(schema.get("properties"), dict) else {}
    return strict | {key: closed(value) for key, value in schema.items()}


def test_the_flux_examples_fit_fluxs_crds():
    flux = conda_env("flux", ["flux 2.8.*"]) / "bin/flux"
    schemas = {
        (f"{crd['spec']['group']}/{version['name']}", crd["spec"]["names"]["kind"]): version["schema"]
        for crd in yaml.load_all(run(flux, "install", "--export"), yaml.CSafeLoader)
        if crd and crd["kind"] == "CustomResourceDefinition"
        for version in crd["spec"]["versions"]
    }
    ours = [found for found in documents(EXAMPLES / "flux") if found["kind"] != "Namespace"]
    assert {found["kind"] for found in ours} == {"GitRepository", "HelmRelease", "Kustomization"}
    for found in ours:
        jsonschema.validate(found, closed(schemas[found["apiVersion"], found["kind"]]["openAPIV3Schema"]))


def test_the_examples_point_at_paths_and_values_that_exist():
    found = {(each["kind"], each["metadata"]["name"]): each for each in documents(EXAMPLES / "flux")}
    found |= {(each["kind"], each["metadata"]["name"]): each for each in documents(EXAMPLES / "argocd")}
    release, application = found["HelmRelease", "tandem"]["spec"], found["Application", "tandem"]["spec"]["source"]
    for chart, values in (
        (release["chart"]["spec"]["chart"], release["values"]),
        (application["path"], application["helm"]["valuesObject"]),
    ):
        defaults = yaml.safe_load((ROOT / chart / "values.yaml").read_text())
        assert values["image"].keys() <= defaults["image"].keys()
    for models in (found["Kustomization", "models"]["spec"], found["Application", "models"]["spec"]["source"]):
        assert (ROOT / models["path"] / "kustomization.yaml").exists()
