"""Many copies of a single-agent env behind one interface, in which no step hides a reset."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from rl.data import tree
from rl.data.tree import Tree
from rl.env.snapshot import layers
from rl.env.spaces import stacker
from rl.runtime.threads import users_threads

Infos = Sequence[dict[str, Any]]
# Observations (the final ones where an episode ended), rewards, {env index: terminated} of the ended, infos.
Step = tuple[Tree, np.ndarray, dict[int, bool], Infos]
# These modules' envs and wrappers make no use of torch's or BLAS's threads, and call no function of the user's.
_STOCK = (
    *(f"gymnasium.envs.{name}." for name in ("box2d", "classic_control", "mujoco", "toy_text")),
    *(f"gymnasium.wrappers.{name}" for name in ("atari_preprocessing", "common", "stateful_observation")),
    "ale_py.",
    "envpool.",
    "rl.env.open_spiel",
)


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
        return self._stack(obs), np.array(rewards, np.float64).reshape(self.num_envs), ended, infos

    def restart(self, indices: list[int], seeds: Sequence[int] | None = None) -> tuple[Tree, Infos]:
        with self._threads:
            obs, infos = zip(*[check_reset(self._envs[i].reset(seed=seeds[i] if seeds else None)) for i in indices])
        for i, first in zip(indices, obs):
            self._obs[i] = first
        return self._stack(obs), infos

    def close(self) -> None:
        for env in self._envs:
            env.close()


class GymVector:
    """A `gymnasium.vector.VectorEnv` in any autoreset mode."""

    can_pause = False

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        self.env, self._threads = env, threads_of([env])
        self.num_envs = env.num_envs
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        # SyncVectorEnv writes its mode into metadata that all copies of an env class share.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._stack = stacker(self.observation_space)
        self._no_infos: Infos = [{}] * self.num_envs
        self._after_reset: tuple[Tree, Infos] = None, []

    def reset(self, seeds: Sequence[int] | None = None) -> tuple[Tree, Infos]:
        with self._threads:
            obs, infos = self.env.reset(seed=seeds[0] if seeds else None)
        return _copy(obs), self._per_env(infos)

    def step(self, actions: Tree, paused: set[int]) -> Step:
        with self._threads:
            obs, rewards, terminated, truncated, batched_infos = self.env.step(actions)
        obs, infos = _copy(obs), self._per_env(batched_infos)
        ended = {i: bool(terminated[i]) for i in np.logical_or(terminated, truncated).nonzero()[0].tolist()}
        if ended and self._mode is AutoresetMode.SAME_STEP:
            self._after_reset = obs, infos
            obs = tree.replace(obs, list(ended), self._stack([infos[i]["final_obs"] for i in ended]))
            infos = [info.get("final_info", {}) if i in ended else info for i, info in enumerate(infos)]
        return obs, np.array(rewards, np.float64), ended, infos

    def restart(self, indices: list[int]) -> tuple[Tree, Infos] | None:
        if self._mode is AutoresetMode.NEXT_STEP:
            return None
        obs, infos = self._after_reset
        if self._mode is AutoresetMode.DISABLED:
            with self._threads:
                obs, batched = self.env.reset(options={"reset_mask": np.isin(np.arange(self.num_envs), indices)})
            obs, infos = _copy(obs), self._per_env(batched)
        return tree.take(obs, indices), [infos[i] for i in indices]

    def close(self) -> None:
        self.env.close()

    def _per_env(self, infos: dict[str, Any]) -> Infos:
        if not infos:
            return self._no_infos
        split: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for key, values in infos.items():
            if not (key.startswith("_") and key[1:] in infos):
                each: Any = self._per_env(values) if isinstance(values, dict) else values
                is_per_env = isinstance(each, list | tuple) or np.ndim(each) > 0
                for i in np.flatnonzero(infos.get(f"_{key}", np.ones(self.num_envs))):
                    split[i][key] = each[i] if is_per_env else each
        return split


def _copy(obs: Tree) -> Tree:
    return tree.tree_map(lambda leaf: leaf.astype(np.float32 if leaf.dtype.kind == "f" else leaf.dtype), obs)


def check_reset(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise ValueError(f"The env's reset() must return (observation, info dict), but gave {result!r:.200}.")
    return result
