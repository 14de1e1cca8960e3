"""Env steps per second against the compiled libraries: SBX, Rejax and RLtools. `make peers` installs them.

Each measurement is a process of its own. The sides alternate, and the median of the rounds counts. A rate leaves out
the warm-up and compilation. `timed from` is the time from the process's start until then in the first round, in which
every library's cache is empty. The return is the mean of the last 100 episodes or, for Rejax and RLtools, of episodes
that the last policy plays afterwards. A workload that runs unchanged on all sides is saved, and --table shows those.
"""

import argparse
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from benchmarks.jobs import NAMES, ROOT, WAIT_HELP, WAIT_S, Figures, Job, in_turns, run
from benchmarks.race_report import HEAD, RESULTS, Runs, line, save, table
from benchmarks.race_sides import SIDES
from benchmarks.race_workloads import RACES, Race

# The Gymnasium tasks that gymnax has under the same name.
GYMNAX_ENVS = ("Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1")


def obstacle(side: str, race: Race) -> str | None:
    """Why that side cannot run the race, if it cannot."""
    if side == "rejax" and race.env not in GYMNAX_ENVS:
        return f"gymnax has no {race.env}"
    if side in ("rltools", "sbx"):
        with gym.make(race.env) as env:
            is_discrete = not isinstance(env.action_space, gym.spaces.Box)
        if is_discrete and (side == "rltools" or race.algo == "SAC"):
            return f"no {race.algo} for discrete actions"
    return None


def parse_changes(race: Race, settings: list[str]) -> dict[str, Any]:
    """`NAME=VALUE` pairs as values of the race's fields."""
    types: dict[str, Any] = {field.name: field.type for field in fields(race)}
    changes = {}
    for name, _, value in (setting.partition("=") for setting in settings):
        if name not in types:
            raise ValueError(f"{race.algo}'s workloads have no {name!r}; choose from {', '.join(types)}")
        changes[name] = types[name](value)
    return changes


def compare(name: str, changes: dict[str, Any], args: argparse.Namespace) -> Runs:
    """Run one workload on each side that can, and print a line for each side."""
    race = replace(RACES[name], **changes)
    obstacles = {side: obstacle(side, race) for side in args.sides}
    jobs = {side: Job(side, name, args.seconds, changes=changes, wait_s=args.wait) for side in args.sides}
    with tempfile.TemporaryDirectory() as cache:

        def in_its_environment(job: Job) -> Figures:
            python = sys.executable if job.side == "rl" else args.peers
            return run(job, python=python, program="benchmarks.race_sides", cache=cache)

        runs = in_turns({side: jobs[side] for side in jobs if not obstacles[side]}, args.rounds, in_its_environment)
    for side in jobs:
        print(f"{name:14}{NAMES[side]:9}{line(runs, side) if side in runs else f'  ({obstacles[side]})'}", flush=True)
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(RACES)}")
    parser.add_argument("--seconds", type=float, default=6, help="timed per measurement (default: 6)")
    parser.add_argument("--wait", type=float, default=WAIT_S, metavar="SECONDS", help=WAIT_HELP)
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--sides", nargs="+", choices=list(SIDES), default=list(SIDES), help="default: all")
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="NAME=VALUE", help="changes to each workload: env=Acrobot-v1 width=128"
    )
    parser.add_argument(
        "--peers",
        type=lambda path: Path(path).absolute(),  # Resolving its link would leave the environment.
        default=ROOT / ".venv-peers/bin/python",
        metavar="PYTHON",
        help="the interpreter that has the peers (default: that of `make peers`)",
    )
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="DIR", help="default: benchmarks/results")
    parser.add_argument("--table", action="store_true", help="run nothing, and print the saved results as Markdown")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(RACES):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(RACES)}")
    if args.table:
        print(table(args.results, args.workloads or list(RACES)), end="")
        return
    if set(args.sides) != {"rl"} and not args.peers.exists():
        parser.error(f"{args.peers} does not exist; run `make peers`, or pass --peers or --sides rl")
    try:
        changes = {name: parse_changes(RACES[name], args.set) for name in args.workloads or RACES}
        for name, own in changes.items():
            replace(RACES[name], **own)
    except ValueError as error:
        parser.error(str(error))

    print(f"{'workload':14}{'library':9}{HEAD}")
    for name, own in changes.items():
        runs = compare(name, own, args)
        if not own and set(args.sides) == set(SIDES):
            save(args.results, name, runs)


if __name__ == "__main__":
    main()
