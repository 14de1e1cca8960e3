"""What `rl train` is to do: a file, a preset or an earlier run, then the options, then `--set`."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.algorithms.config_file import checked_checkpoints, from_document, to_document
from rl.cli.defaults import default_config
from rl.config.documents import is_config_file, read_document, with_overrides
from rl.presets import find_preset
from rl.run.checkpoint_series import CheckpointSeries
from rl.run.fitting import require_meaningful
from rl.run.folder import RESOLVED, SWEEP
from rl.run.limits import checked_limits, short_names
from rl.run.results import LIMITS


@dataclass
class Plan:
    config: AlgorithmConfig
    stop: dict[str, float]
    checkpoints: dict[str, Any]
    file: str | Path | None = None  # If all settings come from one.

    def build(self) -> Algorithm:
        try:
            return self.config.build()
        except (ValueError, TypeError) as error:
            if self.file is None:
                raise
            raise ValueError(f"{self.file}: {getattr(error, 'cause', error)}") from error

    def document(self) -> dict[str, Any]:
        return {**to_document(self.config), "stop": short_names(self.stop), "checkpoints": self.checkpoints}


def make_plan(args: argparse.Namespace) -> Plan:
    plan = _starting_point(args)
    given = {key: getattr(args, f"stop_{name}") for name, key in LIMITS.items()}
    plan.stop |= {key: limit for key, limit in given.items() if limit is not None}
    saving = {"every": args.checkpoint_every, "keep": args.keep, "best_by": args.best_by}
    plan.checkpoints |= {name: value for name, value in saving.items() if value is not None}
    if args.seed is not None:
        plan.config.debugging(seed=args.seed)
    if args.set:
        sections = {name: declared.section for name, declared in plan.config.declared_settings().items()}
        if any(text.partition("=")[0].strip() == "algo" for text in args.set):
            raise ValueError("--set cannot change the algorithm. Use --algo.")
        plan = _from(with_overrides(plan.document(), args.set, sections), None)

    require_meaningful(plan.config, plan.stop)
    if plan.checkpoints.get("best_by") is not None:
        CheckpointSeries("", best_by=plan.checkpoints["best_by"])  # It refuses an unknown key.
    return plan


def _starting_point(args: argparse.Namespace) -> Plan:
    if args.resume:
        if args.env or args.algo or args.preset or args.out:
            raise ValueError("--resume takes the env, the algorithm and the folder from its run. Leave those out.")
        file = Path(args.resume).expanduser() / RESOLVED
        if file.with_name(SWEEP).is_file():
            raise ValueError(f"{args.resume} holds a sweep. Go on with `rl tune --resume {args.resume}`.")
        if not file.is_file():
            raise ValueError(f"There is no run at {args.resume}. Give the folder that holds its {RESOLVED}.")
        return _from(read_document(file), file)
    if not args.env:
        raise ValueError("Give an env, a config file, or --resume DIR.")
    if is_config_file(args.env):
        if args.preset:
            raise ValueError("--preset is for an env, and a config file has its own settings. Give one of them.")
        return _from(read_document(args.env) | ({"algo": args.algo} if args.algo else {}), args.env)
    if args.preset:
        preset = find_preset(args.preset)
        if args.algo and args.algo.upper() != preset.algo:
            raise ValueError(
                f"The preset {args.preset} holds settings for {preset.algo}, not {args.algo}. Drop --algo."
            )
        return Plan(
            preset.config(args.stop_steps).environment(_named(args.env)), checked_limits({"steps": preset.steps}), {}
        )
    return Plan(default_config(args.algo or "PPO", args.env, args.stop_steps).environment(_named(args.env)), {}, {})


def _named(env: str) -> Any:
    """As in a file, `module:Class` is that class, whose module may lie in the working folder."""
    return from_document({"environment": {"env": env}})[0].env


def _from(document: dict[str, Any], file: str | Path | None) -> Plan:
    try:
        saving = checked_checkpoints(document.pop("checkpoints", None) or {})
    except ValueError as error:
        raise ValueError(f"{file}: {error}" if file else str(error)) from error
    return Plan(*from_document(document, file), saving, file)
