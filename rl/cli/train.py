"""`rl train`."""

import argparse
import math
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event
from typing import Any

from rl.algorithms.algorithm import Algorithm
from rl.checkpoint import checkpoint, durable
from rl.cli.plan import Plan, make_plan, own_threshold
from rl.cli.progress import digits, headline, progress
from rl.config.documents import to_yaml
from rl.env.registry import env_name
from rl.run.checkpoint_series import CheckpointSeries
from rl.run.folder import CHECKPOINTS, RESOLVED, choose_folder
from rl.run.limits import reached
from rl.run.log import RunLog
from rl.run.results import LIMITS, RESULTS, RETURN
from rl.services.signals import on_stop_signals

NOT_REACHED = 1
REASONS = {LIMITS[name]: f"Reached the {name[:-1]} limit" for name in ("steps", "iterations")}
REASONS[LIMITS["seconds"]] = "Reached the time limit"


def run(args: argparse.Namespace) -> int:
    plan = make_plan(args)
    config, document = plan.config, plan.document()
    name, limits = config.algo_class.__name__, plan.stop or own_threshold(config)
    subject = env_name(config.env) if config.env else "recorded episodes"
    path = Path(args.resume).expanduser() if args.resume else choose_folder(args.out, subject, name)
    series = CheckpointSeries(path / CHECKPOINTS, plan.checkpoints["keep"], plan.checkpoints["best_by"])

    with ExitStack() as exits:
        algorithm = exits.enter_context(plan.build())
        if latest := checkpoint.numbered(series.folder)[-1:]:
            algorithm.restore(latest[0], trust=True)
        log = exits.enter_context(closing(RunLog(path, algorithm.iteration)))
        durable.replace_file(path / RESOLVED, to_yaml(document).encode())
        result = log.last if log.last.get("training_iteration") == algorithm.iteration else {}
        if latest:
            series.rank(latest[0], result)  # A kill may have come between the save and this.
        interrupted = exits.enter_context(stop_requests())
        goal = f" to a return of {limits[RETURN]:g}" if RETURN in limits else ""
        how = (" by self-play" if config.use_league else goal) + f" from iteration {algorithm.iteration}" * len(latest)
        print(f"Training {name} on {subject}{how}. Ctrl-C saves and stops.\n{_paths(algorithm)}", flush=True)
        if not (latest and reached(limits, result)):
            result = _train(algorithm, plan, limits, log, series, interrupted)

    figure, value = headline(result)
    key = reached(limits, result)
    reason = REASONS.get(key, "Reached the target") if key else "Interrupted"
    outcome = "no finished episode" if math.isnan(value) else f"{figure} {value:.{digits(figure)}f}"
    print(f"{reason}: {outcome} after {result[LIMITS['steps']]:,} steps and {result[LIMITS['seconds']]:.1f} s.")
    hints = {"curves": "rl plot", "evaluate": "rl eval"} | ({} if key else {"go on": "rl train --resume"})
    print(f"  checkpoint   {checkpoint.numbered(series.folder)[-1]}\n  results      {path / RESULTS}")
    print("\n".join(f"  {label:<13}{command} {shlex.quote(str(path))}" for label, command in hints.items()))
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


def _train(
    algorithm: Algorithm,
    plan: Plan,
    limits: dict[str, float],
    log: RunLog,
    series: CheckpointSeries,
    interrupted: Event,
) -> dict[str, Any]:
    """Train, log and save until it is time to stop, and return the last result."""
    every, every_seconds, saved_at = plan.checkpoints["every"], plan.checkpoints["every_seconds"], time.monotonic()
    with progress() as show:
        while True:
            result = algorithm.train()
            log.log(result)
            is_last = True
            try:  # Neither a closed pipe nor a misspelt limit may cost what has been trained.
                show(result)
                is_last = bool(reached(limits, result)) or interrupted.is_set()
            finally:
                is_due = every and algorithm.iteration % every == 0
                if is_last or is_due or time.monotonic() - saved_at >= (every_seconds or math.inf):
                    log.flush()
                    series.save(algorithm, result)
                    saved_at = time.monotonic()
            if is_last:
                return result


@contextmanager
def stop_requests() -> Iterator[Event]:
    """The first Ctrl-C or SIGTERM lets the iteration end, so that what is saved is whole. The second aborts."""
    requested = Event()

    def handle(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()
        print("\nSaving after this iteration. Press Ctrl-C again to quit without saving.", file=sys.__stderr__)

    with on_stop_signals(handle):
        yield requested
