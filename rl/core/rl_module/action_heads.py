"""For each kind of action space: how many inputs its distribution has, and how to draw from it in NumPy.

Modules act in their own coordinates: choices count from 0, and a bounded Box is [-1, 1] unless
`normalize_actions` is off. Batches store those, and `to_env` gives what the env receives.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rl.core.rl_module.distributions import (
    ILLEGAL,
    Categorical,
    DiagGaussian,
    Distribution,
    EpsilonGreedy,
    Product,
    SquashedGaussian,
)
from rl.data.tree import Tree
from rl.env.spaces import bounded, leaf_spaces

MAX_CHOICES = 10_000
# As arrays, since NumPy converts a scalar on every call, which takes as long as a small operation.
_ILLEGAL, _HALF = np.array(ILLEGAL, np.float32), np.array(0.5, np.float32)
_MIN_LOG_STD, _MAX_LOG_STD = (np.array(limit, np.float32) for limit in SquashedGaussian.LOG_STD_RANGE)
_LOWEST_SQUASHED, _HIGHEST_SQUASHED = np.array(-1 + 1e-6, np.float32), np.array(1 - 1e-6, np.float32)
_LOG_ROOT_TWO_PI = np.array(0.5 * math.log(2 * math.pi), np.float32)


class ActionHead:
    size: int
    # The inputs that are log standard deviations, and the spans that are one choice's logits.
    log_stds: Sequence[int] = ()
    choices: Sequence[slice] = ()

    def from_logits(self, logits: Tensor) -> Distribution:
        raise NotImplementedError

    def draw(self, logits: np.ndarray, rng: np.random.Generator | None) -> Tree:
        """A sample per row, or the mode if `rng` is None."""
        raise NotImplementedError

    def log_probs(self, logits: np.ndarray, actions: Tree) -> np.ndarray:
        """`from_logits(logits).logp(actions)` in NumPy. It is used only where a head's own class defines it."""
        raise NotImplementedError

    def to_env(self, actions: Tree, normalize: bool, clip: bool) -> Tree:
        raise NotImplementedError

    def from_env(self, actions: Tree, normalize: bool) -> Tree:
        """The inverse of `to_env`, for recorded actions."""
        raise NotImplementedError


