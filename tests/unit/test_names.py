import re

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tandem.api.fields import SUBDOMAIN
from tandem.manifests import names

LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
REVISION = "0123abcd"
accepted = st.from_regex(SUBDOMAIN, fullmatch=True).filter(lambda name: len(name) <= 63) | st.text(
    "a1", min_size=1, max_size=63
)


def by_kind(name):
    pools = [(role, REVISION) for role in ("prefill", "decode")]
    return {
        "Service": {names.service(name), names.discovery_service(name), names.members_service(name)}
        | {names.revision_service(name, shown) for shown in (REVISION, "canary")},
        "Deployment": {names.part(name, role) for role in ("router", "canary", "activator")}
        | {names.pool(name, *pool) for pool in (*pools, ("baseline", REVISION), ("placeholder", REVISION))},
        "StatefulSet": {names.group(name, *pool, index) for pool in pools for index in (0, 4095)},
        "Job": {names.pool(name, "download", REVISION)},
        "ServiceAccount": {names.account(name)},
        "ControllerRevision": {names.revision(name, REVISION)},
        "Dynamo": {names.dynamo_namespace(name), f"{names.dynamo_namespace(name)}-{REVISION}"},
    }


@settings(derandomize=True, database=None, deadline=None)
@given(accepted)
@example("3.1-" + "x" * 59)
@example("a" * 30)
@example("a" * 17 + ".b")
def test_every_derived_name_is_valid_after_the_suffixes_that_kubernetes_adds(name):
    derived = by_kind(name)
    assert all(LABEL.fullmatch(each) for found in derived.values() for each in found)
    assert all(len(f"{each}-0123456789") <= 63 for each in derived["StatefulSet"])


@settings(derandomize=True, database=None, deadline=None)
@given(accepted)
@example("dynamo")
@example("a.b")
def test_a_deployment_named_after_anothers_children_shares_nothing_with_it(name):
    mine = by_kind(name)
    rivals = {each for found in mine.values() for each in found} | {names.stem(name), name.replace(".", "-"), name[:-1]}
    rivals |= {rival.rpartition("-")[0] for rival in rivals}
    for rival in (rival for rival in rivals - {name} if re.fullmatch(SUBDOMAIN, rival)):
        theirs = by_kind(rival)
        assert not any(mine[kind] & theirs[kind] for kind in mine), rival


def test_a_plain_name_is_the_services_name():
    assert names.service("qwen") == "qwen" and names.service("q" * 63) == "q" * 63
