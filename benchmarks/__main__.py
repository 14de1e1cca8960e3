"""Env steps per second through `train()`: this library, RLlib and Stable-Baselines3, side by side.

Each measurement is a process of its own. The sides alternate, and the median of the rounds counts.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parent.parent
NAMES = {"rl": "rl", "rllib": "RLlib", "sb3": "SB3"}


def run_once(side: str, workload: str, seconds: float, seed: int) -> dict[str, float]:
    command = [
        ROOT / "tools/loopback",
        sys.executable,
        "-m",
        "benchmarks.sides",
        side,
        workload,
        str(seconds),
        str(seed),
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=seconds + 600)
    _, found, result = done.stdout.rpartition("\nRESULT")
    if not found:
        sys.exit(f"{NAMES[side]} failed on {workload}:\n{done.stderr[-3000:]}")
    return json.loads(result.splitlines()[0])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=6, help="timed per measurement (default: 6)")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--no-peers", action="store_true", help="only this library, for profiling")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")

    print(f"{'workload':14}{'library':9}{'steps/s':>9}{'return':>9}{'after steps':>13}{'rl is':>9}")
    for name in args.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        runs: dict[str, list[dict[str, float]]] = {
            side: [] for side in ["rl", *([] if args.no_peers else workload.peers)]
        }
        for seed in range(args.rounds):
            for side in runs:
                runs[side].append(run_once(side, name, args.seconds, seed))
        medians = {side: {key: median(run[key] for run in own) for key in own[0]} for side, own in runs.items()}
        for side, figures in medians.items():
            ratio = medians["rl"]["rate"] / figures["rate"]
            target = {"rllib": workload.target, "sb3": workload.sb3_target}.get(side)
            verdict = f"  (target {target:g}×{'' if ratio >= target else ', MISSED'})" if target else ""
            print(
                f"{name:14}{NAMES[side]:9}{figures['rate']:9,.0f}{figures['return']:9.2f}{figures['steps']:13,.0f}"
                f"{f'{ratio:8.1f}×' if side != 'rl' else ''}{verdict}",
                flush=True,
            )


if __name__ == "__main__":
    main()
