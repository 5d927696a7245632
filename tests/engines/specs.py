"""The specs that go through the parsers, and the command line that each of their pods would run."""

import json
import random
import re
from contextlib import suppress
from pathlib import Path

import yaml

from tandem.api.problems import Refusal
from tandem.api.resource import InferenceDeployment
from tandem.api.revision import Placement
from tandem.api.site import Site
from tandem.api.spec import Spec
from tandem.engines import registry
from tandem.engines.base import POD_IP, Worker
from tandem.engines.flags import CommandLine
from tandem.revision.freeze import Lookups, freeze

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "tests/data/models"
ENGINES = ("vllm", "sglang", "trtllm")
EXAMPLES = {path.stem: yaml.safe_load(path.read_text())["spec"] for path in sorted(ROOT.glob("examples/*.yaml"))}
LLAMA, SMALL, MOE = "meta-llama/Llama-3.3-70B-Instruct", "Qwen/Qwen3-8B", "Qwen/Qwen3-30B-A3B"
EAGLE = "yuhuili/EAGLE3-LLaMA3.3-Instruct-70B"


def frozen(spec):
    deployment = InferenceDeployment.model_validate({"metadata": {"name": "m"}, "spec": spec})
    config = json.loads((CONFIGS / f"{spec['model']['name'].replace('/', '--')}.json").read_text())
    return freeze(deployment, Lookups(config, "a" * 40, "b" * 40), Site(), None)


def command_line(engine, extra):
    model = {"name": SMALL, "speculative": {"method": "draft", "draftModel": {"name": SMALL}}}
    spec = Spec.model_validate({"model": model, "prefill": {}, "decode": {"extraArgs": extra}})
    return CommandLine(registry.ENGINES[engine], Worker(spec, "decode", Placement(), None, None, "/model"))


def launches(revision, role, hub):
    """For each rank, the engine's arguments and environment, with `hub` in place of the downloaded weights."""
    main = revision.templates[role]["spec"]["containers"][0]
    env = {item["name"]: item.get("value", "127.0.0.1") for item in main["env"]}
    shared = [re.sub(r"/models/hub/([^/]+)/[ab]{40}", rf"{hub}/\1", word).replace("$$", "$") for word in main["args"]]
    shared = [word.replace(POD_IP, "127.0.0.1") for word in shared]
    # Under MPI only the leader has a command line.
    several = revision.resolved.pools[role].nodes > 1 and revision.engine != "trtllm"
    ranks = json.loads(main["command"][4]) if several else [[]]
    return [(shared + [word.replace("{leader}", "127.0.0.1") for word in own], env) for own in ranks]


def spread(engine, count):
    """`count` random specs that Tandem accepts; the same ones on every run."""
    rng, accepted = random.Random(engine), []
    for _ in range(100 * count):
        spec = _draw(rng, engine)
        with suppress(Refusal):
            frozen(spec)
            accepted.append(spec)
        if len(accepted) == count:
            return accepted
    raise AssertionError(f"Tandem refuses nearly every {engine} spec")


def _draw(rng, engine):
    def maybe(*values):
        return rng.choice(values) if rng.random() < 0.4 else None

    def pool():
        tensor, data = rng.choice((1, 2, 4, 8)), rng.choice((1, 1, 2, 4))
        expert = rng.choice((1, 2, tensor * data)) if name == MOE else 1
        sizes = {"tensor": tensor, "pipeline": rng.choice((1, 1, 1, 2)), "data": data, "expert": expert}
        return {"parallelism": sizes if rng.random() < 0.8 else {"strategy": rng.choice(("Throughput", "Latency"))}}

    name = rng.choice((LLAMA, SMALL, MOE, MOE))
    drafted = {
        "method": "eagle3" if name == LLAMA else "draft",
        "draftModel": {"name": EAGLE if name == LLAMA else SMALL},
    }
    return {
        "model": {
            "name": name,
            "servedName": maybe("chat", "a$(b)/c"),
            "trustRemoteCode": maybe(True),
            "maxContextLength": maybe(4096, 32768),
            "quantization": maybe("fp8"),
            "toolCallParser": maybe("hermes", "llama3_json"),
            "reasoningParser": maybe("qwen3"),
            "structuredOutputs": maybe({}, {"backend": "guidance"}, {"backend": "llguidance"}, {"backend": "outlines"}),
            "speculative": maybe({"method": "ngram", "tokens": rng.randint(1, 5)}, drafted),
        },
        "engine": {"name": engine},
        "gpu": {"type": rng.choice(("h100", "h200", "b200")), "perNode": rng.choice((2, 4, 8))},
        "prefill": pool() if rng.random() < 0.6 else None,
        "decode": pool(),
        "kvCache": {
            "blockSize": maybe(32, 64, 128),
            "dtype": maybe("fp8", "auto", "bf16"),
            "offload": maybe({"cpuMemory": "64Gi"}),
        },
        "kvTransfer": {"transport": rng.choice(("TCP", "RDMA", "EFA"))},
    }
