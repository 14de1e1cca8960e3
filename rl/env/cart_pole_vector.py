"""Gymnasium's vector CartPole, stepped with fewer calls to NumPy."""

from operator import attrgetter
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from rl.data.tree import Tree
from rl.env.batched import BatchedVector
from rl.env.classic_control import MIN_ENVS_FOR_ARRAYS
from rl.env.classic_dynamics import ARRAYS, FLOATS, cart_pole
from rl.env.patches import is_unpatched
from rl.env.vector import GymVector, Step

_CHOICES = {0, 1}


class CartPoleVector(GymVector):
    """The env keeps the state and the generator, and takes its own step if an option differs from `stock`'s."""

    def __init__(self, env: Any, stock: Any) -> None:
        super().__init__(env)
        names = vars(stock).keys() - {"state", "steps", "prev_done", "max_episode_steps", "low", "high", "num_envs"}
        plain = [name for name in names if isinstance(getattr(stock, name), float | int | str | None)]
        self._options = attrgetter("step.__func__", *plain)
        self._stock_options = self._options(stock)

    def step(self, actions: Tree, paused: set[int]) -> Step:
        env: Any = self.env
        chosen = actions.tolist()
        is_plain = actions.shape == (self.num_envs,) and actions.dtype.kind == "i" and _CHOICES.issuperset(chosen)
        if not is_plain or "step" in vars(env) or not self._has_stock_options():
            return super().step(actions, paused)
        if self.num_envs >= MIN_ENVS_FOR_ARRAYS:
            rows, _, _, has_fallen = cart_pole(ARRAYS, env.state, actions)
            state, fallen = np.array(rows), has_fallen.nonzero()[0].tolist()
        else:
            values: list[float] = []
            fallen = []
            for i, (own, action) in enumerate(zip(env.state.T.tolist(), chosen)):
                own, _, _, has_fallen = cart_pole(FLOATS, own, action)
                values += own
                if has_fallen:
                    fallen.append(i)
            state = np.array(values).reshape(-1, 4).T
        steps, rewards = env.steps, np.empty(self.num_envs)
        steps += 1
        rewards.fill(1)
        ended = dict.fromkeys(fallen, True)
        if overdue := (steps >= env.max_episode_steps).nonzero()[0].tolist():
            ended = {i: i in ended for i in sorted({*fallen, *overdue})}
        if resetting := env.prev_done.nonzero()[0].tolist():
            starts = env.np_random.uniform(env.low, env.high, (4, len(resetting)))
            for i, start in zip(resetting, starts.T):
                state[:, i], steps[i], rewards[i] = start, 0, 0
                ended.pop(i, None)
        env.state, env.prev_done = state, np.zeros(self.num_envs, bool)
        for i in ended:
            env.prev_done[i] = True
        return state.T.astype(np.float32, order="C"), rewards, ended, self._no_infos

    def _has_stock_options(self) -> bool:
        try:
            return bool(self._options(self.env) == self._stock_options)
        except (AttributeError, ValueError):  # A `step` that is no method, or an option with a value for each copy.
            return False


def vector_for(env: Any) -> GymVector:
    """The quicker wrapper for Gymnasium's CartPole, if a trial shows that it takes the same steps."""
    if type(env) is CartPoleVectorEnv and is_unpatched(env, "step") and _agrees():
        return CartPoleVector(env, CartPoleVectorEnv())
    return BatchedVector(env)


def _agrees() -> bool:
    """This version of Gymnasium may differ from the one that the step was written for."""
    plain, ours = GymVector(CartPoleVectorEnv(4, 20)), CartPoleVector(CartPoleVectorEnv(4, 20), CartPoleVectorEnv())
    plain.reset([0]), ours.reset([0])
    for actions in np.random.default_rng(0).integers(2, size=(64, 4)):
        expected, found = plain.step(actions, set()), ours.step(actions, set())
        if not all(map(np.array_equal, expected[:2], found[:2])) or expected[2] != found[2]:
            return False
    return True
