"""The worker's side, with real files and a stand-in for the engine."""

import asyncio
import sys
from types import SimpleNamespace

import pytest

from tandem.manifests import scripts
from tandem.manifests.scripts import adapters as script
from tests import lora
from tests.unit.workers.test_adapters import FACTS

DYNAMO = SimpleNamespace(LoRARequest=SimpleNamespace, BYPASS_REMOTE_PREFILL_ANNOTATION="bypass")


async def until(holds):
    async with asyncio.timeout(60):
        while not holds():
            await asyncio.sleep(0.05)


class Worker:
    _served_model_name = "base"

    def __init__(self, folder):
        self.folder, self.engine_client, self.loaded, self.cards = folder, self, set(), set()
        fetcher = [sys.executable, *scripts.command("adapter_fetch", scripts.command("bucket")[-1])[1:]]
        self.adapters = script.Adapters(self, DYNAMO, folder, fetcher, FACTS)
        self.adapters.spawn(self.adapters.keep())

    async def add_lora(self, request):
        self.loaded.add(request.lora_int_id)

    async def remove_lora(self, number):
        self.loaded.discard(number)

    async def _register_lora_discovery(self, name, _):
        self.cards.add(name)

    async def _unregister_lora_discovery(self, name):
        self.cards.remove(name)

    async def want(self, seed, released=True, rank=4, **more):
        source = str(lora.write(self.folder / f"source-{seed}", seed, rank))
        self.adapters.settled.clear()
        entry = {"name": "sql", "state": "Loading", "version": f"v{seed}", "source": source, "released": released}
        self.adapters.tell([entry | more])
        await self.adapters.settled.wait()

    def stream(self, prefilled=None):
        async def engine(_, request, __):
            lora_request, reused = request["model"].lora, "prefill_result" in request
            yield {"lora": lora_request, "reused": reused, "disaggregated_params": {"kv_transfer_params": {}}}

        request = {"model": "sql"} | ({"prefill_result": prefilled} if prefilled else {})
        return self.adapters.generate(engine, request, None)

    async def ask(self, prefilled=None):
        (chunk,) = [chunk async for chunk in self.stream(prefilled)]
        return chunk


@pytest.fixture
async def worker(tmp_path):
    yield (worker := Worker(tmp_path))
    for task in worker.adapters.tasks:
        task.cancel()


async def test_a_change_waits_for_its_release_and_a_prefilled_request_keeps_its_weights(worker):
    await worker.want(1)
    old = await worker.ask()
    await worker.want(2, released=False)
    assert (await worker.ask())["lora"] == old["lora"]
    await worker.want(2)
    new, late = await worker.ask(), await worker.ask(prefilled=old)
    assert new["lora"].lora_path != old["lora"].lora_path
    assert (late["lora"], late["reused"]) == (old["lora"], True)
    foreign = await worker.ask(prefilled={"disaggregated_params": {script.STAMP: "other weights"}})
    assert (foreign["lora"], foreign["reused"]) == (new["lora"], False)


async def test_old_weights_stay_under_their_own_name_until_their_last_reply_ends(worker, monkeypatch):
    monkeypatch.setattr(script, "RETIRE_SECONDS", 0)
    await worker.want(1)
    old = (await anext(running := worker.stream()))["lora"]
    await worker.want(2)
    new = (await worker.ask())["lora"]
    assert old.lora_name == "sql" != new.lora_name
    assert worker.loaded == {old.lora_int_id, new.lora_int_id}
    await running.aclose()
    assert (await worker.ask())["lora"].lora_name == "sql"
    await until(lambda: worker.loaded == {new.lora_int_id})
    assert not list(worker.folder.glob("v1-*"))


async def test_only_what_is_released_and_loaded_is_offered(worker):
    await worker.want(1, released=False)
    assert not worker.cards
    await worker.want(1, servedWith="an-earlier-name")
    assert not worker.cards
    await worker.want(1)
    assert worker.cards == {"sql"}
    await worker.want(2, rank=16)
    assert not worker.cards
    with pytest.raises(RuntimeError, match="sql is not loaded"):
        await worker.ask()


async def test_a_failed_fetch_is_tried_again(worker):
    await worker.want(1, source=str(worker.folder / "later"))
    assert (await worker.adapters.report({}))["adapters"]["sql"]["reason"] == "FetchFailed"
    lora.write(worker.folder / "later", 1)
    await until(lambda: worker.cards)
