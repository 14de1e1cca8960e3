"""The interface of a connector."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from torch import nn

from rl.data.batch import Batch
from rl.data.tree import Tree


@dataclass
class ConnectorStep:
    """What is known of the N agents being observed. Where `first` is set, there is no previous action."""

    first: np.ndarray
    prev_actions: Tree
    prev_rewards: np.ndarray
    training: bool
    memory: Tree = None


class Connector(nn.Module):
    """Transforms observations, a whole NumPy array at a time, before a module sees them.

    Each module has its own copy, as `module.connectors[i]`. So a connector's buffers are versioned, broadcast,
    snapshotted and saved with the module's weights.
    """

    def setup(self, observation_space: gym.Space, action_space: gym.Space) -> gym.Space:
        """Prepare for these spaces, and return the space of the transformed observations."""
        return observation_space

    def initial_memory(self) -> Tree:
        """What to remember per agent at an episode's start. `transform` gets it, stacked, as `step.memory`."""
        return None

    def transform(self, obs: Tree, step: ConnectorStep) -> Tree:
        """Return the new observations. Assign `step.memory` to change it; write into neither argument."""
        return obs

    def finish_fragment(self, batch: Batch) -> Any:
        """On a runner: edit a finished batch, and return any statistics for `merge_statistics`."""

    def merge_statistics(self, statistics: Any) -> None:
        """On a learner, only while the module is trained: fold one fragment's statistics into the buffers."""

    def get_runner_state(self) -> Any:
        """What it holds between fragments on a runner, besides its buffers, as arrays and plain values."""

    def set_runner_state(self, state: Any) -> None:
        """Take back what `get_runner_state` gave."""
