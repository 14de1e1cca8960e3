"""What `rl tune` is to do: a config file's search spaces, its limits and its `tune` section, all checked."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.algorithms.config_file import checked_checkpoints, checked_section, from_document
from rl.checkpoint import names
from rl.config.documents import read_document, with_overrides
from rl.config.search import KINDS, Space, Sweep, find_spaces, with_values
from rl.config.setters import settings_of
from rl.data.columns import DEFAULT_MODULE_ID
from rl.extras import require_extra
from rl.metrics import flatten
from rl.run.checkpoint_series import LOWEST
from rl.run.fitting import EVALUATION, default_best_by, require_meaningful, subject_of
from rl.run.folder import SWEEP
from rl.run.limits import checked_limits
from rl.run.results import LIMITS, RETURN, result_key
from rl.services.loading import SERVICES, is_for_llm

DEFAULT_SAMPLES, GRACE_SHARE = 10, 0.2


@dataclass
class SweepPlan:
    """`document` still has its spaces. `clock` is the key of the limit by which trials' progress is measured."""

    document: dict[str, Any]
    spaces: list[Space]
    limits: dict[str, float]
    clock: str
    saving: dict[str, Any]
    options: dict[str, Any]
    key: str = ""
    sign: int = 1

    @property
    def is_llm(self) -> bool:
        return is_for_llm(self.document)

    def subject(self, config: AlgorithmConfig) -> str:
        """What the trials train on, or the language model that they train."""
        return str(config["model"]) if self.is_llm else subject_of(config)

    def filled(self, values: dict[str, Any]) -> dict[str, Any]:
        """One trial's config file."""
        return {name: part for name, part in with_values(self.document, self.spaces, values).items() if name != "tune"}

    def config(self, values: dict[str, Any]) -> AlgorithmConfig:
        sections = {name: part for name, part in self.filled(values).items() if name != "checkpoints"}
        if isinstance(folders := sections["import_from"], list):
            names.import_from(folders)
        if self.is_llm:  # It would print each of its steps.
            return from_document({"algo": "GRPO", **sections})[0].update_from_dict({"console": False})
        return from_document(sections)[0]

    def extremes(self) -> list[dict[str, Any]]:
        """Each space at each of its ends or choices, with the others at their first."""
        first = {space.name: space.extremes()[0] for space in self.spaces}
        return [first, *(first | {space.name: value} for space in self.spaces for value in space.extremes()[1:])]


def make_plan(args: argparse.Namespace) -> SweepPlan:
    if args.resume:
        if args.file or args.out or args.set or args.seed is not None:
            raise ValueError("--resume takes everything from its sweep. Leave the file and the other options out.")
        if not (file := Path(args.resume).expanduser() / SWEEP).is_file():
            raise ValueError(f"There is no sweep at {args.resume}. Give the folder that holds its {SWEEP}.")
    elif not (file := args.file):
        raise ValueError("Give a config file with search spaces, or --resume DIR.")
    seed = [] if args.seed is None else [f"debugging.seed={args.seed}"]
    document = with_overrides(read_document(file), [*seed, *args.set])
    try:
        return _plan(document, Path(file).expanduser().absolute().parent)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{file}: {error}") from error


def _plan(document: dict[str, Any], home: Path) -> SweepPlan:
    if not (spaces := find_spaces(document)):
        raise ValueError(
            f"there is no search space. Write one like lr: {{loguniform: [1e-5, 1e-2]}}, with {', '.join(KINDS)}."
        )
    limits = checked_limits(_steps_of_llm(document) if is_for_llm(document) else document.get("stop"))
    if not (clocks := [LIMITS[name] for name in ("steps", "iterations", "seconds") if LIMITS[name] in limits]):
        raise ValueError("its trials might never end. Give stop a limit of steps, iterations or seconds.")
    if isinstance(folders := document.get("import_from", []), list):  # Trials and best.yaml are elsewhere.
        folders = [*(home / os.path.expanduser(str(folder)) for folder in folders), home, Path.cwd()]
        document["import_from"] = list(dict.fromkeys(str(folder.resolve()) for folder in folders))
    options = {name: declared.default for name, declared in settings_of(Sweep).items()}
    options |= checked_section("tune", Sweep, document.get("tune"))
    plan = SweepPlan(document, spaces, limits, clocks[0], checked_checkpoints(document.get("checkpoints")), options)

    configs = [plan.config(values) for values in plan.extremes()]
    configs[0].validate()
    require_meaningful(configs[0], limits)
    metric = options["metric"] or plan.saving.get("best_by") or _main_figure(configs[0], plan.is_llm)
    plan.key = result_key(f"tune.metric={metric!r}", metric.removeprefix(LOWEST))
    plan.sign = -1 if metric.startswith(LOWEST) else 1
    if plan.key.startswith(EVALUATION) and not configs[0].evaluation_interval:
        raise ValueError(f"tune.metric is {metric}, and the trials never evaluate. Set evaluation_interval.")
    is_grid = all(space.kind == "grid_search" for space in spaces)
    options["num_samples"] = options["num_samples"] or (1 if is_grid else DEFAULT_SAMPLES)
    options["grace_period"] = options["grace_period"] or GRACE_SHARE * limits[plan.clock]
    if options["grace_period"] > limits[plan.clock]:
        raise ValueError(f"tune.grace_period is past the limit of {limits[plan.clock]:g}. Lower it.")
    if options["scheduler"] == "pbt" and (fixed := [space for space in spaces if not _may_change(space)]):
        raise ValueError(f"pbt moves weights between trials, so it cannot vary {fixed[0].name}. Vary training's only.")
    return plan


def _steps_of_llm(document: dict[str, Any]) -> dict[str, Any]:
    """A language model's limit. Its trials each run in one process, and Tune keeps their checkpoints."""
    require_extra("llm", "Tuning a language model")
    for name in (*SERVICES, "stop", "checkpoints", "checkpointing"):
        if name in document:
            raise ValueError(f"a sweep of a language model has no {name}. Leave it out; it ends at training.max_steps.")
    if not isinstance(steps := dict(flatten(document)).get(("training", "max_steps")), int):
        raise ValueError("its trials might never end. Give training.max_steps, the same whole number for all of them.")
    return {"iterations": steps}


def _main_figure(config: AlgorithmConfig, is_llm: bool) -> str:
    if not is_llm:
        return default_best_by(config)
    if config.default_algo != "GRPO":
        return f"{LOWEST}learners/{DEFAULT_MODULE_ID}/total_loss"
    return EVALUATION * bool(config.evaluation_interval) + RETURN


def _may_change(space: Space) -> bool:
    return space.path[0] == "training" or space.path == ("debugging", "seed")
