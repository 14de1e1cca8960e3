"""Many copies of a single-agent env behind one interface, in which no step hides a reset."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from rl.data import tree
from rl.data.tree import Tree
from rl.env.infos import NO_FINAL_OBSERVATION, Infos, SplitInfos, replace_infos
from rl.env.snapshot import layers
from rl.env.spaces import at, choice_check, leaf_spaces, misfit, stacker
from rl.errors import BadEnvData
from rl.runtime.threads import users_threads

# Observations (the final ones where an episode ended), rewards, {env index: terminated} of the ended, infos.
Step = tuple[Tree, np.ndarray, dict[int, bool], Infos]
# These modules' envs and wrappers make no use of torch's or BLAS's threads, and call no function of the user's.
_STOCK = (
    *(f"gymnasium.envs.{name}." for name in ("box2d", "classic_control", "mujoco", "toy_text")),
    *(f"gymnasium.wrappers.{name}" for name in ("atari_preprocessing", "common", "stateful_observation")),
    "ale_py.",
    "envpool.",
    "rl.env.atari",
    "rl.env.open_spiel",
)
_FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")


def threads_of(envs: Sequence[Any]) -> AbstractContextManager[None]:
    """The block in which to step these envs. Changing the thread counts costs microseconds, which stock envs save."""
    is_stock = all(type(layer).__module__.startswith(_STOCK) for env in envs for layer in layers(env))
    return nullcontext() if is_stock else users_threads()


class Vector(Protocol):
    num_envs: int
    observation_space: gym.Space
    action_space: gym.Space
    can_pause: bool

    def reset(self, seeds: Sequence[int] | None = None) -> tuple[Tree, Infos]: ...

    def step(self, actions: Tree, paused: set[int]) -> Step: ...

    def restart(self, indices: list[int]) -> tuple[Tree, Infos] | None:
        """The first observations of these ended envs, or None if the next `step` is spent on their reset."""

    def close(self) -> None: ...


class EnvList:
    """Separate envs, stepped in a loop."""

    can_pause = True

    def __init__(self, envs: Sequence[Any]) -> None:
        self._envs, self._threads = list(envs), threads_of(envs)
        self.num_envs = len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self._stack = stacker(self.observation_space)
        self._obs: list[Any] = [None] * self.num_envs

    @property
    def envs(self) -> list[Any]:
        return self._envs

    @envs.setter
    def envs(self, envs: list[Any]) -> None:
        self._envs, self._threads = envs, threads_of(envs)

    @property
    def unwrapped(self) -> "EnvList":
        return self

    def reset(self, seeds: Sequence[int] | None = None) -> tuple[Tree, Infos]:
        return self.restart(list(range(self.num_envs)), seeds)

    def step(self, actions: Tree, paused: set[int]) -> Step:
        obs, rewards, ended = self._obs, [0.0] * self.num_envs, {}
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        with self._threads:
            for i, action in enumerate(tree.unstack(actions)):
                if i not in paused:
                    obs[i], rewards[i], terminated, truncated, infos[i] = self._envs[i].step(action)
                    if terminated or truncated:
                        ended[i] = bool(terminated)
        try:
            self._stacked = self._stack(obs)
        except (BadEnvData, TypeError, LookupError):  # What an env shows as it terminates need not be an observation.
            if not any(ended.values()):
                raise
            self._stacked = self._stack([self._usable(i) if ended.get(i) else own for i, own in enumerate(obs)])
        return self._stacked, np.array(rewards, np.float64).reshape(self.num_envs), ended, infos

    def restart(self, indices: list[int], seeds: Sequence[int] | None = None) -> tuple[Tree, Infos]:
        with self._threads:
            obs, infos = zip(*[check_reset(self._envs[i].reset(seed=seeds[i] if seeds else None)) for i in indices])
        for i, first in zip(indices, obs):
            self._obs[i] = first
        self._stacked = self._stack(obs)
        return self._stacked, infos

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _usable(self, index: int) -> Any:
        """The env's latest observation if it fits the space, and otherwise any that does. Nothing is learned of it."""
        try:
            self._stack([self._obs[index]])
        except (BadEnvData, TypeError, LookupError):
            self._obs[index] = tree.take(self._stacked, 0)
        return self._obs[index]


