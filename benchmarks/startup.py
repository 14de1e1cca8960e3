"""Seconds from the start of a process to its first result, to a return of 450 on CartPole-v1, and to a million steps.

Each run starts with an empty cache, and any compilation is part of its time.
"""

import argparse

from benchmarks.jobs import NAMES, Job, medians, run_with_empty_cache, verdict

GOAL, LONG_RUN_STEPS = 450, 1_000_000


def first_result(rounds: int) -> None:
    found = medians({side: Job(side, "wide") for side in ("rl", "rllib", "sb3")}, rounds, run_with_empty_cache)
    print("To the first result of wide")
    for side, figures in found.items():
        ratio = figures["first_s"] / found["rl"]["first_s"]
        sooner = "" if side == "rl" else f"; rl is {ratio:.2f}× sooner"
        target = verdict(ratio, at_least=1 if side == "sb3" else None)
        print(f"  {NAMES[side]:6}{figures['first_s']:7.2f} s{sooner}{target}", flush=True)


def solved(title: str, ours: Job, peer: Job, rounds: int, target: float, most_steps: float | None = None) -> None:
    found = medians({job.side: job for job in (ours, peer)}, rounds, run_with_empty_cache)
    print(f"To a 100-episode mean of {GOAL}, {title}")
    for side, figures in found.items():
        print(f"  {NAMES[side]:6}{figures['last_s']:7.2f} s{figures['steps']:10,.0f} steps")
    own, theirs = found.values()
    sooner, steps = theirs["last_s"] / own["last_s"], own["steps"] / theirs["steps"]
    print(f"  rl is {sooner:.2f}× sooner{verdict(sooner, at_least=target)}")
    print(f"  rl takes {steps:.2f}× the steps{verdict(steps, at_most=most_steps)}", flush=True)


def long_run(rounds: int) -> None:
    jobs = {side: Job(side, "small", steps=LONG_RUN_STEPS) for side in ("defaults", "eager")}
    found = medians(jobs, rounds, run_with_empty_cache)
    print(f"To {LONG_RUN_STEPS:,} steps with our defaults, and with compile=False")
    for side, figures in found.items():
        print(f"  {NAMES[side]:6}{figures['last_s']:7.2f} s, return {figures['return']:.0f}")
    print(f"  the defaults end {found['eager']['last_s'] / found['defaults']['last_s']:.2f}× sooner", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--only", choices=["first", "rllib", "sb3", "long"], help="default: all four comparisons")
    parser.add_argument("--rounds", type=int, default=5, help="seeds (default: 5)")
    args = parser.parse_args()
    if args.only in (None, "first"):
        first_result(args.rounds)
    if args.only in (None, "rllib"):
        # RLlib's tuned CartPole example is `small` with a linear hidden layer.
        ours, peer = (Job(side, "small", goal=GOAL, changes={"activation": "linear"}) for side in ("rl", "rllib"))
        solved("both with RLlib's tuned settings", ours, peer, args.rounds, target=6, most_steps=1.25)
    if args.only in (None, "sb3"):
        ours, peer = (Job(side, "small", goal=GOAL) for side in ("defaults", "zoo"))
        solved("our defaults against the Zoo's settings", ours, peer, args.rounds, target=2)
    if args.only in (None, "long"):
        long_run(args.rounds)


if __name__ == "__main__":
    main()
