"""Worker pods on a real API server: every engine's are valid, members meet, and weights come before workers."""

import pytest

from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.manifests import weights, workloads
from tandem.revision.freeze import Lookups, freeze
from tandem.sandbox.chat import chat
from tandem.sandbox.waiting import wait_until
from tests.engines import hub
from tests.engines.specs import EXAMPLES
from tests.integration.serving import MODEL, bound_claim, edit, manifest, serve, workers


def test_the_api_server_accepts_the_workloads_of_every_example(sandbox, plain_ns):
    for name, spec in EXAMPLES.items():
        metadata = {"name": name, "namespace": plain_ns.name}
        deployment = InferenceDeployment.model_validate({"metadata": metadata, "spec": spec})
        revision, owner = freeze(deployment, Lookups(), Site(), None), deployment.metadata
        children = [weights.build_job(owner, revision)] if revision.download else []
        for role, placement in revision.resolved.pools.items():
            spans = placement.nodes > 1
            children.append(
                workloads.build_multinode_replica(owner, revision, role, 0)[0]
                if spans
                else workloads.build_deployment(owner, revision, role, 1)
            )
        for child in children:
            path = f"/apis/{child['apiVersion']}/namespaces/{plain_ns.name}/{child['kind'].lower()}s"
            stored = sandbox.api.request("POST", f"{path}?dryRun=All&fieldValidation=Strict", child)
            [sent], [kept] = (one["spec"]["template"]["spec"]["containers"] for one in (child, stored))
            assert sent["resources"] == kept["resources"]


def test_a_two_node_replica_serves_from_its_leader_and_leaves_in_order(ns):
    url = serve(ns, prefill=None, gpu={"perNode": 1}, decode={"parallelism": {"tensor": 2}})
    leader, follower = sorted(workers(ns), key=lambda pod: pod["metadata"]["name"])
    assert chat(url, MODEL, "Hello").ok
    assert f" to {leader['status']['podIP']}" in ns.logs(follower)
    registered = {one["metadata"]["name"] for one in ns.list("dynamoworkermetadatas")}
    assert registered & {leader["metadata"]["name"], follower["metadata"]["name"]} == {leader["metadata"]["name"]}
    edit(ns, suspend=True)
    wait_until(lambda: not workers(ns), "the idle replica to leave long before its drainTimeout")


def test_a_failed_download_stalls_with_its_reason_and_workers_wait_for_the_weights(sandbox, ns):
    bound_claim(ns, "models")

    def model(token):
        settings = {"HF_ENDPOINT": server.url, "HF_TOKEN": token, "HF_HUB_OFFLINE": "0"}
        main = {"name": "main", "env": [{"name": name, "value": value} for name, value in settings.items()]}
        cache = {"claimName": "models", "podTemplate": {"spec": {"containers": [main]}}}
        return {"name": MODEL, "revision": hub.PINNED, "cache": cache}

    with hub.serving(sandbox.listen()) as server:
        ns.apply(manifest(prefill=None, model=model("wrong")))
        ns.wait_for("chat", "Stalled")
        assert "the hub answered 401" in ns.condition("chat", "Stalled")["message"]
        assert not workers(ns)
        serve(ns, prefill=None, model=model("secret"))
        assert sorted(server.sent) == sorted(hub.FILES[:3])


@pytest.mark.parametrize(
    ("model", "engine", "reason", "said"),
    [
        ({"source": {"persistentVolumeClaim": {"claimName": "nope"}}}, "mocker", "ClaimNotFound", "Claim nope"),
        ({"cache": {"claimName": "nope"}, "revision": "0" * 40}, "mocker", "ClaimNotFound", "Claim nope"),
        ({"name": "/models/mine"}, "vllm", "SandboxUnsupported", "set spec.engine.name to mocker"),
    ],
)
def test_a_first_install_that_cannot_start_says_why(ns, model, engine, reason, said):
    spec = {"model": {"name": "org/model"} | model, "engine": {"name": engine}, "gpu": {"type": "h200"}}
    ns.apply(manifest(**spec, prefill=None, decode={"parallelism": {"tensor": 1}}))
    ns.wait_for("chat", "Stalled", reason=reason)
    assert said in ns.condition("chat", "Stalled")["message"]


def test_a_misspelt_flag_stalls_with_the_parsers_error_alone(ns):
    ns.apply(manifest(prefill=None, engine={"name": "mocker", "extraArgs": ["--max-num-seqz", "5"]}))
    ns.wait_for("chat", "Stalled", reason="CrashLoopBackOff")
    assert "code 2 (Error): unrecognized arguments: --max-num-seqz 5. Fix" in ns.condition("chat", "Stalled")["message"]
