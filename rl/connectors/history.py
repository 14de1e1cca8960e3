"""Connectors that rearrange observations, or add the past to them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rl.connectors.connector import Connector, ConnectorStep
from rl.data.tree import Tree
from rl.env.spaces import channels_come_first, flat_box, flattener, is_image


class FlattenObservations(Connector):
    """One float vector per observation, with discrete parts one-hot."""

    def setup(self, observation_space: gym.Space, action_space: gym.Space) -> gym.Space:
        self._flatten = flattener(observation_space)
        return flat_box(observation_space)

    def transform(self, obs: Tree, step: ConnectorStep) -> Tree:
        return self._flatten(obs)


class FrameStacking(Connector):
    """The last `num_frames` observations, oldest first, with zeros before the episode's start.

    Images are joined along their channels, and anything else as flat vectors.
    """

    def __init__(self, num_frames: int = 4) -> None:
        super().__init__()
        if not isinstance(num_frames, int) or num_frames < 1:
            raise ValueError(f"FrameStacking's num_frames is {num_frames!r}. Give a whole number of at least 1.")
        self.num_frames = num_frames

    def setup(self, observation_space: gym.Space, action_space: gym.Space) -> gym.Space:
        self._flatten, self._axis = None, 0
        if isinstance(observation_space, spaces.Box) and is_image(observation_space):
            frame = observation_space
            if len(frame.shape) == 2:
                frame = spaces.Box(frame.low[None], frame.high[None], dtype=frame.low.dtype.type)
            self._axis = 0 if channels_come_first(frame) else 2
        else:
            self._flatten, frame = flattener(observation_space), flat_box(observation_space)
        self._shape, self._dtype = frame.shape, np.float32 if frame.low.dtype.kind == "f" else frame.low.dtype
        low, high = (np.concatenate([bound] * self.num_frames, self._axis) for bound in (frame.low, frame.high))
        return spaces.Box(np.minimum(low, 0), high, dtype=low.dtype.type)

    def initial_memory(self) -> Tree:
        return tuple(np.zeros(self._shape, self._dtype) for _ in range(self.num_frames - 1))

    def transform(self, obs: Tree, step: ConnectorStep) -> Tree:
        frames = (*step.memory, self._flatten(obs) if self._flatten else obs.reshape(-1, *self._shape))
        step.memory = frames[1:]
        return np.concatenate(frames, self._axis + 1)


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