class GymVector:
    """A `gymnasium.vector.VectorEnv` in any autoreset mode."""

    can_pause = False

    def __init__(self, env: Any) -> None:
        self.env, self._threads = env, threads_of([env])
        self.num_envs, self.observation_space, self.action_space, self.mode = self._describe(env)
        self._stack = stacker(self.observation_space)
        self._choices = [(path, leaf) for path, leaf in leaf_spaces(self.observation_space) if choice_check(leaf)]
        self._no_infos: Infos = [{}] * self.num_envs
        self._after_reset: tuple[Tree, Infos] = None, []

    def reset(self, seeds: Sequence[int] | None = None) -> tuple[Tree, Infos]:
        obs, infos = self._reset(seeds[0] if seeds else None)
        self._check_choices(obs, {})
        return obs, list(infos)

    def step(self, actions: Tree, paused: set[int]) -> Step:
        obs, rewards, terminated, truncated, infos = self._step(actions)
        ended = {i: bool(terminated[i]) for i in np.logical_or(terminated, truncated).nonzero()[0].tolist()}
        if ended and self.mode is AutoresetMode.SAME_STEP:
            self._after_reset = obs, infos
            obs, infos = self._before_reset(obs, infos, ended)
        if self._choices:
            self._check_choices(obs, ended)
        return obs, np.array(rewards, np.float64), ended, infos

    def restart(self, indices: list[int]) -> tuple[Tree, Infos] | None:
        if self.mode is AutoresetMode.NEXT_STEP:
            return None
        obs, infos = self._after_reset
        if self.mode is AutoresetMode.DISABLED:
            obs, infos = self._reset(options={"reset_mask": np.isin(np.arange(self.num_envs), indices)})
        return tree.take(obs, indices), [infos[i] for i in indices]

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _describe(self, env: Any) -> tuple[int, gym.Space, gym.Space, AutoresetMode]:
        mode = declared_mode(env) or AutoresetMode.NEXT_STEP
        return env.num_envs, env.single_observation_space, env.single_action_space, mode

    def _reset(self, seed: int | None = None, **options: Any) -> tuple[Tree, Infos]:
        with self._threads:
            obs, infos = self.env.reset(seed=seed, **options)
        return _copy(obs), self._split(infos, self.num_envs)

    def _step(self, actions: Tree) -> tuple[Tree, Any, Any, Any, Infos]:
        with self._threads:
            obs, rewards, terminated, truncated, infos = self.env.step(actions)
        return _copy(obs), rewards, terminated, truncated, self._split(infos, self.num_envs)

    def _split(self, infos: Any, count: int) -> Infos:
        return SplitInfos(infos, count) if infos else self._no_infos

    def _before_reset(self, obs: Tree, infos: Infos, ended: dict[int, bool]) -> tuple[Tree, Infos]:
        """The step as it was before the env reset its ended copies, as far as the infos tell."""
        finals, last_infos = {}, {}
        for i in ended:
            info = infos[i]
            key = next((key for key in _FINAL_OBSERVATION_KEYS if info.get(key) is not None), None)
            if key:
                finals[i] = info[key]
            outer = {"episode": info["episode"]} if "episode" in info else {}  # From a wrapper of the vector env.
            own = info.get("final_info", {} if key == "final_obs" else info)
            last_infos[i] = {**outer, **own, **({} if key else {NO_FINAL_OBSERVATION: True})}
        if finals:
            obs = tree.replace(obs, list(finals), self._stack(list(finals.values())))
        return obs, replace_infos(infos, last_infos)

    def _check_choices(self, obs: Tree, ended: dict[int, bool]) -> None:
        for path, leaf in self._choices:
            rows, check = at(obs, path), choice_check(leaf)
            for i in () if not check or check(rows) else range(self.num_envs):
                if not check(rows[i : i + 1]):  # type: ignore[misc]
                    if not ended.get(i):
                        raise misfit(leaf, rows[i])
                    rows[i] = leaf.start  # What an env shows as it terminates need not be an observation.


def declared_mode(env: Any) -> AutoresetMode | None:
    """Gymnasium's vector envs write their mode into their copies' metadata, which whole classes of envs share."""
    core, metadata = getattr(env, "unwrapped", env), getattr(env, "metadata", None) or {}
    copies = [] if isinstance(env, gym.vector.VectorEnv) else getattr(core, "envs", [])
    is_shared = any(metadata is getattr(owner, "metadata", None) for owner in [gym.Env, *copies])
    mode = getattr(core, "autoreset_mode", None if is_shared else metadata.get("autoreset_mode"))
    return None if mode is None else AutoresetMode(mode)


def _copy(obs: Tree) -> Tree:
    return tree.tree_map(lambda leaf: leaf.astype(np.float32 if leaf.dtype.kind == "f" else leaf.dtype), obs)


def check_reset(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise ValueError(f"The env's reset() must return (observation, info dict), but gave {result!r:.200}.")
    return result
