"""`rl tune`."""

import argparse
import logging
import math
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune import schedulers
from ray.tune.search.basic_variant import BasicVariantGenerator

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.checkpoint import durable
from rl.cli.sweep_plan import SweepPlan, make_plan
from rl.config.documents import to_yaml
from rl.config.search import LISTS, Space
from rl.metrics import flatten
from rl.run.console import print_pointers
from rl.run.folder import SWEEP, choose_folder
from rl.run.limits import reached
from rl.run.results import LIMITS, figure
from rl.runtime import imports, ray_session
from rl.runtime.overrides import environment
from rl.runtime.system import shell_word
from rl.tune import AlgorithmTrainable, cpus_per_trial

BEST_CONFIG, FAILED = "best.yaml", 1
# What a trial adds to its results: its latest figure, such that higher is better, and how far it is.
SCORE, PROGRESS = "score", "progress"
_TUNES_SETTINGS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # Paths in settings are relative to the working folder.
    "RAY_AIR_NEW_OUTPUT": "0",  # The new kind prints a banner however silent it is told to be.
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


def run(args: argparse.Namespace) -> int:
    plan = make_plan(args)
    configs = [plan.config(values) for values in plan.extremes()]
    name, subject = configs[0]["algo_class"].__name__, plan.subject(configs[0])
    folder = Path(args.resume).expanduser() if args.resume else choose_folder(args.out, subject, f"{name}_sweep")
    with environment(_TUNES_SETTINGS), ExitStack() as exits:
        ray_session.connect(max(map(cpus_per_trial, configs)))
        exits.callback(ray_session.disconnect)
        if not args.resume:
            configs[0].build().stop()  # A mistake shows once, and before there is any folder.
        tuner = _tuner(plan, folder.resolve(), configs[0])
        folder.mkdir(parents=True, exist_ok=True)
        durable.replace_file(folder / SWEEP, to_yaml(plan.document).encode())
        count = plan.options["num_samples"] * math.prod(
            len(s.arguments) for s in plan.spaces if s.kind == "grid_search"
        )
        print(f"Tuning {name} on {subject}: {count} trials, ranked by {plan.key}. Ctrl-C saves and stops.", flush=True)
        exits.callback((logger := logging.getLogger("ray.tune")).setLevel, logger.level)
        logger.setLevel(logging.NOTSET if args.traceback else logging.CRITICAL)  # Each error gets one line below.
        return _report(plan, folder, list(tuner.fit()), count)


def _tuner(plan: SweepPlan, folder: Path, first: AlgorithmConfig) -> tune.Tuner:
    class Trial(AlgorithmTrainable):
        _folders = imports.FolderCarrier()
        _score = math.nan

        @classmethod
        def configured(cls, parameters: dict[str, Any]) -> AlgorithmConfig:
            return plan.config(parameters)

        def setup(self, config: dict[str, Any]) -> None:
            for name in "ray.train", "ray.tune":  # They announce each checkpoint that is saved or restored.
                logging.getLogger(name).setLevel(logging.WARNING)
            super().setup(config)

        def step(self) -> dict[str, Any]:
            result = super().step()
            own = {LIMITS["iterations"]: self.algorithm.iteration, LIMITS["seconds"]: self.algorithm.time_total_s}
            if math.isfinite(score := figure(result, plan.key)):  # Not every iteration evaluates.
                self._score = plan.sign * score
            is_over = bool(reached(plan.limits, result | own))
            return result | {SCORE: self._score, PROGRESS: (result | own)[plan.clock], "done": is_over}

    # The constants are for `rl plot` and `rl compare`, which label a trial by its parameters.
    space = {"algo": first["algo_class"].__name__, "environment.env": plan.subject(first)}
    space |= {own.name: _domain(own) for own in plan.spaces}
    if tune.Tuner.can_restore(str(folder)):
        return tune.Tuner.restore(str(folder), Trial, param_space=space, resume_errored=True)
    options, every = plan.options, plan.saving.get("every") or 0
    keep = None if options["scheduler"] == "pbt" else plan.saving.get("keep", 2)  # A donor's may still be needed.
    return tune.Tuner(
        Trial,
        param_space=space,
        tune_config=tune.TuneConfig(
            metric=SCORE,
            mode="max",
            num_samples=options["num_samples"],
            search_alg=BasicVariantGenerator(
                random_state=first.seed, max_concurrent=options["max_concurrent_trials"] or 0
            ),
            scheduler=_scheduler(plan),
            trial_dirname_creator=lambda trial: f"trial_{trial.trial_id.rpartition('_')[2]}",
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            name=folder.name,
            storage_path=str(folder.parent),
            checkpoint_config=tune.CheckpointConfig(
                num_to_keep=keep, checkpoint_frequency=every, checkpoint_at_end=True
            ),
            callbacks=[_Lines(plan)],
            verbose=0,
        ),
    )


