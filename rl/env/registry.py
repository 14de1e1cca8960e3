"""From what a user names as `env` to an instance."""

import copy
import dataclasses
import inspect
import sys
from argparse import Namespace
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from rl.env.agent_tuples import AgentTuples, has_agent_tuples
from rl.env.atari import atari_game
from rl.env.batched import is_batched
from rl.env.batched_agents import BatchedMultiAgentEnv, Vmas, is_vmas
from rl.env.changes import NO_CHANGES, AgentsTimeLimit, Changes, with_text_handled, wrapped
from rl.env.external import ExternalEnv
from rl.env.multi_agent_env import MultiAgentEnv
from rl.env.packages import import_package, package_of, register_ids_like
from rl.errors import suggest, suggest_module
from rl.runtime.ray_internals import tune_env_creator

OPEN_SPIEL_PREFIX = "open_spiel:"
_PREFIXES = (OPEN_SPIEL_PREFIX, "envpool:", "vmas:")
LARGEST_COPIED_ARRAY = 2**20  # In bytes. A larger one in `env_config` is a data set, which the copies share.
_registered: dict[str, Callable[..., Any]] = {}


class EnvContext(dict[str, Any]):
    """`env_config`, as a factory receives it, with the place of this copy of the env.

    Its nested parts are this copy's own. A batched simulator takes its size from `num_envs`, and its `seed`.
    """

    num_envs: int = 1
    seed: int | None = None

    def __init__(self, config: Mapping[str, Any] | None = None, worker_index: int = 0, vector_index: int = 0):
        super().__init__(_own_copy(dict(config or {})))
        self.worker_index, self.vector_index = worker_index, vector_index


def _own_copy(value: Any) -> Any:
    """Containers are copied. Other objects are shared, since they may be handles, locks or open files."""
    if type(value) in (list, tuple):
        return type(value)(map(_own_copy, value))
    if type(value) in (dict, OrderedDict, defaultdict):
        own = copy.copy(value)
        own.update({key: _own_copy(item) for key, item in value.items()})
        return own
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__")
    if is_record or type(value) in (SimpleNamespace, Namespace):
        own = copy.copy(value)
        vars(own).update(_own_copy(vars(value)))
        return own
    is_small_array = type(value) is np.ndarray and value.nbytes <= LARGEST_COPIED_ARRAY
    return value.copy() if is_small_array or type(value) in (set, deque, bytearray) else value


def register_env(name: str, creator: Callable[..., Any]) -> None:
    """Let `environment(name)` mean `creator(env_config)`."""
    if not callable(creator):
        raise TypeError(f"register_env({name!r}, ...) needs a class or a function, such as lambda config: Env().")
    _registered[name] = creator


def registered_envs() -> dict[str, Callable[..., Any]]:
    return dict(_registered)


def resolve(env: Any) -> Any:
    """Replace a name by what it means in this process, so that other processes need no registry."""
    if env is None:
        raise ValueError("The config has no env. Call .environment('CartPole-v1'), or give it a class.")
    if not isinstance(env, str):
        if isinstance(env, gym.envs.registration.EnvSpec) or callable(env):
            return env
        raise TypeError(
            f"env is a {type(env).__name__} instance, but each runner must make its own copies. "
            "Give its class, an id, or a function that returns one."
        )
    if env in _registered:
        return _registered[env]
    if "ray.tune.registry" in sys.modules and (creator := tune_env_creator(env)):
        return creator
    if ":" in env:  # One of our prefixes, "module:Class", or Gymnasium's "module:Id".
        return env
    register_ids_like(env)
    versions = [spec for spec in gym.registry.values() if env in (spec.id, spec.id.rpartition("-v")[0])]
    if not versions:
        raise ValueError(
            f"There is no env {env!r}.{suggest_module(env) or suggest(env, [*gym.registry, *_registered])} "
            f"Give a Gymnasium id, '{OPEN_SPIEL_PREFIX}GAME', a name from rl.register_env, a class or a function."
        )
    return max(versions, key=lambda spec: spec.version or 0)


def imports_a_module(env: Any) -> bool:
    """Whether `env` is `module:Class`, or Gymnasium's `module:Id`."""
    return isinstance(env, str) and ":" in env and not env.startswith(_PREFIXES)


def is_known_everywhere(name: str) -> bool:
    """Whether a process that has registered nothing takes the name to mean the same."""
    meant = resolve(name)
    entry_point = str(getattr(meant, "entry_point", ""))
    if entry_point.partition(".")[0] == package_of(name):
        return True
    return isinstance(meant, str) or (entry_point.startswith("gymnasium.envs.") and meant.name in entry_point)


def env_name(env: Any) -> str:
    return env if isinstance(env, str) else str(getattr(env, "id", None) or getattr(env, "__name__", env))


