"""`model.multimodal` and the encode pool, as each engine's own parser reads them."""

import pytest

from tests.engines.specs import ENGINES, frozen, launches
from tests.engines.test_command_lines import understood

BASE = {"gpu": {"type": "h200"}, "prefill": {}, "decode": {}}


def spec_of(engine="vllm", **model):
    return BASE | {"model": {"name": "Qwen/Qwen3.5-27B", **model}, "engine": {"name": engine}}


def media(parsers, hub, spec):
    """By role."""
    revision = frozen(spec)
    ranks = {role: launches(revision, role, hub)[0] for role in revision.templates}
    seen = {role: parsers[revision.engine].ask("parse", argv, env=env) for role, (argv, env) in ranks.items()}
    assert not [each for each in seen.values() if "error" in each]
    return {role: each["media"] for role, each in seen.items()}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("multimodal", [None, False])
def test_images_are_on_by_default_and_can_be_turned_off(parsers, hub, engine, multimodal):
    seen = media(parsers, hub, spec_of(engine, multimodal=multimodal))
    assert [each["images"] for each in seen.values()] == [multimodal is None] * 2


@pytest.mark.parametrize("engine", ENGINES)
def test_the_flag_may_still_be_given_too(parsers, hub, engine):
    spec = spec_of() | {"engine": {"name": engine, "extraArgs": ["--enable-multimodal"]}}
    assert media(parsers, hub, spec)["decode"]["images"]


def test_sglang_fetches_from_the_hosts_that_are_named_or_from_none(parsers, hub):
    named = spec_of() | {"engine": {"name": "sglang", "extraArgs": ["--allowed-media-domains", "img.example.com"]}}
    specs = (spec_of("sglang"), named, spec_of("sglang", allowInternalMediaURLs=True))
    hosts = [media(parsers, hub, spec)["prefill"]["hosts"] for spec in specs]
    assert hosts == [["inline.invalid"], ["img.example.com"], []]


@pytest.mark.parametrize("reader", ["prefill", "decode"])
def test_the_pool_that_reads_prompts_asks_the_encoder(parsers, hub, reader):
    spec = spec_of(speculative={"method": "mtp"}) | {"encode": {}, "prefill": {} if reader == "prefill" else None}
    spec["engine"]["extraArgs"] = ["--max-num-seqs", "8", "--mm-processor-kwargs", '{"max_pixels": 200704}']
    understood(parsers, hub, spec)
    seen = media(parsers, hub, spec)
    assert [role for role, each in seen.items() if each["asks_encoder"]] == [reader]
    assert all(each["images"] and each["embeddings"] == (role != "encode") for role, each in seen.items())
