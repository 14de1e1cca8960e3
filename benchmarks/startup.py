"""Seconds from the start of a process to its first result, and to a mean return of 450 on CartPole-v1."""

import argparse

from benchmarks.jobs import NAMES, Job, medians, verdict

GOAL = 450


def first_result(rounds: int) -> None:
    found = medians({side: Job(side, "wide") for side in ("rl", "rllib", "sb3")}, rounds)
    print("To the first result of wide")
    for side, figures in found.items():
        ratio = figures["first_s"] / found["rl"]["first_s"]
        sooner = "" if side == "rl" else f"; rl is {ratio:.2f}× sooner"
        target = verdict(ratio, at_least=1 if side == "sb3" else None)
        print(f"  {NAMES[side]:6}{figures['first_s']:7.2f} s{sooner}{target}", flush=True)


def solved(title: str, ours: Job, peer: Job, rounds: int, target: float, most_steps: float | None = None) -> None:
    found = medians({job.side: job for job in (ours, peer)}, rounds)
    print(f"To a 100-episode mean of {GOAL}, {title}")
    for side, figures in found.items():
        print(f"  {NAMES[side]:6}{figures['last_s']:7.2f} s{figures['steps']:10,.0f} steps")
    own, theirs = found.values()
    sooner, steps = theirs["last_s"] / own["last_s"], own["steps"] / theirs["steps"]
    print(f"  rl is {sooner:.2f}× sooner{verdict(sooner, at_least=target)}")
    print(f"  rl takes {steps:.2f}× the steps{verdict(steps, at_most=most_steps)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--only", choices=["first", "rllib", "sb3"], help="default: all three comparisons")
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


if __name__ == "__main__":
    main()
