"""A checkpoint as `rl eval` and `rl play` use it: in this process, with the changes of `--set`."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.algorithms.config_file import setting_value
from rl.checkpoint.checkpoint import Checkpoint
from rl.config.documents import with_overrides
from rl.env.spaces import leaf_spaces
from rl.errors import suggest
from rl.ops.seeding import derive_seed
from rl.training.assembly import evaluation_config
from rl.training.saving import saved_config
from rl.training.validation import EVALUATION_SETTINGS

CAP = "evaluation_max_episode_steps"
_HERE = {"num_env_runners": 0, "num_learners": 0, "num_gpus_per_learner": 0, "num_gpus_per_env_runner": 0}
_ONE_EVALUATION = {
    "evaluation_num_env_runners": 0,
    "evaluation_parallel_to_training": False,
    "evaluation_duration_unit": "episodes",
    "custom_evaluation_function": None,
    "output": None,  # Never into the training run's recordings, nor to its trackers.
    "wandb": None,
    "mlflow": None,
}


def config_to_evaluate(saved: Checkpoint, args: argparse.Namespace) -> AlgorithmConfig:
    """`--set` changes the evaluation's settings, so the modules keep the spaces that they were trained with."""
    config: AlgorithmConfig = saved_config(saved, {**_HERE, **_ONE_EVALUATION})
    declared, present = config.declared_settings(), evaluation_config(config)
    allowed = [name for name in (*EVALUATION_SETTINGS, CAP) if name in declared and name not in ("seed", "output")]
    own = {**(config.evaluation_config or {}), "output": None, "num_gpus_per_env_runner": 0}
    sections = {setting.section for setting in declared.values()} | {"evaluation_config"}
    for text in [*args.set, *["explore=true"] * getattr(args, "explore", False)]:
        while text.partition(".")[0] in sections:
            text = text.partition(".")[2]
        if (name := text.partition("=")[0].partition(".")[0].strip()) not in allowed:
            hint = suggest(name, allowed) or f" An option of the env is written env_config.{name}=..."
            raise ValueError(f"--set cannot change {name!r} in an evaluation.{hint} It can set {', '.join(allowed)}.")
        value = setting_value(config, name, with_overrides({name: own.get(name, present[name])}, [text])[name])
        if name == CAP:
            config.update_from_dict({CAP: value})
        else:
            own[name] = value
    return config.update_from_dict({"evaluation_config": own})


@contextmanager
def restored(saved: Checkpoint, config: AlgorithmConfig, args: argparse.Namespace, **evaluation: Any) -> Iterator[Any]:
    """The algorithm, ready to play `--episodes`. `evaluation` is added to its `evaluation_config`."""
    seed = derive_seed(args.seed, "eval")  # With the run's own, it would go on with the run's episodes.
    own = {**(config.evaluation_config or {}), **evaluation}
    config = config.copy().update_from_dict(
        {"seed": seed, "evaluation_duration": args.episodes, "evaluation_config": own}
    )
    saved.leave_out_replay()
    with config.build() as algorithm:
        algorithm._restore(saved)
        if args.set:
            _require_same_shapes(algorithm.env_description, algorithm._evaluator.runners().describe())
        yield algorithm


def _require_same_shapes(trained: Any, played: Any) -> None:
    def shapes(space: Any) -> list[Any]:
        return [(path, leaf.shape, getattr(leaf, "n", None)) for path, leaf in leaf_spaces(space)]

    for kind in "observation", "action":
        theirs, own = (getattr(env, f"{kind}_spaces") for env in (trained, played))
        for agent in theirs.keys() & own.keys():
            if shapes(theirs[agent]) != shapes(own[agent]):
                found, wanted = (" ".join(str(spaces[agent]).split()) for spaces in (own, theirs))
                raise ValueError(
                    f"--set gives the env the {kind} space {found:.120}, and the policy needs {wanted:.120}. "
                    "Change only options that keep the spaces."
                )
