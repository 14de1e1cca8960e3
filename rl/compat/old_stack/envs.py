"""Envs from before Gymnasium, whose `step` returns four values, and simulators that step their own copies."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from rl.compat.core.specs import PolicySpec
from rl.compat.env.envs import MultiAgentEnv
from rl.compat.old_stack.spaces import converted, is_from_gym
from rl.data import tree
from rl.env import multi_agent_env as core
from rl.env import registry
from rl.env.changes import AgentsTimeLimit
from rl.env.spaces import stacker


class VectorEnv:
    """Subclass it, and define `vector_reset`, `reset_at` and `vector_step`. The spaces are those of one copy."""

    def __init__(self, observation_space: Any, action_space: Any, num_envs: int) -> None:
        self.observation_space, self.action_space, self.num_envs = observation_space, action_space, num_envs

    def get_sub_environments(self) -> list[Any]:
        return []


def register_by_old_name(env: Any) -> None:
    """Let a name that we do not know mean what RLlib took it for: an id in gym's registry, or a class's path."""
    if not isinstance(env, str):
        return
    try:
        registry.resolve(env)
    except ValueError:
        known = getattr(getattr(sys.modules.get("gym"), "envs", None), "registry", {})
        if env in getattr(known, "env_specs", known):
            registry.register_env(env, partial(_make_from_spec, sys.modules["gym"].spec(env)))
        elif "." in env and env.replace(".", "").isidentifier():
            try:
                registry.register_env(env, resolve_name(env))
            except (ImportError, AttributeError) as error:
                raise ValueError(f"The env {env!r} is neither registered nor importable: {error}.") from error


def _make_from_spec(spec: Any, config: Any) -> Any:
    import gym as old

    if spec.id not in getattr(old.envs.registry, "env_specs", old.envs.registry):  # This is a runner's process.
        old.register(spec.id, entry_point=spec.entry_point, max_episode_steps=spec.max_episode_steps)
    return old.make(spec.id, **{**(getattr(spec, "kwargs", None) or {}), **config})


def modernized(env: Any, config: Any) -> Any:
    """`env` with Gymnasium's interface. One that has it already comes back as it is."""
    if isinstance(env, VectorEnv):
        return _Copies(env)
    if isinstance(env, core.MultiAgentEnv):
        if not env.possible_agents and (declared := getattr(env, "_agent_ids", None)):
            env.possible_agents = sorted(declared, key=str)  # Its `agents` may be anything.
        has_spaces = env.action_spaces or env.action_space is not None or _defines(env, "get_action_space")
        is_old = is_from_gym(env.action_space) or not (has_spaces and _takes(env.reset, "seed"))
        return _Agents(env, config) if is_old else env
    if is_from_gym(env) or (isinstance(env, gym.Env) and (_is_old(env) or is_from_gym(env.action_space))):
        return _Single(env)
    return env


def users_env(env: Any) -> Any:
    """The object that the user's creator returned."""
    if isinstance(env, AgentsTimeLimit) or (isinstance(env, gym.wrappers.TimeLimit) and env.spec is None):
        env = env.env  # It is the config's `horizon`.
    return env.env if isinstance(env, _Single | _Agents | _Copies) else env


def _defines(env: Any, method: str) -> bool:
    return getattr(type(env), method) is not getattr(core.MultiAgentEnv, method)


def _is_old(env: Any) -> bool:
    return not _takes(env.reset, "seed")


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    parameters = inspect.signature(function).parameters
    return keyword in parameters or any(own.kind is own.VAR_KEYWORD for own in parameters.values())


def _reset(env: Any, seed: int | None) -> Any:
    """Before gym 0.22 an env was seeded by a method, and its wrappers hide which way it wants."""
    if seed is not None and not _is_old(getattr(env, "unwrapped", env)):
        return env.reset(seed=seed)
    if seed is not None and callable(getattr(env, "seed", None)):
        env.seed(seed % 2**31)
    return env.reset()


def _with_info(result: Any, space: Any = None) -> tuple[Any, Any]:
    is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    is_observation = is_pair and isinstance(space, gym.spaces.Tuple) and isinstance(space[-1], gym.spaces.Dict)
    return result if is_pair and not (is_observation and len(space) == 2 and result[1]) else (result, {})


def _five(obs: Any, reward: Any, *ends: Any) -> tuple[Any, Any, Any, Any, Any]:
    *flags, info = ends
    if len(flags) == 2:
        return obs, reward, flags[0], flags[1], info
    is_cut = bool((info or {}).get("TimeLimit.truncated"))
    return obs, reward, bool(flags[0]) and not is_cut, is_cut, info or {}