def make_env(env: Any, context: EnvContext, changes: Changes = NO_CHANGES) -> Any:
    """A Gymnasium env, a `MultiAgentEnv`, or an env of either kind that steps its own copies."""
    env = _named_in_module(resolve(env))
    made, limit = _construct(env, context, changes)
    if isinstance(made, ExternalEnv):
        for name in changes.given():
            raise ValueError(f"{name} cannot change an ExternalEnv, whose simulators run elsewhere. Drop it.")
        return made
    if limit and isinstance(made, gym.Env) and not isinstance(made, MultiAgentEnv) and not is_batched(made):
        made, limit = gym.wrappers.TimeLimit(made, limit), None
    made = _adapted(wrapped(made, changes.wrappers), env)
    is_many = isinstance(made, BatchedMultiAgentEnv) or (not isinstance(made, MultiAgentEnv) and is_batched(made))
    for name, value in ("max_episode_steps", limit), ("text_observations", changes.text_observations):
        if value and is_many:
            raise ValueError(f"{name} cannot change {env_name(env)}, which steps its own copies. Use its own options.")
    if changes.autoreset_mode and (not is_many or isinstance(made, BatchedMultiAgentEnv)):
        raise ValueError(f"autoreset_mode is for a batched single-agent env, and {env_name(env)} is none. Drop it.")
    made = AgentsTimeLimit(made, limit) if limit else made
    return with_text_handled(made, changes.text_observations) if changes.text_observations else made


def with_time_limit(config: Mapping[str, Any], limit: int | None, name: str = "max_episode_steps") -> dict[str, Any]:
    """`env_config`, with the limit as the option `name`."""
    if limit and config.get(name, limit) != limit:
        raise ValueError(f"max_episode_steps is {limit}, but env_config has {name}={config[name]}. Keep one of them.")
    return {**config, name: limit} if limit else dict(config)


def _named_in_module(env: Any) -> Any:
    """What `module:name` names, unless the name is an id that the module registers."""
    if not imports_a_module(env):
        return env
    module, _, name = env.partition(":")
    try:
        found = getattr(import_module(module), name, None)
    except (ImportError, TypeError) as error:  # A path that starts with a dot gives a TypeError.
        raise ValueError(f"The env {env!r} cannot be made: {error}.{suggest_module(env)}") from error
    register_ids_like(name)
    return gym.registry.get(name) or (found if callable(found) else env)


def _construct(env: Any, context: EnvContext, changes: Changes) -> tuple[Any, int | None]:
    """The env as its own code makes it, and the time limit if that has yet to be applied."""
    limit = changes.max_episode_steps
    if changes.atari_preprocessing:
        return atari_game(env, context), limit
    if callable(env):
        return _call_factory(env, context), limit
    package, _, name = env.partition(":") if isinstance(env, str) else ("", "", "")
    size = {"num_envs": context.num_envs} | ({} if context.seed is None else {"seed": context.seed % 2**30})
    if package == "open_spiel":
        from rl.env.open_spiel import OpenSpielEnv

        return _call_with_config(OpenSpielEnv, env, context, name), limit
    if package == "envpool":
        make, options = import_package(package, env).make_gymnasium, with_time_limit(context, limit)
    elif package == "vmas":
        make, options = import_package(package, env).make_env, with_time_limit(context, limit, "max_steps")
    else:
        return _call_with_config(gym.make, env, with_time_limit(context, limit), env), None
    try:
        return _call_with_config(make, env, size | options, name), None
    except AssertionError as error:  # Both refuse an unknown name so.
        raise ValueError(f"The env {env!r} cannot be made: {error}") from error


def _adapted(made: Any, env: Any) -> Any:
    if isinstance(made, MultiAgentEnv | BatchedMultiAgentEnv):
        return made
    if is_vmas(made):
        return Vmas(made)
    if is_batched(made):
        return made
    if isinstance(made, gym.Env):
        return AgentTuples(made) if has_agent_tuples(made) else made
    if hasattr(made, "possible_agents"):
        from rl.env.pettingzoo import ParallelPettingZooEnv, PettingZooEnv

        return PettingZooEnv(made) if hasattr(made, "agent_iter") else ParallelPettingZooEnv(made)
    raise TypeError(
        f"env {env_name(env)} gave a {type(made).__name__}. It must give a gymnasium.Env, a Gymnasium vector env, "
        "an rl.MultiAgentEnv, a PettingZoo env or a batched simulator."
    )


def _call_with_config(make: Callable[..., Any], env: Any, config: Mapping[str, Any], *args: Any) -> Any:
    try:
        return make(*args, **config)
    except (gym.error.Error, ImportError) as error:
        raise ValueError(f"The env {env_name(env)!r} cannot be made: {error}") from error
    except TypeError as error:
        raise TypeError(f"The env {env_name(env)!r} does not take env_config={dict(config)}: {error}") from error


def _call_factory(factory: Callable[..., Any], context: EnvContext) -> Any:
    """As RLlib does, pass `env_config` whole. A factory with named options gets its entries as keywords."""
    inherits_no_init = isinstance(factory, type) and factory.__init__ is object.__init__  # type: ignore[misc]
    parameters = [] if inherits_no_init else list(inspect.signature(factory).parameters.values())
    first = parameters[0] if parameters else None
    if first is not None and first.kind not in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        named_config = any(word in first.name.lower() for word in ("conf", "cfg", "context", "ctx"))
        if named_config or (first.default is first.empty and first.name not in context):
            return factory(context)
    return _call_with_config(factory, factory, context) if context else factory()
