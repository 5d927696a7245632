import pytest

from tandem.cli import doctor_images
from tandem.plan.observed import summarise
from tests.unit.workers.building import flag, frozen, main, pod, warned

TAGGED = "registry.example.com/qwen:1"


def test_every_pool_mounts_the_image_and_downloads_nothing():
    revision = frozen(model={"source": {"image": {"reference": TAGGED, "subPath": "models/"}}})
    for role in ("prefill", "decode"):
        assert {"name": "tandem-model", "image": {"reference": TAGGED}} in pod(revision, role)["volumes"]
        assert main(revision, role)["volumeMounts"][-1]["mountPath"] == "/models/model"
        assert flag(revision, "--model", role) == "/models/model/models"
        assert "initContainers" not in pod(revision, role)


@pytest.mark.parametrize(("reference", "moves"), [(TAGGED, True), (f"{TAGGED}@sha256:{'0' * 64}", False)])
def test_a_tag_may_move(reference, moves):
    assert warned(frozen(model={"source": {"image": {"reference": reference}}}), "pushed again") == moves


@pytest.mark.parametrize(
    ("reason", "message", "said"),
    [
        ("ImagePullBackOff", f'Back-off pulling image "{TAGGED}"', f"image {TAGGED} cannot be pulled"),
        ("ErrImagePull", "not found", f"image engine:1 or {TAGGED} cannot be pulled"),
        (
            "CreateContainerError",
            "failed to mkdir",
            f"failed to mkdir. To mount {TAGGED}, its node needs containerd 2.1",
        ),
    ],
)
def test_a_nodes_trouble_with_the_volume_is_not_put_down_to_the_engines_image(reason, message, said):
    container = {"name": "main", "image": "engine:1", "state": {"waiting": {"reason": reason, "message": message}}}
    spec = {"volumes": [{"name": "tandem-model", "image": {"reference": TAGGED}}]}
    body = {"kind": "Pod", "metadata": {"name": "p"}, "spec": spec, "status": {"containerStatuses": [container]}}
    assert summarise(body).diagnosis.message.startswith(said)


@pytest.mark.parametrize(
    ("gate", "runtime", "said"),
    [
        (0, "containerd://2.1.4", "not available: model.source.image needs the feature gate"),
        (1, "containerd://1.7.27-gke.1", "not available on a:"),
        (1, "cri-o://1.33.2", "is on"),
    ],
)
def test_doctor_reads_the_gate_and_the_runtimes(gate, runtime, said):
    metrics = f'kubernetes_feature_enabled{{name="ImageVolume",stage="BETA"}} {gate}\n'.encode()
    node = {"metadata": {"name": "a"}, "status": {"nodeInfo": {"containerRuntimeVersion": runtime}}}
    assert said in doctor_images.examine(metrics, [node]).message
