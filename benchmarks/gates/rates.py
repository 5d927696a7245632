"""Prints how often the gate on live traffic rolls back, over seeded runs of a queueing model."""

import argparse
from statistics import median

from benchmarks.gates.model import BAD, HEALTHY, WATCHED, run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gates.rates", description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="for each case")
    parser.add_argument("--seed", type=int, default=1000, help="of the first run")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.runs)
    print(f"| Healthy | Rolled back, of {options.runs} | Median hold |\n|---|--:|--:|")
    for title, case in HEALTHY.items():
        outcomes = [run(case, seed) for seed in seeds]
        hold = median(outcome.hold or WATCHED for outcome in outcomes)
        print(f"| {title} | {sum(bool(outcome.proof) for outcome in outcomes)} | {hold:.0f} s |", flush=True)
    print(f"\n| Bad | Rolled back, of {options.runs} | In the hold | Median requests sent to it |\n|---|--:|--:|--:|")
    for title, case in BAD.items():
        caught = [outcome for seed in seeds if (outcome := run(case, seed)).proof]
        cost = f"{median(outcome.requests for outcome in caught):.0f}" if caught else "-"
        print(f"| {title} | {len(caught)} | {sum(outcome.hold is None for outcome in caught)} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
