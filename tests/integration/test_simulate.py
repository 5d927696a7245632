"""`tandem simulate` on Dynamo's real simulator, with traces of a few minutes."""

import gzip
import json

import pytest
from click.testing import CliRunner

from tandem.api.spec import Spec
from tandem.cli.main import cli
from tandem.cli.simulate import environment
from tandem.simulate import engines, process, traces, traffic
from tandem.simulate.job import Job
from tandem.simulate.setup import Setup
from tandem.sizing import catalog

POOL = {"parallelism": {"tensor": 1, "pipeline": 1, "data": 1}, "autoscaling": {"maxReplicas": 6}}
SPEC = {
    "model": {"name": "Qwen/Qwen3-32B"},
    "gpu": {"type": "h200"},
    "slo": {"ttft": "3s", "itl": "60ms"},
    "prefill": POOL,
    "decode": POOL,
}
# Three minutes that are too much for one prefill replica, then three that are not.
REQUESTS = [traces.Request(at, 4000, 8) for at in (*range(0, 180_000, 250), *range(180_000, 360_000, 3000))]


@pytest.fixture
def simulate(tmp_path):
    def simulate(*arguments, **changes):
        manifest = {"apiVersion": "serving.tandem.dev/v1alpha1", "kind": "InferenceDeployment"}
        manifest |= {"metadata": {"name": "qwen"}, "spec": SPEC | changes}
        (tmp_path / "qwen.yaml").write_text(json.dumps(manifest))
        rows = [f"2024-05-10 09:{at // 60_000:02}:{at % 60_000 / 1000:06.3f},{i},{o}" for at, i, o, _ in REQUESTS]
        text = "\r\n".join(["TIMESTAMP,ContextTokens,GeneratedTokens", *rows])
        (tmp_path / "trace.csv.gz").write_bytes(gzip.compress(text.encode()))
        files = ["-f", str(tmp_path / "qwen.yaml"), "--trace", str(tmp_path / "trace.csv.gz")]
        return CliRunner().invoke(cli, ["simulate", *files, *arguments])

    return simulate


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    trace = tmp_path_factory.mktemp("simulate") / "trace.jsonl"
    traces.write(REQUESTS, trace)
    with process.simulator(environment()) as run:

        def replay(policy, *, dcgm=True, **changes):
            spec = Spec.model_validate(SPEC | changes)
            settings, gpus = engines.describe(spec, catalog.lookup(spec.model.name), spec.model.name)
            start = dict.fromkeys(gpus, 1)
            job = {"spec": spec, "trace": str(trace), "policy": policy, "start": start, "dcgm": dcgm}
            return run(Job(**job, startup_seconds=10, engines=settings, gpus=gpus))

        yield replay


def test_the_command_reports_a_pool_that_grows_and_shrinks_and_draws_it(simulate, tmp_path):
    by_gpu = POOL | {"autoscaling": {"maxReplicas": 6, "targetGPUUtilizationPercentage": 80}}
    result = simulate("--startup", "10s", "--plot", str(tmp_path / "run.png"), "-o", "json", prefill=by_gpu)
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    sizes = [change["replicas"] for change in report["changes"] if change["role"] == "prefill"]
    assert sizes[0] > 1 == sizes[-1]
    assert report["requests"] == report["completedRequests"] == len(REQUESTS)
    assert 0.2 < report["gpuHours"] < 0.4
    assert 60 < report["sloAttainment"] < 100
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_a_fixed_size_costs_its_gpus_for_the_whole_trace_and_misses_the_slo(replay):
    outcome = replay("static")
    assert outcome.changes == []
    assert outcome.gpu_hours == pytest.approx(2 * outcome.seconds / 3600)
    assert outcome.attainment < 20


@pytest.mark.parametrize(("policy", "dcgm"), [("hpa", True), ("planner", True), ("tandem", False)])
def test_every_policy_adds_prefill_replicas_under_overload(replay, policy, dcgm):
    assert replay(policy, dcgm=dcgm).peak["prefill"] > 1


def test_the_budget_caps_the_pools(replay):
    outcome = replay("tandem", gpu={"type": "h200", "budget": 2})
    assert outcome.gpu_hours == pytest.approx(2 * outcome.seconds / 3600)


def test_an_aggregated_deployment_is_scaled_too(replay):
    scaled = replay("tandem", prefill=None)
    assert scaled.peak["decode"] > 1
    assert scaled.attainment > replay("static", prefill=None).attainment


