"""The loop guard wraps a private method of Dynamo's vLLM worker. This fails when a new Dynamo has changed it."""

from tandem.manifests import scripts


def test_the_guard_ends_a_reply_of_dynamos_own_handler_and_counts_it(parsers):
    seen = parsers["vllm"].ask("loop", scripts.command("loop_guard")[-1])
    assert "error" not in seen, seen["error"]
    assert (seen["tokens"], seen["released"]) == (80, True)
    assert (seen["last"]["finish_reason"], seen["last"]["stop_reason"]) == ("length", "repetition_detected")
    assert "tandem_loop_guard_stopped_total 1.0" in seen["metrics"]
