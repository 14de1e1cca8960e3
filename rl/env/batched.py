"""Any single-agent env that steps its own copies, whether or not it keeps to Gymnasium's conventions."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from rl.data import tree
from rl.data.device_array import DeviceArray
from rl.data.tree import Tree
from rl.env.infos import Infos
from rl.env.spaces import as_gymnasium, at, leaf_spaces
from rl.env.vector import GymVector, declared_mode
from rl.errors import BadEnvData

_SEEDS = 2**30  # Simulators in C take an int32, and add each copy's index to it.
_TIME_LIMIT_KEYS = ("time_outs", "TimeLimit.truncated")


def is_batched(env: Any) -> bool:
    if isinstance(env, gym.vector.VectorEnv):
        return True
    core = getattr(env, "unwrapped", env)
    if hasattr(core, "single_observation_space"):
        return hasattr(core, "num_envs") or hasattr(core, "num_agents")
    return not isinstance(core, gym.Env) and hasattr(core, "num_envs") and not hasattr(core, "possible_agents")


def stays_on_device(tensor: torch.Tensor) -> bool:
    return not tensor.is_cpu


class BatchedVector(GymVector):
    """Takes arrays or tensors, steps of four or five values, and infos as one dict or as a list.

    The env gets its actions as it gives its observations: as arrays, or as tensors on the same device.
    """

    def __init__(self, env: Any, autoreset_mode: str | None = None) -> None:
        self._given_mode = autoreset_mode
        self._device: torch.device | None = None
        super().__init__(env)
        self._leaves = list(leaf_spaces(self.observation_space))

    def _describe(self, env: Any) -> tuple[int, gym.Space, gym.Space, AutoresetMode]:
        def first(*names: str) -> Any:
            owners = env, getattr(env, "unwrapped", env)
            return next(getattr(owner, name) for name in names for owner in owners if hasattr(owner, name))

        name, declared = type(env).__name__, declared_mode(env)
        given = self._given_mode and AutoresetMode[self._given_mode.upper()]
        if given and declared and given is not declared:
            raise ValueError(f"autoreset_mode is {self._given_mode!r}, but {name} declares {declared}. Drop it.")
        if not (given or declared or isinstance(env, gym.vector.VectorEnv)):
            raise ValueError(
                f"{name} steps its own copies, and does not say when it resets one that has ended. Set "
                "environment(autoreset_mode=...): 'same_step' if that step already returns the next episode's first "
                "observation, as in Isaac Lab, PufferLib and Stable-Baselines3; 'next_step' if the following one "
                "does; or 'disabled' if it waits for reset(options={'reset_mask': ...})."
            )
        try:
            seen, acted = (
                as_gymnasium(first(f"single_{kind}", kind)) for kind in ("observation_space", "action_space")
            )
        except StopIteration:
            raise ValueError(f"{name} needs the single_observation_space and single_action_space of a copy.") from None
        return int(first("num_envs", "num_agents")), seen, acted, given or declared or AutoresetMode.NEXT_STEP

    def _reset(self, seed: int | None = None, **options: Any) -> tuple[Tree, Infos]:
        if seed is not None:
            seed = seed if type(self.env).__module__.startswith("gymnasium.") else seed % _SEEDS
            if _takes_seed(self.env.reset):
                options["seed"] = seed
            elif hasattr(self.env, "seed"):
                self.env.seed(seed)
        with self._threads, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EnvPool seeds")  # It was seeded when it was made.
            result = self.env.reset(**options)
        has_infos = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | list)
        obs, infos = result if has_infos else (result, {})
        if isinstance(leaf := at(obs, self._leaves[0][0]), torch.Tensor):
            self._device = leaf.device
        if "options" in options and len(leaf) < self.num_envs:  # It returned only the copies that it has reset.
            mask = options["options"]["reset_mask"]
            rows, own = np.maximum(mask.cumsum() - 1, 0), self._split(infos, len(leaf))
            return tree.take(self._arrays(obs, len(leaf)), rows), [own[row] for row in rows.tolist()]
        return self._arrays(obs, self.num_envs), self._split(infos, self.num_envs)

    def _step(self, actions: Tree) -> tuple[Tree, Any, Any, Any, Infos]:
        if self._device is not None:
            actions = tree.tree_map(lambda leaf: torch.tensor(leaf, device=self._device), actions)
        with self._threads:
            obs, rewards, *flags, infos = self.env.step(actions)
        rewards, *flags = (self._numbers(values) for values in (rewards, *flags))
        each = self._split(infos, self.num_envs)
        if len(flags) == 1:  # One flag for both ends. The info may tell them apart.
            done, timed_out = flags[0].astype(bool), np.zeros(self.num_envs, bool)
            for index in np.flatnonzero(done).tolist():
                timed_out[index] = any(map(each[index].get, _TIME_LIMIT_KEYS))
            flags = [done & ~timed_out, timed_out]
        return self._arrays(obs, self.num_envs), rewards, flags[0], flags[1], each

    def _split(self, infos: Any, count: int) -> Infos:
        if isinstance(infos, list | tuple):  # PufferLib's list holds occasional logs, which belong to no copy.
            return list(infos) if len(infos) == count else self._no_infos
        return super()._split(infos, count)

    def _numbers(self, values: Any) -> np.ndarray:
        array = on_host(values)
        if array.size != self.num_envs:
            raise BadEnvData(
                f"The env has {self.num_envs} copies, but returned rewards or flags of shape {array.shape}. "
                "Each step must return one of each for every copy."
            )
        return array.reshape(self.num_envs)

    def _arrays(self, obs: Any, count: int, space: Any = None) -> Tree:
        """A copy of the observations, since the env may write its next step into the same memory."""
        space = self.observation_space if space is None else space
        if isinstance(space, gym.spaces.Dict):
            return {key: self._arrays(obs[key], count, part) for key, part in space.items()}
        if isinstance(space, gym.spaces.Tuple):
            return tuple(self._arrays(own, count, part) for own, part in zip(obs, space))
        if tuple(np.shape(obs)) != (count, *space.shape):
            raise BadEnvData(
                f"The env returned observations of shape {tuple(np.shape(obs))}, but {count} copies of {space} need "
                f"{(count, *space.shape)}. Correct its single_observation_space, or the observations."
            )
        if isinstance(obs, torch.Tensor) and stays_on_device(obs):
            return DeviceArray(obs.detach().to(torch.float32 if obs.is_floating_point() else obs.dtype, copy=True))
        array = on_host(obs)
        return array.astype(np.float32 if array.dtype.kind == "f" else array.dtype)


def on_host(values: Any) -> np.ndarray:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def _takes_seed(reset: Any) -> bool:
    try:
        inspect.signature(reset).bind(seed=0)
    except TypeError:
        return False
    return True
