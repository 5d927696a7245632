"""`python -m benchmarks.spot` also stops the machine in silence, which takes longer, and runs real vLLM."""

from tests.integration import preemption


def test_a_notice_shorter_than_the_streams_loses_none_and_the_workers_are_replaced_elsewhere(ns):
    seen = preemption.preempt(ns)
    whole = [(True, preemption.TOKENS)] * preemption.STREAMS
    assert [(reply.ok, reply.tokens) for reply in seen.replies] == whole, seen.replies
    assert seen.moved, "no stream outlasted the notice on that node"
    assert seen.replaced_on == {seen.spare}
