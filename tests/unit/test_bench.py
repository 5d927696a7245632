"""`tandem bench`: what is sent, what is made of the replies, and who gets the blame."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tandem.api.resource import InferenceDeployment
from tandem.api.site import Site
from tandem.api.spec import Slo
from tandem.api.status import Status
from tandem.api.workload import Traffic
from tandem.bench import aiperf, load, records, results, tokenizer
from tandem.bench.errors import BenchError
from tandem.bench.prediction import predict
from tandem.bench.records import Reply
from tandem.bench.results import Routers
from tandem.cli import bench, bench_report, bench_route, plan
from tandem.cli.bench_target import Running
from tandem.cli.main import cli
from tandem.cli.terminal import as_text
from tandem.revision.freeze import Lookups, freeze
from tandem.simulate.traces import Request

WORKLOAD = {"inputTokens": 4000, "outputTokens": 500, "sharedPrefixPercentage": 30, "requestsPerSecond": 10}
SLO = {"ttft": "1s", "itl": "40ms"}
STEADY = load.of_trace([Request(100 * index, 1000, 11) for index in range(101)], None)
GOOD = [Reply(index / 10, 50 + index / 10, 50.4 + index / 10, None, 0.2, 1000, 11, 250) for index in range(101)]
SAME = Routers(101 * 0.19, 101, 1010 * 0.02, 1010)


def traffic(**changes):
    return Traffic.model_validate(WORKLOAD | changes)


def test_a_workload_becomes_its_rate_its_lengths_and_its_prefix():
    made = load.of_workload(traffic(), None, 100, None)
    rows = list(made.rows("x"))
    assert len(rows) == 1000 and 99_000 < rows[-1]["timestamp"] < 100_000
    assert sum(row["input_length"] for row in rows) == pytest.approx(4_000_000, rel=0.02)
    assert sum(row["output_length"] for row in rows) == pytest.approx(500_000, rel=0.03)
    shared = set(rows[0]["hash_ids"]) & set(rows[1]["hash_ids"])
    assert len(shared) * made.block == 1200 and all(set(row["hash_ids"][:3]) == shared for row in rows)
    assert len(load.of_workload(traffic(), 0.5, None, None).requests) == 30
    assert all(sum(each[1:3]) < 4096 for each in load.of_workload(traffic(), None, None, 4096).requests)


def test_a_trace_is_cut_and_described_and_no_block_has_two_sizes():
    whole = [Request(0, 1024, 10, ["a", "b"]), Request(1000, 600, 20, ["a", "b"]), Request(2000, 424, 30)]
    made = load.of_trace([*whole, Request(9000, 1, 1)], 2)
    first, second, third = (row["hash_ids"] for row in made.rows("x"))
    assert first[0] == second[0] and len({*first, *second, *third}) == 4
    described = made.described
    assert (described.output_tokens, described.shared_prefix_percentage, described.requests_per_second) == (20, 25, 1.5)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: load.of_workload(None, 5, None, None), "nothing to send: give --trace"),
        (lambda: load.of_workload(traffic(requestsPerSecond=None), None, None, None), "give --rate"),
        (lambda: load.of_workload(traffic(), 0.001, None, None), "no request falls within 60 s"),
        (lambda: load.of_workload(traffic(), float("inf"), None, None), "at most 100,000;"),
        (lambda: load.of_workload(traffic(), None, 3000, None), "120,000,000 prompt tokens"),
        (lambda: load.of_trace([Request(0, 1, 1), Request(7.2e6, 1, 1)], None), "7,200 seconds.*--duration"),
        (lambda: tokenizer.of_model("s3://bucket/model", "main"), "is not on the hub.*--tokenizer"),
        (lambda: tokenizer.given("here/tokenizer.json"), "no such file"),
    ],
)
def test_what_cannot_be_sent_is_refused_with_a_remedy(make, said):
    with pytest.raises(BenchError, match=said):
        make()


@pytest.mark.parametrize(
    "text", [b'{"tokenizer_class": "X"}', b'{"model": "a"}', b"version https://git-lfs", b"\n\xff"]
)
def test_a_file_that_is_no_tokenizer_is_refused_by_its_name(text, tmp_path):
    (file := tmp_path / "tokenizer.json").write_bytes(text)
    with pytest.raises(BenchError, match=r"tokenizer\.json: holds no vocabulary"):
        tokenizer.given(str(tmp_path))
    file.write_text('{"model": {"vocab": {"a": 0}}}')
    assert tokenizer.given(str(tmp_path)) == file


def record(index, metrics, **more):
    about = {"conversation_id": f"x-{index}", "request_start_ns": 10**9, "request_end_ns": 2 * 10**9}
    values = {name: {"value": value} for name, value in metrics.items()}
    return json.dumps({"metadata": about, "metrics": values, **more}) + "\n"


def test_aiperfs_records_are_read_and_a_stream_without_its_usage_has_failed():
    lines = [
        record(3, {"time_to_first_token": 200, "usage_prompt_tokens": 9, "usage_completion_tokens": 5}),
        record(0, {"time_to_first_token": 200}),
        record(1, {}, error={"code": 429, "message": '{"error": {"message": "slow down"}}'}),
        record(1, {}, error={"code": 429, "message": '{"kind": "Status", "message": "too many"}'}),
        record(1, {}, error={"code": 502, "message": "<html>\n bad"}),
        record(2, {}, error={"type": "TimeoutError", "message": "TimeoutError()"}),
        '{"metadata"',
    ]
    whole, *failed = records.replies(lines, STEADY)
    assert (whole, whole.itl) == (Reply(0.3, 1, 2, None, 0.2, 9, 5), 0.2)
    assert [each.error for each in failed] == [
        "the stream ended early",
        "HTTP 429: slow down",
        "HTTP 429: the API server: too many",
        "HTTP 502: <html> bad",
        "no whole reply within --timeout",
    ]


def test_aiperf_is_given_no_hub_no_token_and_nothing_to_poll(tmp_path, monkeypatch):
    for name in ("HF_TOKEN", "OPENAI_API_KEY", "HTTPS_PROXY", "AIPERF_HTTP_SSL_VERIFY", "OTEL_EXPORTER_OTLP_ENDPOINT"):
        monkeypatch.setenv(name, "the user's")
    (tmp_path / "words").write_text("{}")
    env = aiperf._environment(tmp_path, tmp_path / "words")
    assert "the user's" not in env.values() and env["HF_HUB_OFFLINE"] == "1"
    given = aiperf.arguments(STEADY, "http://127.0.0.1:1", "m", "-k", 5)
    assert {"--no-gpu-telemetry", "--no-server-metrics", "--api-key=-k"} < set(given)


def test_slow_and_failed_requests_both_miss_the_slo():
    slow = [replace(GOOD[0], ttft=1.5, ended=51.7), replace(GOOD[1], ended=GOOD[1].sent + 0.7)]
    failed = [replace(GOOD[2], error=f"HTTP 400: {tokens} tokens are too many") for tokens in (9000, 9001)]
    found = results.figures([*slow, *failed, *GOOD[5:]], STEADY, Slo.model_validate(SLO))
    assert (found["sloAttainment"], found["errors"]) == (96, {"HTTP 400: 9000 tokens are too many": 2})
    assert (found["ttftP95Seconds"], found["ttftP99Seconds"], found["itlP50Seconds"]) == (0.2, 1.5, 0.02)
    assert (found["requestsPerSecond"], found["outputTokensPerSecond"], found["cachedPercentage"]) == (9.8, 107.8, 25)
    said = "The slo was missed: of 4 requests, 1 had a late first token, 1 had slow tokens, 2 failed. During a run, `t`"
    assert bench_report.verdict("t", results.figures(slow + failed, STEADY, Slo(**SLO)), None).startswith(said)
    only_failed = results.figures(GOOD[:2] + failed, STEADY, Slo(**SLO))
    assert bench_report.verdict("t", only_failed, None) == "The slo was missed: of 4 requests, 2 failed."
    assert results.figures(GOOD, STEADY, Slo())["sloAttainment"] is None


def test_throughput_falls_when_replies_fall_behind_and_not_because_they_are_long():
    long = [replace(each, ended=each.ended + 30) for each in GOOD]
    behind = [replace(each, ended=each.ended + each.due) for each in GOOD]
    assert [results.figures(each, STEADY, Slo())["requestsPerSecond"] for each in (long, behind)] == [10.1, 5.05]


@pytest.mark.parametrize(
    ("replies", "routers", "blamed"),
    [
        (GOOD, SAME, None),
        ([replace(each, ttft=5, ended=each.sent + 5.2) for each in GOOD], SAME._replace(ttft_sum=101 * 4.9), None),
        ([replace(each, error="HTTP 429: the queue is full") for each in GOOD[:5]] + GOOD[5:], SAME, None),
        ([replace(each, sent=each.sent + each.due / 10) for each in GOOD], SAME, "generator"),
        (GOOD, SAME._replace(ttft_sum=101 * 0.1), "path"),
        (GOOD, SAME._replace(itl_sum=1010 * 0.01), "path"),
        ([replace(GOOD[0], error="HTTP 429: the API server: too many"), *GOOD[1:]], None, "path"),
        (GOOD, Routers(50, 500, 1, 5000), None),
    ],
)
def test_the_generator_or_the_path_is_blamed_only_for_what_it_did(replies, routers, blamed):
    assert (results.limit(replies, routers) or [None])[0] == blamed


def test_other_traffic_and_other_lengths_are_pointed_out():
    assert not list(results.doubts(GOOD, STEADY, SAME))
    odd = [replace(each, prompt_tokens=1300, tokens=4) for each in GOOD]
    busy, prompts, replies = results.doubts(odd, STEADY, SAME._replace(ttft_count=500))
    assert "other traffic" in busy and "1,300 tokens, not 1,000" in prompts and "4 tokens, not 11" in replies


def test_the_prediction_is_plans_and_follows_the_replicas_that_run():
    spec = {"model": {"name": "Qwen/Qwen3-32B"}, "gpu": {"type": "h200"}, "prefill": {}, "decode": {}}
    deployment = InferenceDeployment.model_validate(
        {"metadata": {"name": "a"}, "spec": spec | {"slo": SLO, "workload": WORKLOAD}}
    )
    planned, revision = plan.report(deployment, None)["workload"], freeze(deployment, Lookups(), Site(), None)
    counts = {role: pool["replicas"] for role, pool in planned["pools"].items()}
    found = predict(deployment.spec, revision, counts, traffic())
    assert (found["ttftP95Seconds"], found["itlP95Seconds"]) == (planned["ttftP95Seconds"], planned["itlP95Seconds"])
    assert found["sloAttainment"] >= 95
    swamped = predict(deployment.spec, revision, dict.fromkeys(counts, 1), traffic(requestsPerSecond=100))
    assert (swamped["ttftP95Seconds"], swamped["sloAttainment"]) == (None, 0)
    assert swamped["mostRequestsPerSecond"] < found["mostRequestsPerSecond"]

    class Found:
        namespace = name = "a"
        cluster = SimpleNamespace(now=lambda: 0)

        def read(self):
            pools = {"prefill": {"readyReplicas": 1}, "decode": {"readyReplicas": 2}}
            return {"metadata": {"name": "a"}, "spec": spec, "status": {"pools": pools}}

    status = Status.model_validate({"pools": {role: {"readyReplicas": 1} for role in counts}})
    running = Running(Found(), deployment.spec, status, revision)
    report = bench._report(running, replace(STEADY, described=traffic(requestsPerSecond=100)), GOOD, SAME)
    lines = {" ".join(line.split()) for line in as_text(bench_report.view(report)).splitlines()}
    assert lines >= {
        "TTFT p95 200 ms 1.0 s overloaded",
        "Within SLO 100.0% 95% 0.0%",
        "warning: decode went from 1 to 2 ready replicas; the prediction is for 1",
        "The slo was met.",
    }, lines


def test_an_address_is_taken_as_clients_write_it():
    for path in ("", "/", "/v1", "/v1/", "/v1/chat/completions"):
        assert bench_route.address(None, None, f"https://127.0.0.1:1/llm{path}") == "https://127.0.0.1:1/llm"


@pytest.mark.parametrize(
    "flags",
    [
        "--url 127.0.0.1:8000",
        "--url http://a:b@127.0.0.1",
        "--url http://127.0.0.1:x",
        "--duration 0s",
        "--rate nan",
        "--rate 1 --trace t",
    ],
)
def test_bad_usage_is_told_before_a_cluster_is_asked(flags, tmp_path):
    assert CliRunner().invoke(cli, ["bench", "a", *flags.split(), f"--kubeconfig={tmp_path}/none"]).exit_code == 2
