"""Env steps per second through `train()`: this library, RLlib and Stable-Baselines3, side by side.

Each measurement is a process of its own. The sides alternate, and the median of the rounds counts.
A rate leaves out start-up and our one-off compilation: we run with the default compile="auto", and the warm-up lasts
until the results say `compiled`. `timed from` is the time from the process's start until the warm-up's end.
"""

import argparse

from benchmarks.jobs import NAMES, WAIT_HELP, WAIT_S, Job, eager_note, medians, verdict
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=6, help="timed per measurement (default: 6)")
    parser.add_argument("--wait", type=float, default=WAIT_S, metavar="SECONDS", help=WAIT_HELP)
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--no-peers", action="store_true", help="only this library, for profiling")
    parser.add_argument("--gpu", action="store_true", help="every side learns on a GPU")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")

    print(f"{'workload':14}{'library':9}{'steps/s':>9}{'return':>9}{'after steps':>13}{'timed from':>12}{'rl is':>9}")
    for name in args.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        sides = ["rl", *([] if args.no_peers else workload.peers)]
        jobs = {side: Job(side, name, args.seconds, changes={"gpu": args.gpu}, wait_s=args.wait) for side in sides}
        found = medians(jobs, args.rounds)
        for side, figures in found.items():
            ratio = found["rl"]["rate"] / figures["rate"]
            target = {"rllib": workload.target, "sb3": workload.sb3_target}.get(side)
            print(
                f"{name:14}{NAMES[side]:9}{figures['rate']:9,.0f}{figures['return']:9.2f}{figures['steps']:13,.0f}"
                f"{figures['first_s']:10.1f} s{f'{ratio:8.2f}×' if side != 'rl' else eager_note(figures)}"
                f"{verdict(ratio, at_least=target)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
