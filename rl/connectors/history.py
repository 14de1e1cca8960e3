"""Connectors that rearrange observations, or add the past to them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rl.connectors.connector import Connector, ConnectorStep
from rl.data.tree import Tree
from rl.env.images import Image, is_image_stack, shows_images
from rl.env.spaces import at, channels_come_first, flat_box, flattener, is_image, leaf_spaces, map_leaves


class FlattenObservations(Connector):
    """One float vector per observation, with discrete parts one-hot."""

    def setup(self, observation_space: gym.Space, action_space: gym.Space) -> gym.Space:
        self._flatten = flattener(observation_space)
        return flat_box(observation_space)

    def transform(self, obs: Tree, step: ConnectorStep) -> Tree:
        return self._flatten(obs)


class FrameStacking(Connector):
    """The last `num_frames` observations, oldest first, with zeros before the episode's start.

    Images are joined along their channels, and anything else as flat vectors. A Dict or Tuple that holds an image
    keeps its entries, each of which is stacked so.
    """

    is_legacy = False  # Set for `legacy_encoder`, under which only a bare image stays one.

    def __init__(self, num_frames: int = 4) -> None:
        super().__init__()
        if not isinstance(num_frames, int) or num_frames < 1:
            raise ValueError(f"FrameStacking's num_frames is {num_frames!r}. Give a whole number of at least 1.")
        self.num_frames = num_frames

    def setup(self, observation_space: gym.Space, action_space: gym.Space) -> gym.Space:
        self._space, leaves = observation_space, dict(leaf_spaces(observation_space))
        is_split = any(map(shows_images, leaves.values())) and not self.is_legacy and () not in leaves
        # By path: each part that is stacked on its own.
        parts = leaves if is_split else {(): observation_space}
        self.parts = {path: _Frames(part, self.num_frames, self.is_legacy) for path, part in parts.items()}
        if not is_split:
            return self.parts[()].stacked
        return map_leaves(observation_space, lambda path: self.parts[path].stacked, as_space=True)

    def initial_memory(self) -> Tree:
        return tuple(
            self.by_part(lambda path, part: np.zeros(part.shape, part.dtype)) for _ in range(self.num_frames - 1)
        )

    def transform(self, obs: Tree, step: ConnectorStep) -> Tree:
        frames = (*step.memory, self.by_part(lambda path, part: part.frame(at(obs, path))))
        step.memory = frames[1:]
        return self.by_part(lambda path, part: np.concatenate([at(frame, path) for frame in frames], part.axis + 1))

    def by_part(self, function: Any) -> Tree:
        """`function(path, part)` of each part, nested as the stacked observation is."""
        if () in self.parts:
            return function((), self.parts[()])
        return map_leaves(self._space, lambda path: function(path, self.parts[path]))


class _Frames:
    """How one part of an observation is stacked: each `frame` has `shape`, and they are joined along `axis`."""

    def __init__(self, space: Any, count: int, is_legacy: bool) -> None:
        self.space, self.axis, self.flatten = space, 0, None
        if is_image(space):
            frame = space
            if len(frame.shape) == 2:
                frame = spaces.Box(frame.low[None], frame.high[None], dtype=frame.low.dtype.type)
            self.axis = 0 if channels_come_first(frame) else 2
        elif is_image_stack(space) and not is_legacy:
            frame = space
        else:
            self.flatten, frame = flattener(space), flat_box(space)
        self.shape, self.dtype = frame.shape, np.float32 if frame.low.dtype.kind == "f" else frame.low.dtype
        low, high = (np.concatenate([bound] * count, self.axis) for bound in (frame.low, frame.high))
        self.stacked = spaces.Box(np.minimum(low, 0), high, dtype=low.dtype.type)
        if not (self.flatten or is_legacy):
            self.stacked = Image(self.stacked, channels_come_first(frame))

    def frame(self, rows: Tree) -> np.ndarray:
        return self.flatten(rows) if self.flatten else rows.reshape(-1, *self.shape)


class PrevActionsPrevRewards(Connector):
    """Appends the agent's last actions (flat, and one-hot if discrete) and rewards, with zeros at the start.

    A flat Box stays one. Any other observation becomes `{"obs": ..., "past": ...}`.
    """

    def __init__(self, n_prev_actions: int = 1, n_prev_rewards: int = 1) -> None:
        super().__init__()
        if min(n_prev_actions, n_prev_rewards) < 0 or n_prev_actions + n_prev_rewards == 0:
            raise ValueError("n_prev_actions and n_prev_rewards must not be negative, and one must be above 0.")
        self.n_prev_actions, self.n_prev_rewards = n_prev_actions, n_prev_rewards

    def setup(self, observation_space: gym.Space, action_space: gym.Space) -> gym.Space:
        self._flatten, (self._action_size,) = flattener(action_space), flat_box(action_space).shape
        size = self.n_prev_actions * self._action_size + self.n_prev_rewards
        shape = observation_space.shape or ()
        self._flat = isinstance(observation_space, spaces.Box) and len(shape) == 1
        vector = spaces.Box(-np.inf, np.inf, (size + (shape[0] if self._flat else 0),), np.float32)
        return vector if self._flat else spaces.Dict(obs=observation_space, past=vector)

    def initial_memory(self) -> Tree:
        return np.zeros(self.n_prev_actions * self._action_size, "f4"), np.zeros(self.n_prev_rewards, "f4")

    def transform(self, obs: Tree, step: ConnectorStep) -> Tree:
        newest = self._flatten(step.prev_actions) * ~step.first[:, None], step.prev_rewards[:, None]
        step.memory = tuple(
            np.concatenate([past, new], 1, dtype=np.float32)[:, new.shape[1] :]
            for past, new in zip(step.memory, newest)
        )
        past = np.concatenate(step.memory, 1)
        return np.concatenate([obs, past], 1, dtype=np.float32) if self._flat else {"obs": obs, "past": past}
