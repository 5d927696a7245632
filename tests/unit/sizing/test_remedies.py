"""Does what each refusal says, reading only its text, and expects a plan."""

import copy
import random
import re
from dataclasses import replace
from itertools import product

import pytest

from tandem.api.problems import Refusal
from tandem.api.spec import Spec
from tandem.sizing import catalog
from tandem.sizing.size import size
from tests.unit.sizing.specs import DEEPSEEK, LLAMA, QWEN_MOE, SMALL, planned, refused, sizes, spec_of

MODELS = [
    *(SMALL, LLAMA, DEEPSEEK, QWEN_MOE, "openai/gpt-oss-120b", "moonshotai/Kimi-K3", "Qwen/Qwen3.5-27B"),
    *("mistralai/Mixtral-8x22B-v0.1", "MiniMaxAI/MiniMax-M2.5", "meta-llama/Llama-3.1-405B", "org/private"),
]
GPUS = ["l4", "l40s", "a100-40gb", "h100", "h200", "b200", "gb300"]
FLAGS = {"vllm": "--max-model-len", "sglang": "--context-length", "trtllm": "--max-seq-len"}
MOST_COMBINATIONS = 12


def random_spec(seed):
    rng = random.Random(seed)
    name, engine = rng.choice(MODELS), rng.choice(["vllm", "sglang", "sglang", "trtllm"])
    spec = {"model": {"name": name}, "engine": {"name": engine}, "gpu": {"type": rng.choice(GPUS)}}
    for role in ("prefill", "decode") if rng.random() < 0.8 else ("decode",):
        fields = rng.sample(["tensor", "pipeline", "data", "expert"], rng.randint(not catalog.lookup(name), 3))
        spec[role] = {"parallelism": {field: rng.choice([1, 1, 2, 2, 3, 4, 4, 6, 8, 16, 32]) for field in fields}}
    context = rng.choice([4096, 32768, 131072, 2_000_000])
    method = rng.choice(["mtp", "mtp", "ngram", "eagle3"])
    for chance, path, value in (
        (0.3, "gpu.perNode", rng.choice([1, 2, 4, 6])),
        (0.3, "gpu.budget", rng.choice([2, 4, 8, 16, 32])),
        (0.15, "decode.gpu.type", rng.choice(GPUS)),
        (0.2, "model.speculative", speculation(method)),
        rng.choice(
            [
                (0.4, "model.maxContextLength", context),
                (0.2, f"{rng.choice(['engine', 'decode'])}.extraArgs", [FLAGS[engine], str(context)]),
            ]
        ),
    ):
        if rng.random() < chance:
            put(spec, path, value)
    return spec


def speculation(method):
    return {"method": method} | ({"draftModel": {"name": "org/draft"}} if method in ("eagle3", "draft") else {})


def put(spec, path, value):
    *parents, last = path.split(".")
    for name in parents:
        spec = spec.setdefault(name, {})
    spec[last] = value


def problems_of(spec):
    try:
        size(Spec.model_validate(spec), catalog.lookup(spec["model"]["name"]), None)
    except Refusal as refusal:
        return refusal.problems
    return ()


