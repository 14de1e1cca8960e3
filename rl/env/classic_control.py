"""Gymnasium's classic-control envs, stepped together without their wrappers and their NumPy scalars."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rl.data.tree import Tree
from rl.env import classic_dynamics as dynamics
from rl.env.classic_dynamics import ARRAYS, FLOATS, Transition
from rl.env.patches import is_unpatched
from rl.env.vector import EnvList, Infos, Step, threads_of

logger = logging.getLogger(__name__)
Dynamics = Callable[..., Transition]

MIN_ENVS_FOR_ARRAYS = 28  # With fewer, a loop over floats is quicker than NumPy's calls.
_PACKAGE = "gymnasium.envs.classic_control."
_DYNAMICS: dict[str, Dynamics] = {
    _PACKAGE + "acrobot:AcrobotEnv": dynamics.acrobot,
    _PACKAGE + "cartpole:CartPoleEnv": dynamics.cart_pole,
    _PACKAGE + "continuous_mountain_car:Continuous_MountainCarEnv": dynamics.continuous_mountain_car,
    _PACKAGE + "mountain_car:MountainCarEnv": dynamics.mountain_car,
    _PACKAGE + "pendulum:PendulumEnv": dynamics.pendulum,
}
_WRAPPERS = gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker


class ClassicControl(EnvList):
    """An `EnvList` whose steps are computed from `move`. The envs themselves still draw each episode's start.

    Whoever takes `envs` may change them in any way, so from then on they take their own steps again.
    """

    def __init__(self, envs: Sequence[Any], move: Dynamics) -> None:
        super().__init__(envs)
        self._move: Dynamics | None = move
        self._cores = [env.unwrapped for env in envs]
        self._limit: int = envs[0].spec.max_episode_steps
        self._no_infos: Infos = [{}] * self.num_envs
        self._shape = (self.num_envs, *(self.observation_space.shape or ()))
        self._action_shape = (self.num_envs, *(self.action_space.shape or ()))
        is_discrete = isinstance(self.action_space, gym.spaces.Discrete)
        self._choices = set(range(self.action_space.n)) if is_discrete else None
        self._in_arrays = self.num_envs >= MIN_ENVS_FOR_ARRAYS
        self._states: Any = [()] * self.num_envs  # By env. In arrays, a matrix with a row for each variable.
        self._clock, self._starts = 0, [0] * self.num_envs  # The steps so far, and the clock at each env's reset.
        self._next_timeout = 0  # No episode runs out of time before this.

    @property
    def envs(self) -> list[Any]:
        self._hand_over()
        return self._envs

    @envs.setter
    def envs(self, envs: list[Any]) -> None:
        self._hand_over()
        self._envs, self._threads = envs, threads_of(envs)

    @property
    def is_batched(self) -> bool:
        return self._move is not None

    def store(self) -> list[Any]:
        """The envs, holding their present states, for a snapshot."""
        if self._move:
            states = self._states.T.tolist() if isinstance(self._states, np.ndarray) else self._states
            dtype = np.float32 if self._move is dynamics.continuous_mountain_car else np.float64
            for env, state, start in zip(self._envs, states, self._starts):
                if start < self._clock:
                    env.unwrapped.state, env._elapsed_steps = np.array(state, dtype), self._clock - start
        return self._envs

    def reload(self, batched: bool = True) -> None:
        """Go on from the states that the envs hold. Unless `batched`, the envs take their own steps from now on."""
        if not batched:
            self._move = None
        if self._move:
            self._states = [tuple(map(float, core.state)) for core in self._cores]
            if self._in_arrays:
                self._states = np.array(self._states).T
            self._starts, self._next_timeout = [self._clock - env._elapsed_steps for env in self._envs], 0

    def reset(self, seeds: Sequence[int] | None = None) -> tuple[Tree, Infos]:
        first = super().restart(list(range(self.num_envs)), seeds)
        self.reload()
        return first

    def step(self, actions: Tree, paused: set[int]) -> Step:
        if self._move and (paused or not self._are_plain(actions)):
            self._hand_over()  # The envs know what to make of these, or how to refuse them.
        if not (move := self._move):
            return super().step(actions, paused)
        obs, rewards, ended = self._step_arrays(move, actions) if self._in_arrays else self._step_floats(move, actions)
        self._clock += 1
        if self._clock >= self._next_timeout:
            overdue = [i for i, start in enumerate(self._starts) if self._clock - start >= self._limit]
            ended = {i: i in ended for i in sorted({*ended, *overdue})}
            self._next_timeout = min(self._starts) + self._limit
        return obs, rewards, ended, self._no_infos

    def restart(self, indices: list[int], seeds: Sequence[int] | None = None) -> tuple[Tree, Infos]:
        if not self._move:
            return super().restart(indices, seeds)
        obs = []
        for i in indices:
            core = self._cores[i]
            obs.append(core.reset(seed=seeds[i] if seeds else None)[0])
            self._states[np.s_[:, i] if self._in_arrays else i] = core.state.tolist()
            self._envs[i]._elapsed_steps, self._starts[i] = 0, self._clock
        return np.array(obs), self._no_infos[: len(indices)]

    def _hand_over(self) -> None:
        self.store()
        self._move = None

    def _are_plain(self, actions: np.ndarray) -> bool:
        if actions.shape != self._action_shape:
            return False
        if self._choices is None:
            return actions.dtype.char == "f"
        return actions.dtype.kind == "i" and self._choices.issuperset(actions.tolist())

    def _step_floats(self, move: Dynamics, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[int, bool]]:
        states, ended, rewards = self._states, {}, []
        obs: list[float] = []
        for i, action in enumerate(actions.ravel().tolist()):
            states[i], seen, reward, terminated = move(FLOATS, states[i], action)
            obs += seen
            rewards.append(reward)
            if terminated:
                ended[i] = True
        return np.array(obs, np.float32).reshape(self._shape), np.array(rewards), ended

    def _step_arrays(self, move: Dynamics, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[int, bool]]:
        state, seen, reward, terminated = move(ARRAYS, self._states, actions.ravel().astype(np.float64))
        self._states, rewards = np.array(state), np.empty(self.num_envs)
        rewards[:] = reward
        obs = (self._states if seen is state else np.array(seen)).T.astype(np.float32, order="C")
        return obs, rewards, {} if terminated is False else dict.fromkeys(terminated.nonzero()[0].tolist(), True)


def dynamics_of(spec: Any, config: Mapping[str, Any]) -> Dynamics | None:
    """The equations of an env that is one of the stock tasks, with no option but its time limit."""
    if not isinstance(spec, gym.envs.registration.EnvSpec) or not isinstance(spec.entry_point, str):
        return None
    move = _DYNAMICS.get(spec.entry_point)
    if move is None or spec.kwargs or spec.additional_wrappers or config.keys() - {"max_episode_steps"}:
        return None
    limit = config.get("max_episode_steps", spec.max_episode_steps)
    if not isinstance(limit, int) or limit < 1:
        return None
    if not _agrees(move, gym.make(spec)):
        logger.info("%s differs from the task that its batched version computes, so it takes its own steps.", spec.id)
        return None
    return move


def _agrees(move: Dynamics, env: Any) -> bool:
    """Whether the env steps as `move` does. It may be from another version of Gymnasium, or have been patched."""
    layer, wrappers = env, []
    while isinstance(layer, _WRAPPERS):
        wrappers.append(layer)
        layer = layer.env
    if layer is not env.unwrapped or not hasattr(env, "_elapsed_steps"):
        return False
    if not is_unpatched(layer, "step", "reset") or not all(is_unpatched(own, "step", "reset") for own in wrappers):
        return False
    rng = np.random.default_rng(0)
    env.action_space.seed(0)
    for trial in range(64):  # From a start's own size to beyond each limit and goal.
        layer.reset(seed=trial)
        state = rng.normal(size=len(layer.state)) * 2.0 ** (trial % 8 - 5)
        layer.state, action = state.copy(), env.action_space.sample()
        obs, reward, terminated, truncated, info = layer.step(action)
        _, seen, paid, ended = move(FLOATS, state.tolist(), action.item())
        if (terminated, truncated, info) != (ended, False, {}) or len(obs) != len(seen):
            return False
        if not np.abs(np.array([*obs, reward]) - [*seen, paid]).max() < 1e-5:
            return False
    return True
