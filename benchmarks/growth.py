"""The time per step with ten times the envs, agents or batch, over that without. With agents, a step is one agent's."""

import argparse
from dataclasses import replace

from benchmarks.jobs import WAIT_S, Job, medians, verdict
from benchmarks.workloads import WORKLOADS

LIMIT = 1.3
# A workload, the field that grows, and changes to it beforehand.
CASES: list[tuple[str, str, dict[str, int]]] = [
    *[(name, grown, {}) for grown in ("copies", "batch") for name in ("small", "wide", "connect_four", "lstm")],
    ("small", "agents", {"agents": 2, "batch": 400}),
    ("small", "agents", {"agents": 10, "batch": 400}),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="timed per measurement (default: 2)")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    args = parser.parse_args()
    for name, grown, changes in CASES:
        size = getattr(replace(WORKLOADS[name], **changes), grown)  # type: ignore[arg-type]
        jobs = {
            str(n): Job("rl", name, args.seconds, changes=changes | {grown: n}, wait_s=WAIT_S)
            for n in (size, 10 * size)
        }
        found = medians(jobs, args.rounds)
        before, after = (1e6 / figures["rate"] for figures in found.values())
        print(
            f"{name:14}{grown:8}{size:6,} to {10 * size:6,}{before:8.1f} to {after:6.1f} µs a step"
            f"{after / before:7.2f}×{verdict(after / before, at_most=LIMIT)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
