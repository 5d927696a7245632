"""The generated pod, and what `podTemplate` may do to it."""

import os
from copy import deepcopy
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tandem.api import keys
from tandem.api.problems import Refusal
from tandem.manifests import scripts, weights, workloads
from tests.unit.workers.building import (
    REAL_ENGINES,
    deployment,
    env,
    frozen,
    main,
    on_main,
    pod,
    refusal,
    warned,
    with_env,
)

GOLDEN = {
    "vllm-rdma": {
        "model": {"tokenSecretRef": {"name": "hf"}},
        "kvTransfer": {"transport": "RDMA", "resources": {"rdma/ib": 1}, "topologyKey": "fabric"},
    },
    "sglang-two-nodes-cached": {
        "model": {"cache": {"claimName": "models"}},
        "engine": {"name": "sglang"},
        "gpu": {"perNode": 1},
        "prefill": None,
        "scheduling": {"gang": "Volcano", "queueName": "llm"},
    },
    "trtllm-efa": {"engine": {"name": "trtllm"}, "kvTransfer": {"transport": "EFA"}},
    "mocker": {"engine": {"name": "mocker"}, "gpu": None},
}


def _brief(value):
    """Without the scripts' source and the GPU table, which have tests of their own."""
    if isinstance(value, dict):
        return {key: "..." if key == "nodeAffinity" else _brief(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_brief(inner) for inner in value]
    named = (
        name for name in ("drain", "probe", "launch", "download", "supervise") if value == scripts.command(name)[2]
    )
    return next((f"<{name}.py>" for name in named), value)


@pytest.mark.parametrize("name", GOLDEN)
def test_the_decode_pool_matches_its_golden_file(name):
    """After a deliberate change, run with UPDATE_GOLDEN=1 and read the diff."""
    revision, owner = frozen(**GOLDEN[name]), deployment().metadata
    spans = revision.resolved.pools["decode"].nodes > 1
    children = (
        workloads.build_multinode_replica(owner, revision, "decode", 0)
        if spans
        else [workloads.build_deployment(owner, revision, "decode", 2)]
    )
    children += [weights.build_job(owner, revision)] if revision.download else []
    text = yaml.safe_dump_all(_brief(children), sort_keys=False, default_flow_style=None, width=120)
    golden = Path(__file__).with_name("golden") / f"{name}.yaml"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(text)
    assert text == golden.read_text()


def patience(probe):
    return probe["periodSeconds"] * (probe["failureThreshold"] - 1)


@pytest.mark.parametrize("per_node", [8, 1])
def test_a_long_load_or_a_stall_restarts_nothing_and_a_quick_model_is_soon_ready(per_node):
    container = main(frozen(gpu={"perNode": per_node}))
    assert patience(container["startupProbe"]) > 40 * 60
    assert patience(container["livenessProbe"]) > 30
    assert container["startupProbe"]["periodSeconds"] <= 2
    assert not any("initialDelaySeconds" in container[f"{kind}Probe"] for kind in ("startup", "readiness"))


@pytest.mark.parametrize(("timeout", "seconds"), [(None, 900), ("2m30s", 150), ("0s", 0)])
def test_one_setting_drives_the_drain_and_a_longer_grace_period(timeout, seconds):
    revision = frozen(drainTimeout=timeout)
    settle, limit = map(float, main(revision)["lifecycle"]["preStop"]["exec"]["command"][-2:])
    after_sigterm = float(env(revision)["DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS"])
    assert limit == seconds
    assert 0 < settle + after_sigterm <= 10
    assert pod(revision)["terminationGracePeriodSeconds"] > limit + settle + after_sigterm


@pytest.mark.parametrize("engine", [*REAL_ENGINES, "mocker"])
def test_only_a_vllm_prefill_worker_waits_for_its_kv_cache_to_empty(engine):
    revision = frozen(engine={"name": engine})
    gauges = {role: main(revision, role)["lifecycle"]["preStop"]["exec"]["command"][6:] for role in revision.templates}
    assert gauges == {"prefill": ["vllm:kv_cache_usage_perc"] if engine == "vllm" else [], "decode": []}


@pytest.mark.parametrize("engine", [*REAL_ENGINES, "mocker"])
def test_only_the_mocker_gets_the_deprecated_health_variable(engine):
    assert ("DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS" in env(frozen(engine={"name": engine}))) == (engine == "mocker")


def test_a_worker_that_runs_nixl_requests_a_further_core_for_each_gpu():
    assert [main(one)["resources"]["requests"]["cpu"] for one in (frozen(prefill=None), frozen())] == ["4", "6"]


@pytest.mark.parametrize("engine", [*REAL_ENGINES, "mocker"])
def test_every_worker_has_shared_memory_and_is_never_best_effort(engine):
    revision = frozen(engine={"name": engine})
    for role in revision.templates:
        [mount] = [one for one in main(revision, role)["volumeMounts"] if one["mountPath"] == "/dev/shm"]
        [volume] = [one["emptyDir"] for one in pod(revision, role)["volumes"] if one["name"] == mount["name"]]
        assert volume["medium"] == "Memory"
        assert volume["sizeLimit"]
        assert {"cpu", "memory", "nvidia.com/gpu"} <= set(main(revision, role)["resources"]["requests"])


@pytest.mark.parametrize("path", ["/dev/shm", "/dev/shm/"])
def test_a_users_own_shared_memory_replaces_ours(path):
    own = on_main(volumeMounts=[{"name": "mine", "mountPath": path}])
    own["podTemplate"]["spec"]["volumes"] = [{"name": "mine", "emptyDir": {"medium": "Memory"}}]
    revision = frozen(decode=own)
    assert [one["name"] for one in main(revision)["volumeMounts"] if "shm" in one["mountPath"]] == ["mine"]
    assert {one["name"] for one in pod(revision)["volumes"]} == {"mine", "tandem-weights"}


def test_a_mocker_without_a_gpu_type_asks_for_nothing_that_a_plain_node_lacks():
    revision = frozen(engine={"name": "mocker"}, gpu=None, kvTransfer=None, nodes=[], commit=None)
    assert set(main(revision)["resources"]["requests"]) == {"cpu", "memory"}
    assert not {"affinity", "initContainers"} & set(pod(revision))
    assert all(one["effect"] == "NoExecute" for one in pod(revision)["tolerations"])
    assert not revision.warnings


def test_each_vllm_pod_offers_its_own_address_for_kv_transfer():
    revision = frozen()
    for role in revision.templates:
        assert env(revision, role)["VLLM_NIXL_SIDE_CHANNEL_HOST"] == {"fieldPath": "status.podIP"}


@pytest.mark.parametrize("host", ["0.0.0.0", "127.0.0.1", "127.1.2.3", "localhost", "::", "[::1]", ""])
def test_a_side_channel_that_no_other_pod_can_reach_is_refused(host):
    assert "other pods cannot reach" in refusal(prefill=with_env("VLLM_NIXL_SIDE_CHANNEL_HOST", host))


def test_templates_merge_by_key_with_the_pools_own_last():
    everyone = on_main(env=[{"name": "A", "value": "all"}, {"name": "B", "value": "all"}])
    everyone["podTemplate"]["metadata"] = {"labels": {"team": "llm"}}
    everyone["podTemplate"]["spec"] |= {"tolerations": [{"key": "spot"}], "hostNetwork": True}
    secret = {"secretKeyRef": {"name": "s", "key": "k"}}
    own = on_main(env=[{"name": "A", "valueFrom": secret}], livenessProbe={"exec": {"command": ["true"]}})
    own["podTemplate"]["spec"]["containers"].append({"name": "sidecar", "image": "busybox"})
    written = deepcopy((everyone, own))
    revision = frozen(workers=everyone, decode=own)
    assert (everyone, own) == written
    assert (env(revision, "prefill")["A"], env(revision)["A"], env(revision)["B"]) == (
        "all",
        secret["secretKeyRef"],
        "all",
    )
    assert [one["key"] for one in pod(revision)["tolerations"]][:2] == ["nvidia.com/gpu", "spot"]
    assert [one["name"] for one in pod(revision)["containers"]] == ["main", "sidecar"]
    assert "httpGet" not in main(revision)["livenessProbe"]
    assert revision.templates["decode"]["metadata"]["labels"]["team"] == "llm"
    assert pod(revision)["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_a_users_node_affinity_holds_together_with_the_gpu_type():
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    zones = [{"key": "zone", "operator": "In", "values": [zone]} for zone in "ab"]
    affinity = {"nodeAffinity": {required: {"nodeSelectorTerms": [{"matchExpressions": [zone]} for zone in zones]}}}
    [ours] = pod(frozen())["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
    merged = pod(frozen(decode={"podTemplate": {"spec": {"affinity": affinity}}}))["affinity"]["nodeAffinity"]
    assert [term["matchExpressions"] for term in merged[required]["nodeSelectorTerms"]] == [
        [*ours["matchExpressions"], zone] for zone in zones
    ]


def test_a_template_can_remove_and_loosen_what_tandem_sets():
    changed = on_main(livenessProbe=None, securityContext={"privileged": True}, resources={"limits": {"memory": "4Gi"}})
    container = main(frozen(decode=changed))
    assert "livenessProbe" not in container
    assert "allowPrivilegeEscalation" not in container["securityContext"]
    assert set(container["resources"]["requests"]) == {"cpu", "nvidia.com/gpu", "ephemeral-storage"}
    assert warned(frozen(decode=on_main(lifecycle=None)), "replaces the drain hook")


def in_spec(**fields):
    return {"podTemplate": {"spec": fields}}


@pytest.mark.parametrize(
    ("template", "said"),
    [
        (in_spec(containers=[{"name": "mian", "env": []}]), "no container 'mian' to change; name it main"),
        (in_spec(containers={"main": {}}), "spec.containers: must be a list"),
        (in_spec(containers=[{"env": []}]), "containers[0]: must be a mapping with name"),
        (in_spec(containers=[{"name": "main", "$patch": "delete"}]), "cannot be removed"),
        (in_spec(nodeSelecter={}), "did you mean nodeSelector?"),
        (in_spec(env=[]), "in the one named main"),
        ({"podTemplate": {"nodeSelector": {}}}, "only metadata and spec"),
        ({"podTemplate": {"metadata": {"labels": {keys.ROLE_LABEL: "x"}}}}, "use a label of your own"),
        ({"podTemplate": {"metadata": {"labels": {keys.REPLICA_LABEL: "x"}}}}, "use a label of your own"),
        ({"podTemplate": {"metadata": {"annotations": {"scrape": True}}}}, "put it in quotes"),
        (on_main(env={"A": "1"}), "env: must be a list"),
        (with_env("A", 1), "put it in quotes"),
        (on_main(command=["sh"]), "use spec.engine.extraArgs"),
        (on_main(args=["--model", "other"]), "use spec.engine.extraArgs"),
        (on_main(image="other"), "use spec.engine.image"),
        (on_main(resources={"limits": {"nvidia.com/gpu": 1}}), "spec.decode.parallelism"),
        (on_main(volumeMounts=[{"name": "x", "mountPath": "/models/hub"}]), "spec.model.source"),
        (in_spec(serviceAccountName="mine"), "spec.workers.serviceAccountName"),
        (in_spec(terminationGracePeriodSeconds=30), "spec.drainTimeout"),
        (with_env("DYN_NAMESPACE_WORKER_SUFFIX", "x"), "find this worker"),
        (with_env("DYN_DISCOVERY_BACKEND", "etcd"), "remove it"),
        (with_env("DYN_VLLM_HEADLESS", "true"), "spec.decode.parallelism"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_template_that_is_malformed_or_contradicts_the_spec_is_refused(template, said):
    message = refusal(decode=template)
    assert message.startswith("spec.decode.podTemplate")
    assert said in message


def test_the_pools_may_not_differ_in_attention_backend_nor_starve_the_offload():
    backend = with_env("VLLM_ATTENTION_BACKEND", "FLASHINFER")
    assert "same in prefill and decode" in refusal(decode=backend)
    assert env(frozen(workers=backend))["VLLM_ATTENTION_BACKEND"] == "FLASHINFER"
    small = on_main(resources={"limits": {"memory": "64Gi"}})
    assert "no room" in refusal(workers=small, kvCache={"offload": {"cpuMemory": "100Gi"}})


_KEYS = st.sampled_from(
    """metadata spec labels containers initContainers name env value valueFrom resources limits requests volumes
    affinity volumeMounts mountPath securityContext capabilities add lifecycle preStop nodeAffinity nodeSelectorTerms
    tolerations requiredDuringSchedulingIgnoredDuringExecution memory terminationGracePeriodSeconds $patch""".split()  # noqa: SIM905
)
_JUNK = st.recursive(
    st.sampled_from([None, 1, True, "main", "delete", "replace", "UCX_TLS", "VLLM_HOST_IP"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=2),
    max_leaves=5,
)
_FIELDS = st.dictionaries(_KEYS, _JUNK, min_size=1, max_size=2)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    _FIELDS.map(lambda fields: {"podTemplate": fields})
    | _FIELDS.map(lambda fields: in_spec(**fields))
    | _FIELDS.map(lambda fields: on_main(**fields))
    | st.builds(with_env, st.sampled_from(["UCX_TLS", "VLLM_HOST_IP"]), _JUNK)
)
def test_any_template_gives_a_pod_or_a_refusal(template):
    try:
        revision = frozen(workers=template, kvTransfer={"transport": "RDMA"})
    except Refusal as refused:
        assert all(problem.path.startswith("spec.workers.podTemplate") for problem in refused.problems)
    else:
        assert main(revision)["args"] == main(frozen(kvTransfer={"transport": "RDMA"}))["args"]


def _selecting(product):
    return {"podTemplate": {"spec": {"nodeSelector": {"nvidia.com/gpu.product": product}}}}


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (_selecting("NVIDIA-L4"), "sized for h200"),
        (on_main(ports=[{"containerPort": 9090, "name": "metrics"}]), "by the name system"),
        (with_env("CUDA_VISIBLE_DEVICES", "0"), "hides some of the 2 GPUs"),
        (with_env("DYN_TCP_RPC_HOST", "127.0.0.1"), "cannot reach"),
    ],
)
def test_a_template_whose_pods_could_never_serve_is_refused(template, cause):
    assert cause in refusal(workers=template)


@pytest.mark.parametrize(
    "template",
    [_selecting("NVIDIA-H200"), on_main(ports=[{"containerPort": 5600}]), with_env("CUDA_VISIBLE_DEVICES", "1,0")],
)
def test_a_template_that_agrees_with_the_spec_passes_in_silence(template):
    assert frozen(workers=template).warnings == ()


def test_a_template_that_takes_away_the_token_or_the_readiness_probe_draws_a_warning():
    assert warned(frozen(workers={"podTemplate": {"spec": {"automountServiceAccountToken": False}}}), "its token")
    assert warned(frozen(workers=on_main(readinessProbe=None)), "still counts as ready")


def test_a_template_that_would_hide_a_worker_from_the_routers_is_overruled_with_a_warning():
    template = with_env("CONTAINER_NAME", "mine")["podTemplate"]
    template["metadata"] = {"labels": {keys.DYNAMO_DISCOVERY_LABEL: "false"}}
    revision = frozen(workers={"podTemplate": template})
    assert env(revision)["CONTAINER_NAME"] == "main" and warned(revision, "CONTAINER_NAME stays main")
    assert revision.templates["decode"]["metadata"]["labels"][keys.DYNAMO_DISCOVERY_LABEL] == "true"
    assert not warned(frozen(), "routers find workers")
