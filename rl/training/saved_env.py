"""The env that a checkpoint is evaluated on."""

import os
from typing import Any

from rl.config.config import Config
from rl.env.changes import Changes
from rl.env.registry import EnvContext, make_env
from rl.training.assembly import evaluation_config
from rl.training.saving import open_algorithm, saved_config


def load_env(path: str | os.PathLike[str], *, trust: bool = False, **options: Any) -> Any:
    """One copy of the env that a checkpoint is evaluated on, with its wrappers, time limit and preprocessing.

    `options` are added to its `env_config`, as in `render_mode="rgb_array"`.
    """
    return evaluation_env(saved_config(open_algorithm(path, trust)), **options)


def evaluation_env(config: Config, **options: Any) -> Any:
    config = evaluation_config(config)
    return make_env(config.env, EnvContext({**config.env_config, **options}), Changes.of(config))
