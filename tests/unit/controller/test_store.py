from hypothesis import given, settings
from hypothesis import strategies as st

from tandem.controller.store import Store

KEY = ("ns", "a")


def body(version, uid="u", name="a", namespace="ns"):
    return {"metadata": {"namespace": namespace, "name": name, "uid": uid, "resourceVersion": str(version)}}


def store():
    return Store(lambda found, _: int(found["metadata"]["resourceVersion"]), lambda *_: None)


async def pages(version, *bodies, meanwhile=lambda: None):
    meanwhile()
    yield list(bodies), version


@settings(derandomize=True, deadline=None)
@given(st.permutations(range(1, 7)), st.sets(st.integers(1, 6)))
def test_the_newest_version_wins_in_any_order_of_arrival(order, deletions):
    known = store()
    for version in order:
        (known.remove if version in deletions else known.put)(body(version))
    assert known.items == ({} if 6 in deletions else {KEY: 6})


async def test_what_we_deleted_is_not_brought_back_by_a_late_event_or_an_older_list():
    known = store()
    known.put(body(5))
    await known.relist("", pages(6, body(6), meanwhile=lambda: known.mark_deleted(KEY, "u")))
    known.put(body(7))
    assert known.items == {}
    known.put(body(9, uid="successor"))
    assert known.items == {KEY: 9}


async def test_a_list_drops_what_it_lacks_but_keeps_newer_writes_and_other_namespaces():
    known = store()
    known.put(body(3, name="deleted"))
    known.put(body(4, namespace="other"))
    await known.relist("ns", pages(10, meanwhile=lambda: known.put(body(11))))
    known.put(body(8, name="deleted"))
    assert known.items == {KEY: 11, ("other", "a"): 4}


async def test_versions_may_go_back_when_etcd_is_restored():
    known = store()
    await known.relist("", pages(100, body(90), body(95, name="later")))
    await known.relist("", pages(50, body(40)))
    assert known.items == {KEY: 40}
    known.put(body(51))
    assert known.items == {KEY: 51}


async def test_an_unreadable_object_does_not_keep_the_others_out():
    known = Store(lambda found, _: found["spec"], lambda *_: None)
    await known.relist("", pages(5, body(3, name="odd"), {**body(4), "spec": "fine"}))
    assert known.items == {KEY: "fine"}
