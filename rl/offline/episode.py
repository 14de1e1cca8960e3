"""One agent's episode as arrays, in the env's own terms."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from rl.data import tree
from rl.data.tree import Tree


class Spaces(NamedTuple):
    observation: gym.Space
    action: gym.Space


@dataclass
class Episode:
    """`obs` has one row more than the other columns: what followed the last action.

    An episode that has not `terminated` was cut short. `action_mask` is for envs that give theirs in the info.
    """

    obs: Tree
    actions: Tree
    rewards: np.ndarray
    terminated: bool
    id_: int = 0
    agent_id: Hashable = None
    action_mask: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def nbytes(self) -> int:
        """With an allowance for the objects themselves, which outweigh a short episode's arrays."""
        return 1000 + sum(leaf.nbytes for _, leaf in tree.leaves((self.obs, self.actions, self.rewards)))
