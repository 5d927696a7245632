"""Tandem's layouts against aiconfigurator's: python -m benchmarks.layouts [--only TEXT] [--fresh]

Exits 1 if `tandem plan` crashes on a real config, or if a target pair is below 90% or chosen less than 100x faster.
"""

import hashlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import click
from click.testing import CliRunner

from tandem.api.revision import Layout
from tandem.api.spec import Spec
from tandem.cli.plan import command
from tandem.sizing.facts import from_config
from tandem.sizing.size import size
from tandem.toolchain.cache import cache_dir, cached

VERSION = "0.12.0"
GPUS, PROMPT, REPLY, TTFT_MS, ITL_MS = 32, 4000, 1000, 2000, 30
PAIRS = {
    "target": (
        "meta-llama/Meta-Llama-3.1-8B l40s vllm",
        "meta-llama/Meta-Llama-3.1-8B h100_sxm vllm",
        "Qwen/Qwen3-32B h100_sxm vllm",
        "Qwen/Qwen3-32B h200_sxm vllm",
        "meta-llama/Meta-Llama-3.1-70B h100_sxm vllm",
        "meta-llama/Meta-Llama-3.1-70B b200_sxm vllm",
        "Qwen/Qwen3-235B-A22B-FP8 h200_sxm vllm",
        "openai/gpt-oss-120b b200_sxm vllm",
        "deepseek-ai/DeepSeek-R1 h200_sxm vllm",
        "moonshotai/Kimi-K2.5 b200_sxm vllm",
    ),
    # With the targets, these shaped the cost model.
    "fitted": (
        "deepseek-ai/DeepSeek-R1 h200_sxm sglang",
        "deepseek-ai/DeepSeek-R1 h200_sxm trtllm",
        "Qwen/Qwen3-235B-A22B-FP8 h200_sxm sglang",
        "Qwen/Qwen3-235B-A22B-FP8 h200_sxm trtllm",
        "MiniMaxAI/MiniMax-M2.5 h200_sxm vllm",
        "meta-llama/Meta-Llama-3.1-405B b200_sxm vllm",
        "Qwen/Qwen3-32B-FP8 h100_sxm trtllm",
        "Qwen/Qwen3-8B a100_sxm sglang",
        "Qwen/Qwen3-30B-A3B h100_sxm vllm",
        "Qwen/Qwen3-235B-A22B b200_sxm sglang",
        "Qwen/Qwen3-Coder-480B-A35B-Instruct b200_sxm vllm",
        "Qwen/Qwen3.5-122B-A10B h100_sxm vllm",
        "mistralai/Mixtral-8x22B-v0.1 h200_sxm sglang",
    ),
    # Never tune on these models: they show how the cost model does on what it has not seen.
    "held out": (
        "Qwen/Qwen3.5-397B-A17B b200_sxm vllm",
        "Qwen/Qwen3.5-35B-A3B h100_sxm sglang",
        "Qwen/Qwen3.5-27B h200_sxm vllm",
        "meta-llama/Llama-4-Scout-17B-16E-Instruct h200_sxm vllm",
        "meta-llama/Llama-4-Maverick-17B-128E-Instruct b200_sxm vllm",
        "mistralai/Mixtral-8x7B-v0.1 h100_sxm trtllm",
        "zai-org/GLM-5-FP8 b200_sxm sglang",
        "openai/gpt-oss-20b h100_sxm vllm",
        "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8 h200_sxm vllm",
        "google/gemma-4-26B-A4B h200_sxm vllm",
    ),
}


def install(path: Path) -> None:
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, path], check=True)
    subprocess.run([*uv, "pip", "install", "--python", path, f"aiconfigurator=={VERSION}"], check=True)


