"""Spaces as the old stack had them: from the `gym` package, and flattened before a model sees them."""

from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rl.core.rl_module.action_heads import head_for
from rl.data import tree
from rl.env.spaces import flat_size, leaf_spaces


def is_from_gym(value: Any) -> bool:
    return any(base.__module__.startswith("gym.") for base in type(value).__mro__)


def converted(space: Any, into: Any = spaces) -> Any:
    """The same space from the module `into`, which is Gymnasium's `spaces` or gym's."""
    kinds = {base.__name__ for base in type(space).__mro__}
    if isinstance(space, into.Space) and not kinds & {"Dict", "Tuple"}:
        return space
    if "Dict" in kinds and "Space" in kinds:
        return into.Dict(OrderedDict((key, converted(part, into)) for key, part in space.spaces.items()))
    if "Tuple" in kinds:
        return into.Tuple([converted(part, into) for part in space.spaces])
    if "Box" in kinds:
        return into.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return into.Discrete(int(space.n), **({"start": int(space.start)} if getattr(space, "start", 0) else {}))
    if "MultiDiscrete" in kinds:
        return into.MultiDiscrete(space.nvec)
    return into.MultiBinary(space.n) if "MultiBinary" in kinds else space


class Preprocessor:
    """Leaves a Box as it is, and makes any other observation a vector with its discrete parts one-hot."""

    def __init__(self, obs_space: Any, options: Any = None) -> None:
        self.original = self.observation_space = converted(obs_space)
        self.size = sum(flat_size(leaf) for _, leaf in leaf_spaces(self.original))
        if not isinstance(self.original, spaces.Box):
            self.observation_space = spaces.Box(-1.0, 1.0, (self.size,), np.float32)
            self.observation_space.original_space = self.original
        self.shape = self.observation_space.shape

    def transform(self, observation: Any) -> np.ndarray:
        if isinstance(self.original, spaces.Box):
            return np.asarray(observation)
        return np.asarray(spaces.flatten(self.original, observation), np.float32)


def get_preprocessor(space: Any, include_multi_binary: bool = False) -> type[Preprocessor]:
    """One class serves every space."""
    return Preprocessor


def restore_original_dimensions(obs: Any, obs_space: Any, tensorlib: Any = torch) -> Any:
    """Flat rows as the Dict or Tuple that they were made from. Discrete parts stay one-hot."""
    original = converted(getattr(obs_space, "original_space", obs_space))
    if not (isinstance(original, spaces.Dict | spaces.Tuple) and isinstance(obs, Tensor | np.ndarray)):
        return obs
    used = 0

    def take(space: Any) -> Any:
        nonlocal used
        if isinstance(space, spaces.Dict):
            return OrderedDict((key, take(part)) for key, part in space.items())
        if isinstance(space, spaces.Tuple):
            return list(map(take, space))
        start, used = used, used + flat_size(space)
        has_shape = isinstance(space, spaces.Box | spaces.MultiBinary)
        return obs[..., start:used].reshape(*obs.shape[:-1], *(space.shape if has_shape else [used - start]))

    return take(original)


def unsquash_action(action: Any, action_space_struct: Any) -> Any:
    """A policy's action, whose Box parts lie in [-1, 1], as the env takes it."""
    return _for_env(action, action_space_struct, normalize=True)


def clip_action(action: Any, action_space: Any) -> Any:
    """An action within its space's bounds."""
    return _for_env(action, action_space, normalize=False)


def _for_env(action: Any, space: Any, normalize: bool) -> Any:
    rows = tree.tree_map(lambda leaf: np.asarray(leaf)[None], action)
    return tree.unstack(head_for(converted(space)).to_env(rows, normalize, True))[0]
