"""An env's registered vector version, and the trial that shows whether it is the same task."""

import logging
import warnings
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from rl.data import tree

logger = logging.getLogger(__name__)
TRIAL_STEPS = 1000


def vector_version(spec: Any, config: Mapping[str, Any], count: int) -> gym.vector.VectorEnv:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return gym.make_vec(spec.id if spec.id in gym.registry else spec, count, "vector_entry_point", **config)


def is_same_task(spec: Any, config: Mapping[str, Any]) -> bool:
    """Whether, from one seed, a vector version of one copy plays a whole episode exactly as the env itself does."""
    try:
        with closing(vector_version(spec, config, 1)) as vector, closing(gym.make(spec, **config)) as single:
            same = _play_alike(vector, single)
    except TypeError:  # The vector env may not take an option that the single env does.
        return False
    if not same:
        logger.info("The vector version of %s differs from the env itself, so its copies are stepped in turn.", spec.id)
    return same


def _play_alike(vector: Any, single: Any) -> bool:
    if (vector.single_observation_space, vector.single_action_space) != (single.observation_space, single.action_space):
        return False
    single.action_space.seed(0)
    if not _alike(vector.reset(seed=0)[:1], single.reset(seed=0)[:1]):
        return False
    for _ in range(TRIAL_STEPS):
        action = single.action_space.sample()
        expected = single.step(action)[:4]
        if not _alike(vector.step(tree.stack([action]))[:4], expected):
            return False
        if any(expected[2:]):
            return True
    return False


def _alike(batched: Any, plain: Any) -> bool:
    close = tree.tree_map(lambda rows, row: np.allclose(rows[0], row, rtol=1e-5, atol=1e-6), batched, plain)
    return all(flag for _, flag in tree.leaves(close))
