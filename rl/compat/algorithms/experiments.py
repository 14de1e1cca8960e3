"""The command line and the main loop that RLlib's example scripts share, and that users' scripts copy."""

import argparse
import math
import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from rl.compat.spellings import no_effect
from rl.metrics import flatten
from rl.run.results import RETURN
from rl.runtime.overrides import environment

ITERATION, STEPS = "training_iteration", "num_env_steps_sampled_lifetime"
# Each sets the config's setting of the same name, if it is given.
_SETTINGS = {
    "num_env_runners": int,
    "num_envs_per_env_runner": int,
    "num_learners": int,
    "num_cpus_per_learner": float,
    "num_gpus_per_learner": float,
    "num_aggregator_actors_per_learner": int,
    "num_gpus": int,
    "log_level": str,
    "output": str,
}
# These count only with an --evaluation-interval.
_EVALUATION = {
    "evaluation_interval": 0,
    "evaluation_num_env_runners": 0,
    "evaluation_duration": 10,
    "evaluation_duration_unit": "episodes",
    "evaluation_parallel_to_training": False,
}
# With their defaults, which give their types.
_OTHERS = {
    "algo": "PPO",
    "framework": "torch",
    "num_agents": 0,
    "no_tune": False,
    "num_samples": 1,
    "verbose": 2,
    "checkpoint_freq": 0,
    "checkpoint_at_end": False,
    "tune_max_report_freq": 5,
    "as_test": False,
    "as_release_test": False,
    "num_cpus": 0,
    "old_api_stack": False,
    "enable_new_api_stack": False,
    "local_mode": False,
}
_OPTIONAL = {"env": str, "max_concurrent_trials": int, "wandb_key": str, "wandb_project": str, "wandb_run_name": str}


def add_rllib_example_script_args(
    parser: argparse.ArgumentParser | None = None,
    default_reward: float = 100.0,
    default_iters: int = 200,
    default_timesteps: int = 100_000,
) -> argparse.ArgumentParser:
    """A parser with the flags that RLlib's example scripts share."""
    parser = parser or argparse.ArgumentParser()
    limits = {"stop_reward": float(default_reward), "stop_iters": default_iters, "stop_timesteps": default_timesteps}
    options: dict[str, Any] = {name: {"type": kind} for name, kind in (_SETTINGS | _OPTIONAL).items()}
    for name, default in (_EVALUATION | _OTHERS | limits).items():
        valued = {"type": type(default), "default": default, "help": f"default: {default}"}
        options[name] = {"action": "store_true"} if default is False else valued
    options["stop_iters"]["type"] = options["stop_timesteps"]["type"] = int
    for name, how in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **how)
    return parser


def should_stop(stop: Mapping[str, Any], results: Mapping[str, Any], keep_ray_up: bool = False) -> bool:
    """Whether `results` have reached any limit in `stop`. It prints which."""
    reached = [key for key, limit in stop.items() if _figure(results, key) >= limit]
    if reached:
        print(f"Stopping: {reached[0]} has reached {stop[reached[0]]}.")
    return bool(reached)


def run_rllib_example_script_experiment(
    base_config: Any,
    args: argparse.Namespace | None = None,
    *,
    stop: Mapping[str, Any] | None = None,
    success_metric: Mapping[str, float] | None = None,
    keep_config: bool = False,
    keep_ray_up: bool = False,
    **for_tune: Any,
) -> Any:
    """Train until `stop`. Gives Tune's results or, with `--no-tune`, the last result.

    `for_tune` are `trainable`, `tune_callbacks`, `scheduler` and `progress_reporter`.
    """
    args = args or add_rllib_example_script_args().parse_args()
    if stop is None:
        stop = {RETURN: args.stop_reward, f"env_runners/{STEPS}": args.stop_timesteps, ITERATION: args.stop_iters}
    if not keep_config:
        _apply(args, base_config)
    if args.no_tune:
        outcome = _train_here(base_config, {ITERATION: args.stop_iters, **stop})
        last_results = [outcome]
    else:
        outcome = _train_with_tune(base_config, args, stop, keep_ray_up, **for_tune)
        last_results = [trial.metrics for trial in outcome]
    if args.as_test or args.as_release_test:
        goals = {key: stop[key] for key in (f"evaluation/{RETURN}", RETURN) if key in stop}
        key, goal = next(iter((success_metric or goals or {RETURN: args.stop_reward}).items()))
        figures = [_figure(result, key) for result in last_results]
        if not any(figure >= goal for figure in figures):
            raise ValueError(f"{key} did not reach {goal}. It ended at {', '.join(map(str, figures))}.")
        print(f"{key} reached {goal}.")
    return outcome


