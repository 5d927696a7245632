"""Compares Tandem's model facts with vLLM's own models. See docs/design/model-facts-benchmark.md."""

import argparse

from benchmarks.model_facts import cases, results
from benchmarks.model_facts.oracle import oracle


def report() -> None:
    rows = results.read()
    scored = [(row, results.score(row)) for row in results.built()]
    kinds = {row["architecture"]: row["kind"] for row in rows}
    swept = {row["architecture"] for row, _ in scored}
    missed = {row["architecture"] for row, score in scored if not score.right}
    estimated = {row["architecture"] for row, score in scored if score.estimate}
    configured = {row["architecture"] for row in rows if row["source"]}
    groups = {
        "text": {name for name, kind in kinds.items() if kind == "text"},
        "multimodal": {name for name, kind in kinds.items() if kind != "text"},
        "held out": set(filter(cases.held_out, kinds)),
        "all": set(kinds),
    }
    print("| Architectures | Registered | No config | Not built | Swept | Within 5% | Marked as estimates |")
    print("|---|---|---|---|---|---|---|")
    for label, names in groups.items():
        tried = names & swept
        right = f"{len(tried - missed)} ({len(tried - missed) / len(tried):.1%})"
        counts = (len(names), len(names - configured), len(names & configured - swept), len(tried))
        print("|", " | ".join(map(str, (label, *counts, right, len(tried & estimated)))), "|")
    print(f"\n{len(scored)} configs, {sum(row['source'] != 'class' for row, _ in scored)} of them published")
    for row, score in scored:
        if not score.right:
            errors = f"parameters {score.parameters:+.0%}, KV {score.kv:+.0%}"
            print(
                f"miss: {row['architecture']} ({row['source']}): {errors}, {'not ' * (not score.estimate)}an estimate"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ask", action="store_true", help="build every model again, and rewrite results.jsonl")
    if parser.parse_args().ask:
        with oracle() as ask:
            results.write(ask)
    report()
