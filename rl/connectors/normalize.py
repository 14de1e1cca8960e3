"""Connectors that keep running statistics.

Runners only report what they saw. The learner adds it up, once, and the result reaches every runner with the
next weights.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from rl.connectors.connector import Connector, ConnectorStep
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.tree import Tree
from rl.errors import suggest
from rl.ops.moments import Moments


class _Running(Connector):
    count: torch.Tensor
    mean: torch.Tensor
    variance: torch.Tensor

    def _register(self, shape: tuple[int, ...]) -> None:
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def moments(self) -> Moments:
        """The count, the mean and the variance so far."""
        return Moments(self.count.item(), self.mean.cpu().numpy(), self.variance.cpu().numpy())

    def merge_statistics(self, statistics: Moments) -> None:
        for buffer, value in zip((self.count, self.mean, self.variance), self.moments().merge(statistics)):
            buffer.copy_(torch.as_tensor(value))


class MeanStdFilter(_Running):
    """Observations less their running mean, over their running standard deviation, clipped.

    Of a Dict, it normalises the entries under `keys`. The statistics stand still in evaluation, in a loaded policy and
    while the module is not trained.
    """

    keys: Sequence[Any] | None = None

    def __init__(self, clip_by_value: float | None = 10.0, keys: Sequence[Any] | None = None) -> None:
        super().__init__()
        if keys is not None and (isinstance(keys, str) or not keys or len(set(keys)) < len(keys)):
            raise ValueError(f"MeanStdFilter's keys is {keys!r}. Give a list of different keys of the observation.")
        self.clip_by_value, self.keys = clip_by_value, keys

    def setup(self, observation_space: Any, action_space: gym.Space) -> gym.Space:
        if self.keys is None and not isinstance(observation_space, spaces.Box):
            raise ValueError(
                f"MeanStdFilter needs a Box, but the observation space is {observation_space}. "
                "Put rl.FlattenObservations() before it, or name entries of a Dict, as in keys=['position']."
            )
        entries: dict[str, Any] = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
        boxes = [key for key, part in entries.items() if isinstance(part, spaces.Box)]
        for key in set(self.keys or ()) - set(boxes):
            raise ValueError(
                f"MeanStdFilter's keys has {key!r}, which is no Box in {observation_space}."
                f"{suggest(key, boxes, 'Boxes')}"
            )
        self._shapes = {key: entries[key].shape for key in self.keys or ()}
        self._register((sum(map(math.prod, self._shapes.values())),) if self.keys else observation_space.shape)
        self._seen: list[np.ndarray] = []
        self._provisional = self.moments()
        if self.keys is None:
            return _unbounded(cast(spaces.Box, observation_space))
        return spaces.Dict([(key, _unbounded(part) if key in self.keys else part) for key, part in entries.items()])

    def transform(self, obs: Tree, step: ConnectorStep) -> Tree:
        if self.keys is None:
            return self._normalized(obs, step)
        joined = np.concatenate([obs[key].reshape(len(obs[key]), -1) for key in self.keys], 1)
        return self.put_back(obs, self._normalized(joined, step))

    def put_back(self, obs: dict[Any, Tree], joined: Any) -> dict[Any, Tree]:
        """`obs`, with the entries under `keys` taken from rows in which they stand side by side."""
        obs, stop = dict(obs), 0
        for key, shape in self._shapes.items():
            start, stop = stop, stop + math.prod(shape)
            obs[key] = joined[:, start:stop].reshape(-1, *shape)
        return obs

    def _normalized(self, obs: np.ndarray, step: ConnectorStep) -> np.ndarray:
        moments = self.moments()
        if step.training:
            self._seen.append(obs)
            if moments.rows == 0:  # Until the first update, this fragment is all there is to go by.
                if len(self._seen) > 1 and len(self._seen).bit_count() == 1:
                    self._provisional = _finite_moments(self._seen) or self._provisional
                moments = self._provisional
        obs = ((obs - moments.mean) / np.sqrt(moments.variance + 1e-8)).astype(np.float32)
        if self.clip_by_value is None:
            return obs
        # Adding 0 × obs keeps an infinite observation from being clipped into a plausible one.
        return np.minimum(np.maximum(obs, -self.clip_by_value), self.clip_by_value) + 0 * obs

    def finish_fragment(self, batch: Batch) -> Moments | None:
        seen, self._seen = self._seen, []
        return _finite_moments(seen) if seen else None

    def get_runner_state(self) -> Any:
        return list(self._seen), tuple(self._provisional)

    def set_runner_state(self, state: Any) -> None:
        self._seen, self._provisional = list(state[0]), Moments(*state[1])


def _unbounded(space: spaces.Box) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, space.shape, np.float32)


def _finite_moments(seen: list[np.ndarray]) -> Moments | None:
    """A NaN ends its own fragment with an error. It must not live on in the statistics if training does."""
    rows = np.concatenate(seen)
    rows = rows[np.isfinite(rows).reshape(len(rows), -1).all(1)]
    return Moments.of(rows) if len(rows) else None


class RewardScaling(_Running):
    """Rewards over the running standard deviation of their discounted sum. Reported returns stay unscaled.

    They are clipped, since after a long stretch of tiny rewards the first large one is thousands of deviations.
    """

    clip_by_value: float | None = 10.0

    def __init__(self, gamma: float = 0.99, clip_by_value: float | None = 10.0) -> None:
        super().__init__()
        self.gamma, self.clip_by_value = gamma, clip_by_value
        self._register(())
        self._sums: dict[Any, float] = {}

    def finish_fragment(self, batch: Batch) -> Moments:
        rewards, sums, carried = batch[Columns.REWARDS].tolist(), [], {}
        for owner, start, stop in zip(zip(batch.episode_ids, batch.agent_ids), batch.offsets, batch.offsets[1:]):
            total = self._sums.get(owner, 0.0)
            for reward in rewards[start:stop]:
                total = self.gamma * total + reward
                sums.append(total)
            carried[owner] = total
        self._sums = carried
        fresh = Moments.of(np.array(sums))
        variance = float((self.moments() if self.count else fresh).variance)
        if variance > 0:
            batch[Columns.REWARDS] = batch[Columns.REWARDS] / np.float32(variance**0.5)
            if self.clip_by_value is not None:
                batch[Columns.REWARDS] = batch[Columns.REWARDS].clip(-self.clip_by_value, self.clip_by_value)
        return fresh

    def get_runner_state(self) -> Any:
        return dict(self._sums)

    def set_runner_state(self, state: Any) -> None:
        self._sums = dict(state)
