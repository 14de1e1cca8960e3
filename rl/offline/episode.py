"""One agent's episode as arrays, in the env's own terms."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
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
    `action_logp` is the log-probability, or the log-density in the env's units, with which each action was chosen.
    """

    obs: Tree
    actions: Tree
    rewards: np.ndarray
    terminated: bool
    id_: int = 0
    agent_id: Hashable = None
    action_mask: np.ndarray | None = None
    action_logp: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    def part(self, start: int, stop: int) -> "Episode":
        """Its steps from `start` up to `stop`, as views."""
        steps = {name: vars(self)[name] for name in ("actions", "rewards", "action_mask", "action_logp")}
        steps = tree.take({name: own for name, own in steps.items() if own is not None}, slice(start, stop))
        obs = tree.take(self.obs, slice(start, stop + 1))
        return replace(self, obs=obs, terminated=self.terminated and stop == len(self), **steps)

    @property
    def nbytes(self) -> int:
        """With an allowance for the objects themselves, which outweigh a short episode's arrays."""
        return 1000 + sum(leaf.nbytes for _, leaf in tree.leaves((self.obs, self.actions, self.rewards)))