class ChoiceHead(ActionHead):
    def __init__(self, n: int, start: int = 0) -> None:
        self.size, self.start, self.choices = int(n), int(start), [slice(0, int(n))]

    def from_logits(self, logits: Tensor) -> Distribution:
        return Categorical(logits)

    def draw(self, logits: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        if rng is None:
            return logits.argmax(1)
        scores = rng.gumbel(0.0, 1.0, logits.shape)
        scores += logits
        return scores.argmax(1)

    def log_probs(self, logits: np.ndarray, actions: np.ndarray) -> np.ndarray:
        by_choice = np.ascontiguousarray(logits.T)  # NumPy reduces a short last axis slowly.
        shifted = by_choice - by_choice.max(0)
        return shifted[actions, np.arange(len(actions))] - np.log(np.exp(shifted).sum(0))

    def to_env(self, actions: np.ndarray, normalize: bool, clip: bool) -> np.ndarray:
        return actions + self.start if self.start else actions

    def from_env(self, actions: np.ndarray, normalize: bool) -> np.ndarray:
        return actions.astype(np.int64) - self.start


class EpsilonGreedyHead(ChoiceHead):
    """Its inputs are action values. `epsilon` is a module's buffer, so new weights change it."""

    def __init__(self, space: spaces.Discrete, epsilon: Tensor) -> None:
        super().__init__(int(space.n), int(space.start))
        self._epsilon = epsilon

    def from_logits(self, logits: Tensor) -> Distribution:
        return EpsilonGreedy(logits, self._epsilon)

    def draw(self, logits: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        if rng is None:
            return logits.argmax(1)
        count, epsilon = len(logits), self._epsilon.item()
        noise = rng.random(count + logits.size)  # Whether each row explores, then its preferences if it does.
        if min(noise[:count].tolist()) >= epsilon:
            return logits.argmax(1)
        explores = (noise[:count, None] < epsilon) & (logits > _ILLEGAL)
        return np.where(explores, noise[count:].reshape(logits.shape), logits).argmax(1)

    def log_probs(self, logits: np.ndarray, actions: np.ndarray) -> np.ndarray:
        epsilon, legal = self._epsilon.item(), logits > _ILLEGAL
        probs = legal[np.arange(len(actions)), actions] * (epsilon / legal.sum(1))
        probs += (actions == logits.argmax(1)) * (1 - epsilon)
        return np.log(probs, out=np.full(len(probs), ILLEGAL), where=probs > 0).astype(np.float32)


class GaussianHead(ActionHead):
    def __init__(self, space: spaces.Box) -> None:
        self.space, self._count = space, math.prod(space.shape)
        self.size, self.log_stds = 2 * self._count, range(self._count, 2 * self._count)
        self._rows_shape = (-1, *space.shape)
        low, high = np.where(bounded(space), space.low, -1), np.where(bounded(space), space.high, 1)
        self._centre, self._radius = high / 2 + low / 2, high / 2 - low / 2
        # With an axis for the rows, so that a single row needs no broadcasting, which doubles an operation's time.
        self._as_row = [np.asarray(part)[None] for part in (self._centre, self._radius, space.low, space.high)]

    def from_logits(self, logits: Tensor) -> Distribution:
        return DiagGaussian(logits, self.space.shape)

    def draw(self, logits: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        actions = logits[:, : self._count]
        if rng is not None:
            actions = actions + np.exp(self._log_stds(logits)) * rng.standard_normal(actions.shape, np.float32)
        return actions.reshape(self._rows_shape)

    def log_probs(self, logits: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return _summed(self._log_densities(logits, actions.reshape(-1, self._count)))

    def to_env(self, actions: np.ndarray, normalize: bool, clip: bool) -> np.ndarray:
        centre, radius, low, high = self._as_row
        if normalize:
            actions = centre + radius * actions
        if normalize or clip:
            actions = np.minimum(np.maximum(actions, low), high)
        return actions.astype(self.space.dtype)  # A copy, which the env is free to change.

    def from_env(self, actions: np.ndarray, normalize: bool) -> np.ndarray:
        if normalize:
            actions = (actions - self._centre) / np.where(self._radius, self._radius, 1)
        return actions.astype(np.float32)

    def _log_stds(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, self._count :]

    def _log_densities(self, logits: np.ndarray, x: np.ndarray) -> np.ndarray:
        log_stds = self._log_stds(logits)
        z = (x - logits[:, : self._count]) / np.exp(log_stds)
        return -(_HALF * z * z + log_stds + _LOG_ROOT_TWO_PI)


class SquashedGaussianHead(GaussianHead):
    """Its actions stay within [-1, 1], whatever the env's bounds, so log-probs do not depend on those."""

    def from_logits(self, logits: Tensor) -> Distribution:
        return SquashedGaussian(logits, self.space.shape)

    def draw(self, logits: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        return np.tanh(super().draw(logits, rng))

    def log_probs(self, logits: np.ndarray, actions: np.ndarray) -> np.ndarray:
        x = np.arctanh(np.minimum(np.maximum(actions.reshape(-1, self._count), _LOWEST_SQUASHED), _HIGHEST_SQUASHED))
        # The derivative of tanh is 1 / cosh².
        return _summed(self._log_densities(logits, x) + np.log(np.square(np.cosh(x))))

    def _log_stds(self, logits: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(logits[:, self._count :], _MIN_LOG_STD), _MAX_LOG_STD)


def _summed(terms: np.ndarray) -> np.ndarray:
    return terms[:, 0] if terms.shape[1] == 1 else terms.sum(1)


class ProductHead(ActionHead):
    """A Dict or a Tuple: its parts' inputs side by side."""

    def __init__(self, parts: Sequence[ActionHead], keys: Sequence[Any] | None = None) -> None:
        self.parts, self._keys = parts, keys
        starts = [0, *itertools.accumulate(part.size for part in parts)]
        self.size, self._spans = starts[-1], [slice(*span) for span in itertools.pairwise(starts)]
        self.log_stds = [start + i for part, start in zip(parts, starts) for i in part.log_stds]
        self.choices = [slice(at + c.start, at + c.stop) for part, at in zip(parts, starts) for c in part.choices]

    def from_logits(self, logits: Tensor) -> Distribution:
        parts = [part.from_logits(logits[..., span]) for part, span in zip(self.parts, self._spans)]
        return Product(parts, self._split, self._join)

    def draw(self, logits: np.ndarray, rng: np.random.Generator | None) -> Tree:
        return self._join([part.draw(logits[:, span], rng) for part, span in zip(self.parts, self._spans)])

    def to_env(self, actions: Tree, normalize: bool, clip: bool) -> Tree:
        return self._join([part.to_env(own, normalize, clip) for part, own in zip(self.parts, self._split(actions))])

    def from_env(self, actions: Tree, normalize: bool) -> Tree:
        return self._join([part.from_env(own, normalize) for part, own in zip(self.parts, self._split(actions))])

    def _split(self, actions: Tree) -> Sequence[Tree]:
        return actions if self._keys is None else [actions[key] for key in self._keys]

    def _join(self, actions: list[Tree]) -> Tree:
        return tuple(actions) if self._keys is None else dict(zip(self._keys, actions))


class ChoicesHead(ProductHead):
    """An array of choices: MultiDiscrete, MultiBinary or a Box of integers."""

    def __init__(self, counts: np.ndarray, starts: np.ndarray, dtype: Any) -> None:
        super().__init__([ChoiceHead(count) for count in counts.ravel()])
        self._starts, self._dtype = starts, dtype

    def to_env(self, actions: np.ndarray, normalize: bool, clip: bool) -> np.ndarray:
        return (actions + self._starts).astype(self._dtype)

    def from_env(self, actions: np.ndarray, normalize: bool) -> np.ndarray:
        return actions.astype(np.int64) - self._starts

    def _split(self, actions: Tree) -> Sequence[Tree]:
        return actions.reshape(*actions.shape[: actions.ndim - self._starts.ndim], -1).unbind(-1)

    def _join(self, actions: list[Tree]) -> Tree:
        stacked = torch.stack(actions, -1) if isinstance(actions[0], Tensor) else np.stack(actions, -1)
        return stacked.reshape(*actions[0].shape, *self._starts.shape)


def head_for(space: spaces.Space) -> ActionHead:
    if isinstance(space, spaces.Dict):
        return ProductHead([head_for(part) for part in space.values()], list(space.keys()))
    if isinstance(space, spaces.Tuple):
        return ProductHead([head_for(part) for part in space])
    ((_, leaf),) = leaf_spaces(space)
    if isinstance(leaf, spaces.Discrete):
        return ChoiceHead(int(leaf.n), int(leaf.start))
    if isinstance(leaf, spaces.MultiDiscrete):
        return ChoicesHead(leaf.nvec, leaf.start, leaf.dtype)
    if isinstance(leaf, spaces.MultiBinary):
        return ChoicesHead(np.full(leaf.shape, 2), np.zeros(leaf.shape, int), leaf.dtype)
    if leaf.dtype.kind == "f":
        return GaussianHead(leaf)
    counts = leaf.high.astype(float) - leaf.low + 1
    if counts.max() > MAX_CHOICES:
        raise ValueError(
            f"The action space {leaf} has over {MAX_CHOICES} values per entry, and each would be a choice of its "
            "own. Narrow its bounds, or use a float Box and round in the env."
        )
    return ChoicesHead(counts.astype(int), leaf.low.astype(int), leaf.dtype)
