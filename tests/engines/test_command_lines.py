"""Every rendered command line, of every rank, through the engine's own parser."""

import pytest

from tandem.engines.parsers import IN_SGLANG, IN_VLLM
from tandem.manifests.workloads import serving_members
from tests.engines.specs import ENGINES, EXAMPLES, SMALL, frozen, launches, spread

SPREAD = {f"{engine}-{index}": spec for engine in ENGINES for index, spec in enumerate(spread(engine, 40))}


def understood(parsers, hub, spec):
    revision = frozen(spec)
    disaggregated = "prefill" in revision.templates
    for role, placement in revision.resolved.pools.items():
        layout = placement.layout
        for rank, (argv, env) in enumerate(launches(revision, role, hub)):
            seen = parsers[revision.engine].ask("parse", argv, env=env)
            assert "error" not in seen, f"{role} rank {rank}: {' '.join(argv)}\n{seen['error']}"
            assert seen["mode"] in ([role] if disaggregated or role == "encode" else ["agg", "prefill_and_decode"])
            assert seen["namespace"] == f"m-tandem-{revision.name}"
            assert seen["served"] == revision.served_name
            assert (seen["gpus"], seen["data"], seen["experts_split"]) == (layout.gpus, layout.data, layout.expert > 1)
            assert seen["serves"] == (rank < serving_members(revision, role))
            assert seen["events"] or role == "encode" or (disaggregated and role == "decode")
            own = {"vllm": IN_VLLM, "sglang": IN_SGLANG}.get(revision.engine, {})
            assert (seen.get("reasoning") or None) == own.get(spec["model"].get("reasoningParser"))
            if revision.engine == "vllm":
                nixl = {"prefill": "kv_producer", "decode": "kv_consumer"}.get(role) if disaggregated else None
                assert seen.get("connectors", {}).get("NixlConnector") == nixl
                assert seen["first_data_rank"] == rank * layout.data // placement.nodes
            elif revision.engine == "sglang" and disaggregated:
                assert seen["transfer"] == "nixl"


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_engine_reads_each_example_as_it_was_meant(parsers, hub, example):
    understood(parsers, hub, EXAMPLES[example])


@pytest.mark.parametrize("drawn", SPREAD)
def test_the_engine_reads_any_accepted_spec_as_it_was_meant(parsers, hub, drawn):
    understood(parsers, hub, SPREAD[drawn])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_wrong_flag_fails(parsers, hub, engine):
    spec = {"model": {"name": SMALL}, "engine": {"name": engine}, "gpu": {"type": "h200"}, "decode": {}}
    understood(parsers, hub, spec)
    with pytest.raises(AssertionError, match=r"(?is)rank 0: .*\n.*(unrecognized|exited)"):
        understood(parsers, hub, spec | {"decode": {"extraArgs": ["--max-num-sequins", "4"]}})
