"""`rl train`."""

import argparse
import math
import shlex
import sys
from collections import defaultdict
from pathlib import Path

from rl.algorithms.algorithm import Algorithm
from rl.checkpoint import checkpoint
from rl.cli.plan import make_plan, own_threshold
from rl.env.registry import env_name
from rl.run.console import digits, headline, print_pointers, progress
from rl.run.control_run import control_run
from rl.run.folder import CHECKPOINTS, choose_folder
from rl.run.limits import reached
from rl.run.results import LIMITS, RESULTS, RETURN

NOT_REACHED = 1
REASONS = {LIMITS[name]: f"Reached the {name[:-1]} limit" for name in ("steps", "iterations")}
REASONS[LIMITS["seconds"]] = "Reached the time limit"


def run(args: argparse.Namespace) -> int:
    plan = make_plan(args)
    config, document = plan.config, plan.document()
    name, limits = config.algo_class.__name__, plan.stop or own_threshold(config)
    subject = env_name(config.env) if config.env else "recorded episodes"
    path = Path(args.resume).expanduser() if args.resume else choose_folder(args.out, subject, name)

    with control_run(path, plan.build, document, limits, **plan.checkpoints) as (algorithm, training):
        goal = f" to a return of {limits[RETURN]:g}" if RETURN in limits else ""
        resumed = f" from iteration {algorithm.iteration}" if algorithm.iteration else ""
        how = (" by self-play" if config.use_league else goal) + resumed
        print(f"Training {name} on {subject}{how}. Ctrl-C saves and stops.\n{_paths(algorithm)}", flush=True)
        with progress() as show:
            while not training.is_over:
                training.record(algorithm.train(), show)

    result = training.last
    figure, value = headline(result)
    key = reached(limits, result)
    reason = REASONS.get(key, "Reached the target") if key else "Interrupted"
    outcome = "no finished episode" if math.isnan(value) else f"{figure} {value:.{digits(figure)}f}"
    print(f"{reason}: {outcome} after {result[LIMITS['steps']]:,} steps and {result[LIMITS['seconds']]:.1f} s.")
    hints = {"curves": "rl plot", "evaluate": "rl eval"} | ({} if key else {"go on": "rl train --resume"})
    files = {"checkpoint": checkpoint.numbered(path / CHECKPOINTS)[-1], "results": path / RESULTS}
    print_pointers(files | {label: f"{command} {shlex.quote(str(path))}" for label, command in hints.items()})
    if RETURN in plan.stop and not value >= plan.stop[RETURN]:
        print(f"The return of {plan.stop[RETURN]:g} was not reached.", file=sys.stderr)
        return NOT_REACHED
    return 0


def _paths(algorithm: Algorithm) -> str:
    """Whether each trained module's gradient step is compiled."""
    group, modules_by_path = algorithm.learner_group, defaultdict(list)
    ids = group.module_filter if isinstance(group.module_filter, list) else list(group.blueprints)
    paths = group.foreach_learner(lambda own: {key: own.compiler.describe(key) for key in ids if own.optimizers[key]})
    for module_id, path in paths[0].items():
        modules_by_path[path].append(module_id)
    if len(modules_by_path) == 1:
        return f"The gradient step is {next(iter(modules_by_path))}."
    return "\n".join(f"The gradient step of {', '.join(own)} is {path}." for path, own in modules_by_path.items())
