"""Weights in an OCI image, which the kubelet pulls and mounts."""

from collections.abc import Iterator

from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.spec import Spec
from tandem.engines.base import Report
from tandem.manifests import weights

RUNTIMES = "containerd 2.1 or CRI-O 1.31, or later"
NEEDS = f"the feature gate ImageVolume on the API server and the kubelets, and {RUNTIMES}"
_FIELDS = {weights.MODEL: "spec.model.source.image", weights.DRAFT: "spec.model.speculative.draftModel.source.image"}


def _references(spec: Spec) -> Iterator[tuple[str, str]]:
    for which, model in weights.models(spec).items():
        if model.source.image:
            yield _FIELDS[which], model.source.image.reference


def advise(spec: Spec, report: Report) -> None:
    for path, reference in _references(spec):
        if "@" not in reference:
            report.warn(
                f"{path}.reference",
                f"if {reference} is pushed again, pods on different nodes load different weights;"
                " add its digest, as in @sha256:...",
            )


def trial(spec: Spec, workload: Json) -> Json | None:
    """A Deployment with nothing in it that the API server could refuse but the image volumes, if there are any."""
    volumes = [{"name": f"v{n}", "image": {"reference": found}} for n, (_, found) in enumerate(_references(spec))]
    if not volumes:
        return None
    template = workload["spec"]["template"]
    main = {key: template["spec"]["containers"][0][key] for key in ("name", "image")}
    pod = {"metadata": {"labels": template["metadata"]["labels"]}, "spec": {"containers": [main], "volumes": volumes}}
    return workload | {"spec": {"replicas": 0, "selector": workload["spec"]["selector"], "template": pod}}


def unsupported(spec: Spec) -> Refusal:
    path, _ = next(_references(spec))
    message = f"this cluster cannot mount an image as a volume. That takes {NEEDS}. Or use a claim or a bucket"
    return Refusal([Problem(path, message)], "ImageVolumeUnsupported")
