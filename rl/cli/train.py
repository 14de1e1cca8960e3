"""`rl train`."""

import argparse
import math
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from threading import Event
from typing import Any

from rl.cli.overrides import apply_override
from rl.cli.presets import default_config
from rl.cli.progress import headline, progress
from rl.cli.run_folder import RESULTS, RunFolder, choose_folder
from rl.env.registry import resolve

NOT_REACHED = 1


def run(args: argparse.Namespace) -> int:
    config = default_config(args.algo, args.env, args.stop_steps).debugging(seed=args.seed)
    for override in args.set:
        apply_override(config, override)
    if config.use_league and args.stop_return is not None:
        raise ValueError(
            "--stop-return means nothing in self-play, where one side's win is the other's loss. "
            "Use --stop-seconds or --stop-steps."
        )
    name, goal = config.algo_class.__name__, args.stop_return
    if (goal, args.stop_steps, args.stop_seconds) == (None, None, None):
        goal = getattr(resolve(config.env), "reward_threshold", None)
    path = choose_folder(args.out, args.env, name)

    with config.build() as algorithm, closing(RunFolder(path)) as folder, _stop_requests() as interrupted:
        how = " by self-play" if config.use_league else "" if goal is None else f" to a return of {goal:g}"
        print(f"Training {name} on {args.env}{how}. Ctrl-C saves and stops.", flush=True)
        with progress() as show:
            while True:
                result = algorithm.train()
                folder.log(result)
                show(result)
                if args.checkpoint_every and algorithm.iteration % args.checkpoint_every == 0:
                    folder.save(algorithm)
                if reason := _reason_to_stop(args, goal, result) or (interrupted.is_set() and "Interrupted"):
                    break
        checkpoint = folder.save(algorithm)

    figure, value = headline(result)
    reached = "no finished episode" if math.isnan(value) else f"{figure} {value:.1f}"
    steps, seconds = result["num_env_steps_sampled_lifetime"], result["time_total_s"]
    print(f"{reason}: {reached} after {steps:,} steps and {seconds:.1f} s.")
    print(f"  checkpoint   {checkpoint}\n  results      {path / RESULTS}")
    print(
        f"  curves       tensorboard --logdir {shlex.quote(str(path))}\n  evaluate     rl eval {shlex.quote(str(path))}"
    )
    if args.stop_return is not None and not value >= args.stop_return:
        print(f"The return of {args.stop_return:g} was not reached.", file=sys.stderr)
        return NOT_REACHED
    return 0


def _reason_to_stop(args: argparse.Namespace, goal: float | None, result: dict[str, Any]) -> str | None:
    limits = [
        ("Reached the target", goal, result["env_runners"]["episode_return_mean"]),
        ("Reached the step limit", args.stop_steps, result["num_env_steps_sampled_lifetime"]),
        ("Reached the time limit", args.stop_seconds, result["time_total_s"]),
    ]
    return next((reason for reason, limit, value in limits if limit is not None and value >= limit), None)


@contextmanager
def _stop_requests() -> Iterator[Event]:
    """The first Ctrl-C or SIGTERM lets the iteration end, so that what is saved is whole. The second aborts."""
    requested = Event()

    def handle(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()
        print("\nSaving after this iteration. Press Ctrl-C again to quit without saving.", file=sys.__stderr__)

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
