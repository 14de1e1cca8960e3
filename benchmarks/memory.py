"""Peak memory of all of a run's processes, beside RLlib's, and whether ours stays flat. Linux only.

It is the sum of their proportional set sizes, in which a page that they share counts once. Our run goes on until
its update is compiled, so that the peak includes the compiler.
"""

import argparse
import contextlib

import psutil

from benchmarks.jobs import NAMES, WAIT_S, Figures, Job, medians, run, verdict

PARTS = 5  # Of a long run. The first holds the start-up.


def megabytes_over_time(job: Job) -> list[float]:
    sizes = []

    def look(pid: int) -> None:
        with contextlib.suppress(psutil.Error):  # One has just ended.
            root = psutil.Process(pid)
            sizes.append(sum(one.memory_full_info().pss for one in [root, *root.children(recursive=True)]) / 2**20)

    run(job, look)
    return sizes


def peak(job: Job) -> Figures:
    return {"peak": max(megabytes_over_time(job))}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each run beside RLlib (default: 10)")
    parser.add_argument("--long", type=float, default=100, metavar="SECONDS", help="of the long run (default: 100)")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    args = parser.parse_args()
    for name in "wide", "connect_four":
        jobs = {side: Job(side, name, args.seconds, wait_s=WAIT_S) for side in ("rl", "rllib")}
        found = medians(jobs, args.rounds, peak)
        share = found["rl"]["peak"] / found["rllib"]["peak"]
        peaks = ", ".join(f"{NAMES[side]} {figures['peak']:,.0f} MB" for side, figures in found.items())
        print(f"{name}: {peaks}: {share:.2f}×{verdict(share, at_most=0.5)}", flush=True)
        sizes = megabytes_over_time(Job("rl", name, args.long))
        parts = [max(sizes[len(sizes) * i // PARTS : len(sizes) * (i + 1) // PARTS]) for i in range(PARTS)]
        print(f"  rl's peak in each fifth of {args.long:g} s: {', '.join(f'{size:,.0f}' for size in parts)} MB")


if __name__ == "__main__":
    main()