class _Forwarding:
    env: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def render(self) -> Any:
        return self.env.render()

    def close(self, **how: Any) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class _Single(_Forwarding, gym.Env):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = converted(env.observation_space), converted(env.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        return _with_info(_reset(self.env, seed), self.observation_space)

    def step(self, action: Any) -> Any:
        return _five(*self.env.step(action))


class _Agents(_Forwarding, MultiAgentEnv):
    def __init__(self, env: Any, config: Any) -> None:
        self.env, self._config = env, config
        self.possible_agents = env.possible_agents

    def get_observation_space(self, agent_id: Any) -> gym.Space:
        return self._declared("observation_space", agent_id)

    def get_action_space(self, agent_id: Any) -> gym.Space:
        return self._declared("action_space", agent_id)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        return _with_info(_reset(self.env, seed))

    def step(self, action_dict: Any) -> Any:
        obs, rewards, terminateds, *truncateds, infos = self.env.step(action_dict)
        return obs, rewards, terminateds, dict(*truncateds), infos

    def _declared(self, kind: str, agent_id: Any) -> gym.Space:
        """The env's, or else any of the config's: then each policy has been given its own, and this is not used."""
        own = converted(getattr(self.env, kind))
        if isinstance(own, gym.spaces.Dict) and agent_id in own.spaces:
            return own[agent_id]
        if own is None and not getattr(self.env, f"{kind}s") and not _defines(self.env, f"get_{kind}"):
            policies = self._config.policies
            given = policies.values() if isinstance(policies, dict) else ()
            specs = [PolicySpec(*spec) if isinstance(spec, tuple) else spec for spec in given]
            for space in self._config.get(kind), *(getattr(spec, kind, None) for spec in specs):
                if space is not None:
                    return converted(space)
        return converted(getattr(self.env, f"get_{kind}")(agent_id))


class _Copies(_Forwarding, gym.vector.VectorEnv):
    def __init__(self, env: Any) -> None:
        self.env, self.num_envs = env, env.num_envs
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.DISABLED}
        self.single_observation_space = converted(env.observation_space)
        self.single_action_space = converted(env.action_space)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self.action_space = batch_space(self.single_action_space, env.num_envs)
        self._stack = stacker(self.single_observation_space)
        self._obs: list[Any] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        infos: Any = [{}] * self.num_envs
        if options and "reset_mask" in options:
            for index in np.flatnonzero(options["reset_mask"]).tolist():
                self._obs[index], infos[index] = _with_info(self.env.reset_at(index), self.single_observation_space)
        elif _takes(self.env.vector_reset, "seeds"):
            seeds = [None if seed is None else (seed + index) % 2**31 for index in range(self.num_envs)]
            obs, infos = self.env.vector_reset(seeds=seeds, options=[None] * self.num_envs)
            self._obs = list(obs)
        else:
            self._obs = list(self.env.vector_reset())
        return self._stack(self._obs), self._batched(infos)

    def step(self, actions: Any) -> Any:
        outcome = self.env.vector_step(list(tree.unstack(actions)))
        obs, rewards, terminateds, truncateds, infos = zip(*(_five(*row) for row in zip(*outcome, strict=True)))
        self._obs = list(obs)
        flags = np.array(terminateds, bool), np.array(truncateds, bool)
        return self._stack(obs), np.array(rewards, float), *flags, self._batched(infos)

    def _batched(self, infos: Any) -> dict[str, Any]:
        batched: dict[str, Any] = {}
        for index, info in enumerate(infos):
            for key, value in (info or {}).items():
                batched.setdefault(key, [None] * self.num_envs)[index] = value
                batched.setdefault(f"_{key}", np.zeros(self.num_envs, bool))[index] = True
        return batched


class BaseEnv:
    """What old callbacks get as `base_env`: a runner's envs, to look at. It cannot be given as an env."""

    def __init__(self, runners_env: Any) -> None:
        self._env = runners_env

    def get_sub_environments(self, as_dict: bool = False) -> Any:
        own = self._env.get_sub_environments() if isinstance(self._env, _Copies) else self._env.envs
        return dict(enumerate(map(users_env, own))) if as_dict else list(map(users_env, own))

    get_unwrapped = get_sub_environments
    envs = property(get_sub_environments)

    @property
    def vector_env(self) -> Any:
        return self._env.env if isinstance(self._env, _Copies) else self
