from dataclasses import replace

import pytest
from rich.console import Console

from tandem.api.adapters import HeldAdapter
from tandem.api.site import Site
from tandem.api.status import Failure, Status
from tandem.cli.status_view import view
from tandem.manifests import records
from tandem.manifests.adapters import placeholder_env
from tandem.plan import adapters
from tandem.plan.observed import Pod, summarise
from tandem.plan.reconcile_plan import plan
from tandem.plan.snapshot import ProbeResults, Snapshot
from tests.unit.workers.building import COMMIT, deployment, frozen

SQL = {"name": "sql", "repository": "org/sql"}
REVISION = frozen(model={"adapters": []})
PODS = [
    Pod(kind="Pod", name=role, uid=role, role=role, revision=REVISION.name, ready=True, node="n", ip="127.0.0.1")
    for role in ("prefill", "decode")
]
LOADED, ACTIVE = {"checksum": "c"}, {"checksum": "c", "active": True}
TOO_HIGH = {"reason": "RankTooHigh", "message": "its rank is 128"}


def snapshot(stored=None, listed=(SQL,), commit=COMMIT, pods=PODS, offered=("sql",), **reports):
    spec = deployment(model={"adapters": list(listed)})
    record = summarise(records.build_controller_revision(spec.metadata, REVISION, 1))
    status = Status(adapters=stored and [stored], current_revision=REVISION.name)
    state = Snapshot(spec, status, [record, *pods], Site(), 1000.0, REVISION.name)
    version = adapters.version(state, spec.spec.model.adapters[0])
    heard = {pod: {"sql": HeldAdapter(**{"version": version} | said)} for pod, said in reports.items()}
    commits = {adapters.version(state, each): commit for each in adapters.unpinned(state)}
    return replace(state, probes=ProbeResults(adapters=heard, offered=frozenset(offered)), adapter_commits=commits)


def entry(*args, **options):
    return adapters.statuses(snapshot(*args, **options))[0]


READY = entry(prefill=ACTIVE, decode=ACTIVE)


@pytest.mark.parametrize(
    ("seen", "state", "released"),
    [
        ({}, "Loading", False),
        ({"prefill": LOADED, "decode": {}}, "Loading", False),
        ({"prefill": LOADED, "decode": ACTIVE | {"version": "earlier"}}, "Loading", False),
        ({"prefill": LOADED, "decode": ACTIVE}, "Loading", True),
        ({"prefill": ACTIVE, "decode": ACTIVE, "offered": ()}, "Loading", True),
        ({"prefill": ACTIVE, "decode": ACTIVE}, "Ready", True),
        ({"prefill": ACTIVE, "decode": TOO_HIGH}, "Failed", True),
        ({"prefill": ACTIVE, "decode": ACTIVE | {"checksum": "d"}}, "Failed", True),
        ({"pods": ()}, "Pending", True),
    ],
)
def test_a_version_is_released_once_every_worker_has_a_verdict(seen, state, released):
    assert (entry(**seen).state, entry(**seen).released) == (state, released)


def test_a_restart_of_the_operator_a_new_worker_or_sleep_undo_nothing():
    assert entry(READY, offered=()) == READY
    assert entry(READY, prefill=ACTIVE).state == entry(READY, pods=()).state == "Ready"


def test_a_commit_stays_until_its_own_entry_changes_and_outlasts_an_outage():
    moved, edited = "b" * 40, [SQL | {"revision": "v2"}]
    assert entry(READY, [SQL, SQL | {"name": "other"}], moved).commit == COMMIT
    assert (entry(READY, edited, moved).commit, entry(READY, edited, moved).released) == (moved, False)
    waiting = entry(READY, edited, Failure(reason="HubUnreachable", message="no answer"))
    assert (waiting.state, waiting.version, waiting.commit) == ("Pending", READY.version, COMMIT)
    gone = entry(READY, edited, Failure(reason="AdapterNotFound", message="no v2"))
    assert (gone.state, gone.version) == ("Failed", None)


def test_names_that_the_routers_would_confuse_are_refused():
    found = adapters.statuses(snapshot(listed=[SQL | {"name": "a/sql"}, SQL | {"name": "A.sql"}]))
    assert [each.reason for each in found] == [None, "NameTaken"]


def test_a_failure_shows_by_name_and_stalls_nothing():
    state = snapshot(prefill=TOO_HIGH, decode=TOO_HIGH)
    status = plan(state).status()
    assert status.condition("AdaptersReady").message == "sql: its rank is 128"
    assert status.condition("Stalled").status == "False"
    body = {"metadata": {"name": "q", "namespace": "n"}, "spec": {"model": {"name": "m"}}, "status": status.to_json()}
    with (console := Console(width=200)).capture() as shown:
        console.print(view(body, [], 1000.0))
    assert f"sql RankTooHigh 0 {COMMIT[:12]} its rank is 128" in " ".join(shown.get().split())


def test_workers_may_watch_their_own_deployment_only():
    (role,) = [child for child in plan(snapshot()).children.objects if child["kind"] == "Role"]
    assert (role["rules"][-1]["resourceNames"], role["rules"][-1]["verbs"]) == (["qwen"], ["list", "watch"])


def test_a_placeholder_covers_the_adapters_that_its_revision_offers():
    assert placeholder_env([READY], REVISION) == [{"name": "TANDEM_ADAPTERS", "value": "sql"}]
    assert not placeholder_env([READY], frozen())
    assert not placeholder_env([READY], frozen(model={"adapters": [], "servedName": "renamed"}))


def test_a_canary_fails_only_for_an_adapter_that_the_old_revision_serves():
    serving, failed = ({"sql": HeldAdapter(version="v", **said)} for said in (ACTIVE, TOO_HIGH))
    assert adapters.lost([serving], [serving, failed]).message == "adapter sql: its rank is 128"
    assert adapters.lost([failed], [failed]) is adapters.lost([failed], [serving]) is None