def test_a_roomy_deployment_under_constant_agent_traffic_shrinks_and_keeps_its_slo(tmp_path):
    traces.write(traffic.generate(traffic.Mix(30_000, 500, 80), 5, 720, 1), trace := tmp_path / "trace.jsonl")
    pools = {
        role: {"parallelism": {"tensor": tensor}, "autoscaling": {"maxReplicas": 16}}
        for role, tensor in (("prefill", 2), ("decode", 4))
    }
    spec = Spec.model_validate(SPEC | pools | {"gpu": {"type": "h100"}, "slo": {"ttft": "2s", "itl": "30ms"}})
    job = Setup(catalog.lookup(spec.model.name), spec.model.name, 120).job(spec, trace)
    with process.simulator(environment()) as run:
        outcome = run(job.model_copy(update={"start": {"prefill": 6, "decode": 6}}))
    assert outcome.attainment >= 95
    assert any(change.role == "decode" and change.replicas < 6 for change in outcome.changes)


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    """Replays 90 s of overload, in which long prompts come back after others have pushed them out."""
    trace = tmp_path_factory.mktemp("levers") / "trace.jsonl"
    long = [traces.Request(at * 2000, 20_480, 4, range(40 * (at % 15), 40 * (at % 15 + 1))) for at in range(45)]
    traces.write(sorted([*long, *(traces.Request(at, 300, 4) for at in range(1, 90_000, 500))]), trace)
    setup = Setup(catalog.lookup(SPEC["model"]["name"]), SPEC["model"]["name"], 10)
    with process.simulator(environment()) as run:
        yield lambda **changes: run(setup.job(Spec.model_validate(SPEC | changes), trace, "static"))


@pytest.mark.parametrize(
    "changes",
    [
        {"router": {"queue": {"order": "ShortestFirst"}}},
        {"kvCache": {"dtype": "fp8"}},
        {"kvCache": {"offload": {"cpuMemory": "128Gi"}}},
        {"model": SPEC["model"] | {"quantization": "fp8"}},
    ],
)
def test_a_lever_relieves_an_overloaded_prefill_replica(fixed, changes):
    assert fixed(**changes).attainment > fixed().attainment + 10


def test_tcp_slows_the_first_token_and_the_batch_size_moves_it(fixed):
    usual = fixed().ttft_p95
    assert fixed(kvTransfer={"transport": "TCP"}).ttft_worst > fixed().ttft_worst + 2
    assert fixed(prefill=POOL | {"maxBatchTokens": 1024}).ttft_p95 != pytest.approx(usual, rel=0.02)


def test_cache_credit_sends_a_prompt_back_to_its_prefix(fixed):
    two = POOL | {"autoscaling": {"minReplicas": 2, "maxReplicas": 2}}
    blind, drawn = (fixed(prefill=two, router={"cacheCredit": credit}, slo={"ttft": "1s"}) for credit in (0, 4))
    assert drawn.attainment > blind.attainment


@pytest.mark.parametrize(
    ("arguments", "changes", "status", "message"),
    [
        (["--start", "4"], {}, 2, "such as 4:2"),
        (["--start", "9:1"], {}, 1, "spec.prefill allows 1 to 6"),
        (["--start", "3:1"], {"gpu": {"type": "h200", "budget": 3}}, 1, "spec.gpu.budget is 3"),
        (["--startup", "120"], {}, 2, "a duration with a unit"),
        (["--plot", "no/such/folder/run.png"], {}, 1, "cannot be written"),
        (["--trace", "no-such-trace"], {}, 1, "no-such-trace: cannot be read"),
        ([], {"gpu": {"type": "h20"}}, 1, "spec.gpu.type: the simulator has no timings for 'h20'"),
        ([], {"prefill": None, "decode": {"parallelism": {"pipeline": 2}}}, 1, "spec.decode.parallelism.pipeline"),
        ([], {"model": {"name": "acme/private"}}, 1, "--model-config"),
    ],
)
def test_bad_input_is_refused_before_the_simulator_starts(simulate, arguments, changes, status, message):
    result = simulate(*arguments, **changes)
    assert result.exit_code == status
    assert message in result.stderr
    assert "Replaying" not in result.stderr


def test_a_model_is_timed_as_its_twin_where_the_simulator_ships_only_that(simulate):
    pool = {"parallelism": {"tensor": 2}}
    result = simulate("-o", "json", model={"name": "meta-llama/Llama-3.3-70B-Instruct"}, prefill=pool, decode=pool)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["gpuHours"] > 0