def ask(environment: Path, question: dict, fresh: bool) -> dict:
    """A search takes up to minutes, so answers are kept."""
    text = json.dumps(question, sort_keys=True)
    kept = cache_dir() / f"aiconfigurator-{VERSION}-answers" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
    if fresh or not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        script = [environment / "bin/python", Path(__file__).with_name("reference.py"), text, kept]
        env = os.environ | {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
        done = subprocess.run(script, env=env, capture_output=True, text=True, check=False)
        if done.returncode:
            return {"error": done.stderr.strip().rpartition("\n")[2][:200]}
    return json.loads(kept.read_text())


def plan_every_config(folder: Path) -> bool:
    outcomes = Counter()
    configs = [path for path in sorted(folder.glob("*_config.json")) if "hf_quant" not in path.name]
    for path in configs:
        name = path.name.removesuffix("_config.json").replace("--", "/")
        for engine, gpu in (("vllm", "h200"), ("sglang", "gb300"), ("trtllm", "b200")):
            spec = {
                "model": {"name": name},
                "engine": {"name": engine},
                "gpu": {"type": gpu},
                "prefill": {},
                "decode": {},
            }
            manifest = {
                "apiVersion": "serving.tandem.dev/v1alpha1",
                "kind": "InferenceDeployment",
                "metadata": {"name": "m"},
                "spec": spec,
            }
            result = CliRunner().invoke(command, ["-f", "-", "--model-config", str(path)], json.dumps(manifest))
            outcome = (
                "planned"
                if not result.exit_code
                else "refused"
                if isinstance(result.exception, SystemExit)
                else "crashed"
            )
            outcomes[outcome] += 1
            if result.exit_code:
                print(f"{outcome}: {name} on {engine}: {result.stderr.strip()[:240] or result.exception!r}")
    print(f"{len(configs)} configs on 3 engines: {dict(outcomes)}\n")
    return bool(configs) and not outcomes["crashed"]


def pinned(layout: Layout, has_experts: bool) -> dict[str, int]:
    slices = layout.tensor * layout.data // layout.expert if has_experts else 1
    sizes = {"tp": layout.tensor, "pp": layout.pipeline, "dp": layout.data, "moe_tp": slices, "moe_ep": layout.expert}
    return sizes | {"num_gpu": layout.gpus, "cp": 1}


def compare(environment: Path, folder: Path, pair: str, fresh: bool) -> tuple[str, bool]:
    name, system, engine = pair.split()
    config = json.loads((folder / f"{name.replace('/', '--')}_config.json").read_text())
    facts = from_config(config)
    scaled = {"autoscaling": {"maxReplicas": GPUS}}
    spec = Spec.model_validate(
        {
            # aiconfigurator sizes for the traffic's length alone, and gives FP8 checkpoints an FP8 KV cache.
            "model": {"name": name, "maxContextLength": 8192},
            "kvCache": {"dtype": "fp8" if facts.precision.attention == "fp8" else None},
            "engine": {"name": engine},
            "gpu": {"type": system, "budget": GPUS},
            "slo": {"ttft": f"{TTFT_MS}ms", "itl": f"{ITL_MS}ms"},
            "prefill": scaled,
            "decode": scaled,
        }
    )
    timings = []
    for _ in range(9):
        started = time.process_time()
        pools = size(spec, from_config(config), None).pools
        timings.append(time.process_time() - started)
    seconds = statistics.median(timings)

    task = {"model_path": name, "system": system, "backend": engine, "total_gpus": GPUS}
    task |= {"isl": PROMPT, "osl": REPLY, "ttft": TTFT_MS, "tpot": ITL_MS}
    sizes = {role: pinned(pool.layout, facts.experts is not None) for role, pool in pools.items()}
    best, ours = (ask(environment, question, fresh) for question in ({"task": task}, {"task": task, "pinned": sizes}))
    chosen = " / ".join(f"{p.layout.tensor},{p.layout.data},{p.layout.expert}" for p in pools.values())
    row = f"{name.split('/')[1]} | {system} | {engine} | {chosen}"
    if not (best.get("tokens") and ours.get("tokens")):
        return f"{row} | not scored: {best.get('error') or ours.get('error') or 'no data, or it misses the slo'}", False
    share, faster = ours["tokens"] / best["tokens"], best["seconds"] / seconds
    row += f" | {ours['tokens']:.0f} | {best['tokens']:.0f} | {share:.0%} | {seconds * 1000:.1f} | {faster:,.0f}x"
    return f"{row} | {best['layout']}", share >= 0.9 and faster >= 100


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the pairs that contain this text.")
@click.option("--fresh", is_flag=True, help="Ask aiconfigurator again, so that both are timed in one run.")
def main(only: str, fresh: bool) -> None:
    environment = cached(f"aiconfigurator-{VERSION}", install)
    folder = next(environment.glob("lib/*/site-packages/aiconfigurator_core/model_configs"))
    passed = bool(only) or plan_every_config(folder)
    print(
        "set | model | GPU | engine | tensor,data,expert | tokens/s/GPU | its best | share | ms | faster | its layout"
    )
    for group, pairs in PAIRS.items():
        for pair in (pair for pair in pairs if only in pair):
            row, met = compare(environment, folder, pair, fresh)
            print(f"{group} | {row}", flush=True)
            passed &= met or group != "target"
    sys.exit(not passed)


if __name__ == "__main__":
    main()
