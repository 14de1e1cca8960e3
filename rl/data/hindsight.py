"""Hindsight experience replay (Andrychowicz et al. 2017): replaying steps as if a later state had been the goal."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.replay import OPEN, Replay
from rl.data.tree import Tree

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_OUTCOME = "goal_achieved_next"


class Judge(Protocol):
    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's reward, and whether it ends the episode."""


class HindsightReplay(Replay):
    """The share `ratio` of drawn rows gets a goal that its episode achieved later: any, or with `final` the last."""

    def __init__(self, capacity: int, alpha: float | None, judge: Judge, ratio: float, final: bool = False) -> None:
        super().__init__(capacity, alpha)
        self._judge, self._ratio, self._final = judge, ratio, final
        # By slot: the steps of its episode, as a list that they share, and its own place in that.
        self._paths, self._places = np.empty(capacity, object), np.zeros(capacity, np.int64)
        self._expected = np.full(capacity, OPEN)  # By slot, the step that will go on with the path there.

    def add(self, batch: Batch, extras: Mapping[str, Tree] | None = None) -> None:
        obs = batch[Columns.OBS]
        outcomes = np.roll(obs[ACHIEVED], -1, 0)
        outcomes[batch.ends] = batch.last[Columns.OBS][ACHIEVED]
        rewards, paid = self._judge(outcomes, obs[DESIRED])[0], batch[Columns.REWARDS]
        # Goals are stored as float32, so one that lies just on a threshold may be judged the other way.
        if (differs := ~np.isclose(rewards, paid, rtol=1e-3, atol=1e-4)).sum() > 1 + len(paid) // 100:
            raise ValueError(
                f"hindsight_ratio needs the env's compute_reward to give its rewards, but it gives "
                f"{rewards[differs][0]:g} for a step that paid {paid[differs][0]:g}. Drop the wrappers and connectors "
                "that change rewards or goals, and compute the reward from the two goals alone."
            )
        super().add(batch, {**(extras or {}), _OUTCOME: outcomes})

    def transitions(
        self,
        steps: np.ndarray,
        n_step: int,
        gamma: float,
        length: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> dict[str, Tree]:
        assert rng and length is None
        columns = super().transitions(steps, n_step, gamma)
        del columns[_OUTCOME]
        chances, picks = rng.random((2, len(steps)))
        if not len(rows := np.flatnonzero(chances < self._ratio)):
            return columns
        slots = steps[rows] % self.capacity
        later = [
            path[-1 if self._final else place + int(pick * (len(path) - place))]
            for path, place, pick in zip(self._paths[slots], self._places[slots].tolist(), picks[rows].tolist())
        ]
        goals = self._extras[_OUTCOME][np.array(later) % self.capacity]

        rewards, discounts, reached = np.zeros(len(rows)), np.ones(len(rows)), steps[rows]
        for _ in range(n_step):
            slots = reached % self.capacity
            links = self._links[slots]
            paid, ends = self._judge(self._extras[_OUTCOME][slots], goals)
            goes_on = links != OPEN
            rewards += np.where(goes_on, discounts * paid, 0)
            discounts *= np.where(goes_on, gamma * (links != reached) * ~ends, 1)
            reached = np.maximum(links, reached)
        columns[Columns.REWARDS][rows], columns[Columns.DISCOUNTS][rows] = rewards, discounts
        columns[Columns.OBS][DESIRED][rows] = columns[Columns.NEXT][Columns.OBS][DESIRED][rows] = goals
        return columns

    def set_state(self, state: Mapping[str, Any]) -> None:
        if state["columns"] is not None and _OUTCOME not in state.get("extras", {}):
            raise ValueError(
                "The checkpoint's replay was filled without hindsight, and lacks the goals that ended its episodes. "
                "Keep hindsight_ratio at 0, or take only the weights, with load_module."
            )
        super().set_state(state)
        steps = np.arange(self._first, self._stop)
        self._trace(steps[self._links[steps % self.capacity] != OPEN])

    def _link(self, steps: np.ndarray) -> None:
        super()._link(steps)
        self._trace(steps)

    def _trace(self, steps: np.ndarray) -> None:
        for step, link in zip(steps.tolist(), self._links[steps % self.capacity].tolist()):
            slot = step % self.capacity
            path = self._paths[slot] if self._expected[slot] == step else []
            self._places[slot] = len(path)
            path.append(step)
            self._paths[slot] = self._paths[link % self.capacity] = path
            self._expected[link % self.capacity] = link