def suggestions(problem):
    """Each is the fields to set. Of a range, the bound and a value well inside it."""
    path, remedy = problem.path.removeprefix("spec."), problem.message.partition("; ")[2]
    if found := re.search(r"(\w+) values that work: ([\d, ]*\d)", remedy):
        assert path.endswith(found[1])
        yield from ({path: int(value)} for value in found[2].split(", "))
    if "layouts that work" in remedy:
        for layout in re.findall(r"\((tensor .*?)\)", remedy):
            role = path.partition(".")[0]
            yield {f"{role}.parallelism.{size}": int(count) for size, count in map(str.split, layout.split(", "))}
    if found := re.search(r"maxContextLength to (\d+) or less( in place of)?", remedy):
        flags = {"engine.extraArgs": [], "decode.extraArgs": []} if found[2] else {}
        yield from ({"model.maxContextLength": int(found[1]) // part, **flags} for part in (1, 8))
    if found := re.match(r"set (\d+) or less", remedy):
        for length in (int(found[1]), int(found[1]) // 8):
            yield {path: [problem.message.split()[0], str(length)] if path.endswith("extraArgs") else length}
    if found := re.match(r"set (\d+) or more", remedy):
        yield from ({path: int(found[1]) * times} for times in (1, 3))
    if found := re.search(r"types that work: (.*)", remedy):
        yield from ({path: name} for name in found[1].split(", "))
    if found := re.match(r"use engine (vllm or sglang|vllm|sglang)", remedy):
        yield from ({"engine.name": name} for name in found[1].split(" or "))
    if path == "model.speculative.method":
        yield from ({"model.speculative": speculation(m)} for m in re.findall(r"\b(ngram|eagle3|draft)\b", remedy))


def amended(spec, changes):
    result, merged = copy.deepcopy(spec), {}
    for change in changes:
        for path, value in change.items():
            # Two upper bounds on the context are both met by the lower.
            merged[path] = min(value, merged.get(path, value)) if path == "model.maxContextLength" else value
    for path, value in merged.items():
        put(result, path, value)
    for owner in ("engine", "decode"):
        if arguments := result[owner].get("extraArgs"):
            arguments[:] = [FLAGS[result["engine"]["name"]], arguments[1]]
    return result


def check_suggestions(spec):
    """Returns how many amended specs it planned."""
    problems = problems_of(spec)
    menus = [list(suggestions(problem)) for problem in problems]
    if not problems or problems[-1].path == "spec.model.name":
        return 0
    assert all(menus), (spec, problems)
    # Every suggestion at least once, and then a sample of the ways to combine them.
    ways = [[menu[index % len(menu)] for menu in menus] for index in range(max(map(len, menus)))]
    if len(menus) > 1:
        combinations = list(product(*menus))
        ways += random.Random(0).sample(combinations, min(len(combinations), MOST_COMBINATIONS))
    for changes in ways:
        assert not problems_of(amended(spec, changes)), (spec, problems, changes)
    return len(ways)


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_any_one_suggestion_from_each_problem_gives_a_plan(first):
    assert sum(check_suggestions(random_spec(seed)) for seed in range(first, first + 50)) > 100


def written(name, gpu, engine, prefill, decode, **model):
    pools = {"prefill": {"parallelism": prefill}, "decode": {"parallelism": decode}}
    gpu = gpu if isinstance(gpu, dict) else {"type": gpu}
    return {"model": {"name": name, **model}, "engine": {"name": engine}, "gpu": gpu, **pools}


@pytest.mark.parametrize(
    ("spec", "paths"),
    [
        (written(SMALL, "h100", "sglang", {"tensor": 3}, {"pipeline": 2}), ["prefill.parallelism.tensor"]),
        (
            written(SMALL, "h100", "sglang", {"tensor": 3}, {"pipeline": 3}),
            ["prefill.parallelism.tensor", "decode.parallelism.pipeline"],
        ),
        (
            written(SMALL, "h100", "vllm", {"tensor": 3}, {"tensor": 3}),
            ["prefill.parallelism.tensor", "decode.parallelism.tensor"],
        ),
        (written(SMALL, {"type": "h100", "budget": 6}, "vllm", {"tensor": 3}, {}), ["prefill.parallelism.tensor"]),
        (
            written(LLAMA, {"type": "h100", "budget": 4}, "vllm", {"tensor": 3}, {}),
            ["prefill.parallelism.tensor", "gpu.budget"],
        ),
        (
            written(LLAMA, "h100", "vllm", {}, {"tensor": 2}, maxContextLength=200_000),
            ["model.maxContextLength", "decode.parallelism.tensor"],
        ),
        (
            written(QWEN_MOE, "h200", "sglang", {}, {"data": 4}, speculative={"method": "mtp"}),
            ["model.speculative.method"],
        ),
        (written("moonshotai/Kimi-K3", "l4", "vllm", {}, {}), ["gpu.type"]),
    ],
)
def test_a_refusal_names_every_field_that_has_to_change_and_no_other(spec, paths):
    assert [problem.path.removeprefix("spec.") for problem in problems_of(spec)] == paths
    assert check_suggestions(spec)


def test_suggested_sizes_stay_within_the_budget():
    assert refused(gpu={"type": "h100", "budget": 4}, decode={"tensor": 3}).message.endswith("work: 1, 2, 4")


def test_a_pool_grows_beyond_its_needs_rather_than_be_refused_for_the_other():
    assert sizes(planned(prefill={"tensor": 32}))[0] == 32


def test_a_model_problem_comes_with_the_gpu_type_that_would_be_asked_for_next():
    spec = written(SMALL, {}, "vllm", {}, {}, speculative={"method": "mtp"})
    assert [problem.path for problem in problems_of(spec)] == ["spec.model.speculative.method", "spec.gpu.type"]


def test_a_model_that_fits_no_gpu_is_told_so():
    facts = catalog.lookup(LLAMA)
    with pytest.raises(Refusal, match=r"spec.model.name: .* use a quantized checkpoint or a smaller model"):
        size(spec_of(LLAMA), replace(facts, dense_parameters=10_000 * facts.dense_parameters), None)
