from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tandem.api.problems import Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.site import Node, Site
from tandem.controller.cluster import ApiError
from tandem.controller.lookups import RevisionResolver


async def test_a_refusal_is_worked_out_once_and_ends_when_its_cause_does():
    nodes = []
    resolver = RevisionResolver(SimpleNamespace(nodes=lambda: tuple(nodes)), Site())
    spec = {"model": {"name": "/models/mine"}, "decode": {"parallelism": {"tensor": 1}}}
    deployment = InferenceDeployment.model_validate({"metadata": {"name": "m", "uid": "u"}, "spec": spec})

    async def refusal():
        with pytest.raises(Refusal, match=r"spec\.gpu\.type") as caught:
            await resolver.freeze(deployment, None)
        return caught.value

    assert await refusal() is await refusal()
    nodes.append(Node("a", {"nvidia.com/gpu.product": "NVIDIA-H200"}, {"nvidia.com/gpu": 8}))
    assert (await resolver.freeze(deployment, None)).resolved.pools["decode"].gpu_type == "h200"
    await resolver.aclose()


@pytest.mark.parametrize("server", ["keeps", "drops", "lacks the field"])
async def test_an_image_volume_must_survive_the_dry_run(server):
    async def dry_run(body):
        if server == "lacks the field":
            raise ApiError(500, '.spec.template.spec.volumes[name="v0"].image: field not declared in schema')
        if server == "drops":
            del body["spec"]["template"]["spec"]["volumes"]
        return body

    resolver = RevisionResolver(SimpleNamespace(nodes=tuple, dry_run=dry_run), Site())
    spec = {
        "model": {"name": "m", "source": {"image": {"reference": "m:1"}}},
        "engine": {"name": "mocker"},
        "decode": {},
    }
    deployment = InferenceDeployment.model_validate({"metadata": {"name": "m", "uid": "u"}, "spec": spec})
    with nullcontext() if server == "keeps" else pytest.raises(Refusal, match="cannot mount an image"):
        await resolver.freeze(deployment, None)
    await resolver.aclose()
