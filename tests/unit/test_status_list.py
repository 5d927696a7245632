"""`tandem status` with no name."""

from tandem.cli import status_list
from tandem.cli.terminal import as_text
from tests.unit.plan.virtual import VirtualCluster


def test_a_value_that_only_a_newer_operator_knows_does_not_cost_the_list():
    cluster = VirtualCluster().ready()
    metadata = cluster.body["metadata"] | {"namespace": "llm"}
    status = cluster.status.to_json() | {"sleep": "Dozing"}
    body = cluster.body | {"kind": "InferenceDeployment", "metadata": metadata, "status": status}
    listed = {"deployments": [body], "endpoints": []}
    row = as_text(status_list.view(status_list.Scope(None, None), listed)).splitlines()[1].split()
    assert (row[0], row[3:5], row[-1]) == ("llm", ["decode", "1/1"], "Ready")
    assert status_list.as_json(listed)["deployments"][0]["status"]["sleep"] == "Dozing"
