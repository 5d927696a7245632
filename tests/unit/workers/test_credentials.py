from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.revision.freeze import Lookups, freeze


def test_the_secrets_keys_reach_every_pool_beside_a_templates_own():
    own = {"configMapRef": {"name": "settings"}}
    spec = {
        "model": {"name": "Qwen/Qwen3-8B", "credentialsSecretRef": {"name": "bucket"}},
        "gpu": {"type": "h200"},
        "prefill": {"podTemplate": {"spec": {"containers": [{"name": "main", "envFrom": [own]}]}}},
        "decode": {},
    }
    deployment = InferenceDeployment.model_validate({"metadata": {"name": "m"}, "spec": spec})
    pods = freeze(deployment, Lookups(), Site(), None).templates
    secret = {"secretRef": {"name": "bucket"}}
    found = {role: pod["spec"]["containers"][0]["envFrom"] for role, pod in pods.items()}
    assert found == {"prefill": [own, secret], "decode": [secret]}
