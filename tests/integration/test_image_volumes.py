"""The sandbox's API server has the feature gate ImageVolume off, as Kubernetes 1.34 does by default."""

from tests.integration.serving import manifest


def test_a_cluster_without_image_volumes_says_so_before_any_pod(ns):
    ns.apply(manifest(model={"name": "org/model", "source": {"image": {"reference": "registry.example.com/m:1"}}}))
    ns.wait_for("chat", "Stalled", reason="ImageVolumeUnsupported")
    assert "feature gate ImageVolume" in ns.condition("chat", "Stalled")["message"]
    assert not ns.list("deployment")
