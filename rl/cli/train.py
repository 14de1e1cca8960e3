"""`rl train`."""

import argparse
import sys
from pathlib import Path

from rl.cli import seeds
from rl.cli.plan import make_plan
from rl.run.console import headline
from rl.run.folder import choose_folder, seed_folders
from rl.run.results import RESULTS, RETURN, last_result

NOT_REACHED = 1


def run(args: argparse.Namespace) -> int:
    if args.seeds or (args.resume and seed_folders(Path(args.resume).expanduser())):
        return seeds.run(args)
    if args.parallel:
        raise ValueError("--parallel is for several seeds. Give --seeds too, or leave it out.")
    seeds.stop_with_parent()
    plan = make_plan(args)
    out = args.resume or (args.out and choose_folder(args.out, "", ""))
    with plan.build() as algorithm:
        algorithm.fit(plan.stop, out, checkpoints=plan.checkpoints, resume=bool(args.resume), trust=True, history=1)
        assert algorithm.run_folder
        result = last_result(algorithm.run_folder / RESULTS)
    if RETURN in plan.stop and not (result and headline(result)[1] >= plan.stop[RETURN]):
        print(f"The return of {plan.stop[RETURN]:g} was not reached.", file=sys.stderr)
        return NOT_REACHED
    return 0