def _domain(space: Space) -> Any:
    try:
        return getattr(tune, space.kind)(*([space.arguments] if space.kind in LISTS else space.arguments))
    except ValueError as error:
        raise ValueError(f"{space.name} is no {space.kind}: {error}") from error


def _scheduler(plan: SweepPlan) -> Any:
    kind, grace = plan.options["scheduler"], plan.options["grace_period"]
    if kind == "asha":
        return schedulers.ASHAScheduler(PROGRESS, max_t=plan.limits[plan.clock], grace_period=grace, reduction_factor=2)
    if kind == "median":
        return schedulers.MedianStoppingRule(PROGRESS, grace_period=grace)
    if kind == "pbt":
        spaces = [space for space in plan.spaces if space.path[0] == "training"]
        mutations = {own.name: own.arguments if own.kind in LISTS else _domain(own) for own in spaces}
        within = partial(_within_bounds, spaces)
        return schedulers.PopulationBasedTraining(
            PROGRESS, perturbation_interval=grace, hyperparam_mutations=mutations, custom_explore_fn=within
        )
    return None


def _within_bounds(spaces: list[Space], values: dict[str, Any]) -> dict[str, Any]:
    """PBT multiplies a number without regard to its range, which would take gamma past 1."""
    ranges = {space.name: space.extremes() for space in spaces if space.kind not in LISTS}
    return values | {name: min(max(values[name], low), high) for name, (low, high) in ranges.items()}


class _Lines(tune.Callback):
    """Prints a line for each trial that ends."""

    def __init__(self, plan: SweepPlan) -> None:
        self._plan = plan

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        print(_line(self._plan, trial.path, trial.config, trial.last_result), flush=True)


def _line(plan: SweepPlan, path: str, values: dict[str, Any], result: dict[str, Any]) -> str:
    chosen = [(own.name.partition(".")[2] or own.name, values[own.name]) for own in plan.spaces]
    settings = "  ".join(
        f"{name}={value:{'.3g' * isinstance(value, float)}}"
        if not isinstance(value, list | dict | None)
        else f"{name}={value}"
        for name, value in chosen
    )
    unit = next(name for name, key in LIMITS.items() if key == plan.clock)
    return f"{Path(path).name}  {plan.sign * result[SCORE]:9.4g} after {result[PROGRESS]:9,.0f} {unit}  {settings}"


def _report(plan: SweepPlan, folder: Path, trials: list[Any], count: int) -> int:
    """A trial that the scheduler has stopped is the best only if none got to its limit."""
    for trial in [trial for trial in trials if trial.error]:
        why = str(getattr(trial.error, "cause", trial.error)).strip().splitlines()[-1:]
        print(f"{Path(trial.path).name} failed: {''.join(why):.400}", file=sys.stderr)
    scored = [
        trial for trial in trials if not trial.error and math.isfinite((trial.metrics or {}).get(SCORE, math.nan))
    ]
    quoted, pointers = shell_word(folder), dict[str, object]()
    if scored:
        best = max(scored, key=lambda trial: (_got_to_its_limit(plan, trial.metrics), trial.metrics[SCORE]))
        document = plan.filled(best.config)
        if not any(":" in str(value) for _, value in flatten(document)):  # It names no code.
            del document["import_from"]
        durable.replace_file(folder / BEST_CONFIG, to_yaml(document).encode())
        print(f"The best of {len(scored)}:\n{_line(plan, best.path, best.config, best.metrics)}")
        pointers = {"config": folder / BEST_CONFIG} | ({"checkpoint": best.checkpoint.path} if best.checkpoint else {})
        pointers |= {
            "curves": f"rl plot {quoted}",
            "confirm": f"rl train {shell_word(folder / BEST_CONFIG)} --seeds 5",
        }
    else:
        print(f"No trial has a number under {plan.key}.", file=sys.stderr)
    if sum(bool((trial.metrics or {}).get("done")) and not trial.error for trial in trials) < count:
        pointers["go on"] = f"rl tune --resume {quoted}"
    print_pointers(pointers)
    return 0 if scored else FAILED


def _got_to_its_limit(plan: SweepPlan, result: dict[str, Any]) -> bool:
    return bool(result[PROGRESS] >= plan.limits[plan.clock] or reached(plan.limits, result))
