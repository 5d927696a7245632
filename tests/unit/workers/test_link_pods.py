import pytest

from tandem.api import keys
from tandem.api.link_test import LinkTestStatus
from tandem.cli.render import render
from tandem.manifests import link_test
from tandem.manifests.scripts.link_test import transports
from tandem.manifests.workloads import KUEUE_LABEL
from tandem.revision.identity import inputs, revision_name
from tests.unit.workers.building import deployment, frozen, main, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def jobs(revision, beside_workers=False):
    record = LinkTestStatus(revision=revision.name, result="Running")
    return list(link_test.build_jobs(deployment().metadata, revision, record, 600, beside_workers=beside_workers))


@pytest.mark.parametrize("transfer", [{"transport": "Auto"}, {"transport": "RDMA", "resources": {}}])
@pytest.mark.parametrize("wish", [{}, {"minGigabytesPerSecond": 20}])
def test_the_field_names_no_revision(transfer, wish):
    without, tested = deployment(kvTransfer=transfer), deployment(kvTransfer=transfer | {"linkTest": wish})
    assert (revision_name(tested), inputs(tested)) == (revision_name(without), inputs(without))


def test_render_shows_the_workers_that_follow_the_test():
    assert render(deployment(kvTransfer={"linkTest": {}})) == render(deployment())


def test_each_end_has_its_pools_devices_and_settings_but_no_weights_and_no_registration():
    own = {
        "resourceClaims": [{"name": "domain", "resourceClaimTemplateName": "domain"}],
        "containers": [{"name": "main", "resources": {"claims": [{"name": "domain"}]}}],
        "hostNetwork": True,
    }
    transfer = {"transport": "RDMA", "resources": {"rdma/ib": 1}}
    revision = frozen(kvTransfer=transfer, workers={"podTemplate": {"spec": own}})
    for job, role in zip(jobs(revision), ("prefill", "decode"), strict=True):
        template = job["spec"]["template"]
        copy, (container,) = template["spec"], template["spec"]["containers"]
        for field in ("image", "env", "resources", "securityContext"):
            assert container[field] == main(revision, role)[field]
        for field in ("resourceClaims", "tolerations", "hostNetwork", "dnsPolicy"):
            assert copy[field] == pod(revision, role)[field]
        assert copy["affinity"]["nodeAffinity"] == pod(revision, role)["affinity"]["nodeAffinity"]
        assert [volume["name"] for volume in copy["volumes"]] == ["tandem-shm"] and not copy["initContainers"]
        assert keys.DYNAMO_DISCOVERY_LABEL not in template["metadata"]["labels"]
        assert container["command"][-2:] == ["UCX", "2"] and "args" not in container
        assert job["spec"]["activeDeadlineSeconds"] == 600


def test_the_ends_match_their_own_affinity_and_keep_off_each_others_node():
    beside_decode = {"topologyKey": "zone", "labelSelector": {"matchLabels": {keys.ROLE_LABEL: "decode"}}}
    own = {"podTemplate": {"spec": {"affinity": {"podAffinity": {REQUIRED: [beside_decode]}}}}}
    for job in jobs(frozen(kvTransfer={"topologyKey": "rack"}, prefill=own)):
        labels, affinity = job["spec"]["template"]["metadata"]["labels"], job["spec"]["template"]["spec"]["affinity"]
        (apart,) = affinity["podAntiAffinity"][REQUIRED]
        assert apart["topologyKey"] == "kubernetes.io/hostname"
        for term in (apart, *affinity["podAffinity"][REQUIRED]):
            assert term["labelSelector"]["matchLabels"].items() <= labels.items()
            assert all(
                labels[rule["key"]] in rule["values"] for rule in term["labelSelector"].get("matchExpressions", ())
            )


def test_it_is_queued_as_the_workers_are_and_preempts_nothing_beside_them():
    revision = frozen(scheduling={"queueName": "gpus", "priorityClassName": "high"}, kvTransfer={"transport": "EFA"})
    first, later = jobs(revision)[0], jobs(revision, beside_workers=True)[0]
    assert first["metadata"]["labels"][KUEUE_LABEL] == "gpus"
    assert [job["spec"]["template"]["spec"].get("priorityClassName") for job in (first, later)] == ["high", None]
    assert "LIBFABRIC" in first["spec"]["template"]["spec"]["containers"][0]["command"]


def table(title, operation, *rows):
    lines = [f"| ucp_context_0 {title} |", f"| {operation} |", "+---+", "| Range | Description | Config |", *rows]
    return "".join(f"[1.5] [pod:9    :0]   {line}\n" for line in lines)


READ = "remote memory read by ucp_get*(multi) into cuda/GPU0 from cuda/dev[0]"
CONTROL = table("inter-node cfg#1", "active message by ucp_am_send*", "| 0..inf | short | tcp/eth0 |")
COPY = table("self cfg#0", READ, "| 0..inf | zero-copy | cuda_copy/cuda |")


@pytest.mark.parametrize(
    ("rows", "used"),
    [
        (["| 0..inf | software emulation | tcp/eth0 |"], ["tcp"]),
        (["|  0 | copy-out | tcp/eth0 |", "| 1..inf | zero-copy | cuda_ipc/cuda |"], ["cuda_ipc"]),
        (["| 0..8K | copy | tcp/eth0 |", "| 8193..2M | zero-copy | rc_mlx5/ib3:1/path0 |"], ["rc_mlx5"]),
        (["| 1..inf | zero-copy | 90% on rc_mlx5/mlx5_0:1 and 10% on tcp/eth0 |"], ["rc_mlx5", "tcp"]),
        ([], []),
    ],
)
def test_the_transport_is_the_one_that_carries_a_block(rows, used):
    assert transports(COPY + table("inter-node cfg#1", READ, *rows) + CONTROL) == used