def _apply(args: argparse.Namespace, config: Any) -> None:
    import torch

    if args.old_api_stack:
        config.api_stack(enable_rl_module_and_learner=False)
    for name in [name for name in ("enable_new_api_stack", "local_mode") if getattr(args, name)]:
        no_effect(f"--{name.replace('_', '-')}", "the current API is the default, and --no-tune runs in this process")
    given = {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    if args.evaluation_interval:
        given |= {name: getattr(args, name) for name in _EVALUATION}
    config.update_from_dict({"framework": args.framework, "env": config.env or args.env, **given})
    if args.num_gpus_per_learner is None and isinstance(config.num_learners, int):
        config.num_gpus_per_learner = int(torch.cuda.device_count() >= max(1, config.num_learners))


def _train_here(config: Any, stop: Mapping[str, Any]) -> Any:
    with config.build() as algo:
        while True:
            result = algo.train()
            returns = {"return": _figure(result, RETURN), "in evaluation": _figure(result, f"evaluation/{RETURN}")}
            shown = "".join(f", {name} {value:.2f}" for name, value in returns.items() if not math.isnan(value))
            print(f"Iteration {algo.iteration}: {result[STEPS]:,} env steps{shown}", flush=True)
            if should_stop(stop, result):
                return result


def _train_with_tune(
    config: Any,
    args: argparse.Namespace,
    stop: Mapping[str, Any],
    keep_ray_up: bool,
    trainable: Any = None,
    tune_callbacks: list[Any] | None = None,
    scheduler: Any = None,
    progress_reporter: Any = None,
) -> Any:
    from ray import tune

    from rl.compat.algorithms.trainables import as_trainable
    from rl.runtime import ray_session
    from rl.tune import cpus_per_trial

    callbacks = list(tune_callbacks or [])
    if args.wandb_key or "WANDB_API_KEY" in os.environ:
        from ray.air.integrations.wandb import WandbLoggerCallback

        project = args.wandb_project or args.algo.lower()
        callbacks.append(WandbLoggerCallback(project, api_key=args.wandb_key, name=args.wandb_run_name))
    columns = {ITERATION: "iteration", "time_total_s": "seconds", STEPS: "env steps", RETURN: "return"}
    reporter = tune.CLIReporter(
        metric_columns=columns, max_report_frequency=30 if args.as_test else args.tune_max_report_freq
    )
    run = tune.RunConfig(
        stop=stop,
        verbose=1 if args.as_test else args.verbose,
        callbacks=callbacks,
        progress_reporter=progress_reporter or reporter,
        failure_config=tune.FailureConfig(fail_fast="raise"),
        checkpoint_config=tune.CheckpointConfig(
            checkpoint_frequency=args.checkpoint_freq, checkpoint_at_end=args.checkpoint_at_end
        ),
    )
    search = tune.TuneConfig(
        num_samples=args.num_samples, max_concurrent_trials=args.max_concurrent_trials, scheduler=scheduler
    )
    with ExitStack() as stack:
        stack.enter_context(environment({"RAY_AIR_NEW_OUTPUT": "0"}))  # Or Tune ignores the reporter.
        sized = config.copy().update_from_dict(
            {"num_cpus_per_learner": 1} if config.num_cpus_per_learner == "auto" else {}
        )
        ray_session.connect(args.num_cpus or cpus_per_trial(sized))
        if not keep_ray_up:
            stack.callback(ray_session.disconnect)
        runs = as_trainable(trainable or config["algo_class"])
        return tune.Tuner(runs, param_space=config, run_config=run, tune_config=search).fit()


def _figure(result: Mapping[str, Any], key: str) -> float:
    found = {"/".join(map(str, path)): value for path, value in flatten(result)}.get(key, result.get(key))
    return math.nan if found is None else found
