"""Both ways for a spot node to go, side by side, since one of them mostly waits."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.integration import preemption, stress


def test_a_notice_shorter_than_the_streams_loses_none_and_the_workers_are_replaced_elsewhere(sandbox, ns):
    ways = {"killed": preemption.preempt, "silent": partial(preemption.preempt, silent=True)}
    with ThreadPoolExecutor(len(ways)) as pool:
        running = {name: pool.submit(stress.run, sandbox, name, scenario) for name, scenario in ways.items()}
    for name, outcome in running.items():
        seen = outcome.result()
        whole = [(True, preemption.TOKENS)] * preemption.STREAMS
        assert [(reply.ok, reply.tokens) for reply in seen.replies] == whole, (name, seen.replies)
        assert seen.moved, f"{name}: no stream outlasted the notice on that node"
        assert seen.replaced_on == {seen.spare}
