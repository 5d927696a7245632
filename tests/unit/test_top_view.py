"""What `tandem top` prints."""

import json

import pytest
from click.testing import CliRunner

from tandem.api.spec import Spec
from tandem.autoscaling.signals import PoolSample, Sample
from tandem.cli.main import cli
from tandem.cli.terminal import as_text
from tandem.cli.top_percentiles import Percentiles
from tandem.cli.top_view import Look, report, view
from tandem.plan import figures
from tandem.plan.bottleneck import Remedy, Verdict
from tests.unit.plan.virtual import VirtualCluster


def look(sample, evidence="why", **p90):
    cluster = VirtualCluster(slo={"ttft": "2s"}).ready()
    cluster.edit(decode={"replicas": 2})
    cluster.run(60)
    spec, verdict = Spec.model_validate(cluster.body["spec"]), Verdict("Queueing", evidence, Remedy("Act"), "decode")
    body = cluster.body | {"metadata": cluster.body["metadata"] | {"namespace": "llm"}}
    return Look(body, spec, cluster.status, figures.of([sample], "vllm"), p90, verdict, [], cluster.now)


def lines(seen):
    return [" ".join(line.split()) for line in as_text(view(seen, ages=True)).splitlines()]


def test_what_was_not_seen_is_never_zero():
    seen = look(Sample(0, {"decode": PoolSample(2)}))
    expected = {"Requests/s - arrived, - failed, - refused (429)", "TTFT - (slo 2s)", "decode 2/2 2 - - - - -"}
    assert expected <= set(lines(seen))
    found = json.loads(json.dumps(report(seen)))
    assert 0 not in [
        *(value for name, value in found.items() if name != "windowSeconds"),
        *found["pools"]["decode"].values(),
    ]


def test_figures_stand_beside_their_slo_and_source_and_the_last_scaling():
    load = {"in_flight": 1234.4, "queue_depth": 12.5, "router_queue": 0, "kv_utilization": 0.5, "gpu_utilization": 1}
    pool = PoolSample(2, utilization_source="EngineBusyTime", **load)
    shown = lines(look(Sample(0, {"decode": pool}, ttft_seconds=3, itl_seconds=0.02), ttft=4))
    expected = {
        "TTFT 3.0 s (over slo 2s), p90 about 4.0 s",
        "ITL 20 ms (no slo)",
        "decode 2/2 2 1,234 12.5 0 50% 100% (busy time)",
    }
    assert expected <= set(shown) and shown[-1].startswith("decode 1 -> 2 SpecChanged")


def test_a_pods_words_stay_on_one_line_and_do_not_drive_the_terminal():
    assert lines(look(Sample(0, {}), "a\x1b[31m\n[red]b\x07"))[2] == "Queueing (decode): a [red]b. Act"


def reply(*counts):
    name = "dynamo_frontend_time_to_first_token_seconds_bucket"
    return "".join(f'{name}{{le="{le}"}} {n}\n' for le, n in zip((1, 2, "+Inf"), counts, strict=True)).encode()


def test_only_requests_in_a_bucket_wholly_over_the_limit_are_called_late():
    def late(*counts):
        percentiles = Percentiles()
        for now, seen in enumerate((reply(0, 0, 0), reply(*counts))):
            percentiles.update({"a": seen}, now, 5)
        return [percentiles.late(limit) for limit in (1, 1.1, 3)]

    assert late(70, 90, 100) == [0.3, 0.1, 0]
    assert late(2, 2, 4) == late(0, 0, 0) == [0, 0, 0]


def test_percentiles_cover_the_window_and_no_routers_past():
    percentiles, found = Percentiles(), []
    rounds = [
        {"a": reply(0, 0, 900), "b": reply(50, 50, 50)},
        {"a": reply(80, 100, 1000), "b": reply(0, 0, 9)},
        {"a": reply("NaN", 0, 0), "b": reply(0, 0, 909)},
        {"a": reply(999, 999, 1999), "b": reply(0, 0, 909)},
        {"a": reply(999, 999, 1999)},
    ]
    for now, replies in enumerate(rounds):
        percentiles.update(replies, now, 1)
        found.append(percentiles.of(0.9))
    assert found == [{}, {"ttft": 1.5}, {"ttft": 2}, {"ttft": 2}, {}]


@pytest.mark.parametrize("window", ["5", "0s", "11m", "soon"])
def test_a_bad_window_is_bad_usage(window):
    result = CliRunner().invoke(cli, ["top", "chat", "--window", window])
    assert result.exit_code == 2 and "--window" in result.output
