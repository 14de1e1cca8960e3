"""From what a user names as `env` to an instance."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

from rl.env.agent_tuples import AgentTuples, has_agent_tuples
from rl.env.multi_agent_env import MultiAgentEnv
from rl.env.packages import package_of, register_ids_like
from rl.errors import suggest
from rl.runtime.ray_internals import tune_env_creator

OPEN_SPIEL_PREFIX = "open_spiel:"
_registered: dict[str, Callable[..., Any]] = {}


class EnvContext(dict[str, Any]):
    """`env_config`, as a factory receives it, with the place of this copy of the env."""

    def __init__(self, config: Mapping[str, Any] | None = None, worker_index: int = 0, vector_index: int = 0):
        super().__init__(config or {})
        self.worker_index, self.vector_index = worker_index, vector_index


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
    if ":" in env:  # An OpenSpiel game, or Gymnasium's "module:Id".
        return env
    register_ids_like(env)
    versions = [spec for spec in gym.registry.values() if env in (spec.id, spec.id.rpartition("-v")[0])]
    if not versions:
        raise ValueError(
            f"There is no env {env!r}.{suggest(env, [*gym.registry, *_registered])} Give a Gymnasium id, "
            f"'{OPEN_SPIEL_PREFIX}GAME', a name from rl.register_env, a class or a function."
        )
    return max(versions, key=lambda spec: spec.version or 0)


def imports_a_module(env: Any) -> bool:
    """Whether `env` is Gymnasium's `module:Id`."""
    return isinstance(env, str) and ":" in env and not env.startswith(OPEN_SPIEL_PREFIX)


def is_known_everywhere(name: str) -> bool:
    """Whether a process that has registered nothing takes the name to mean the same."""
    meant = resolve(name)
    entry_point = str(getattr(meant, "entry_point", ""))
    if entry_point.partition(".")[0] == package_of(name):
        return True
    return isinstance(meant, str) or (entry_point.startswith("gymnasium.envs.") and meant.name in entry_point)


def env_name(env: Any) -> str:
    return env if isinstance(env, str) else str(getattr(env, "id", None) or getattr(env, "__name__", env))


def make_env(env: Any, context: EnvContext) -> Any:
    """A Gymnasium env, a Gymnasium vector env or a `MultiAgentEnv`."""
    env = resolve(env)
    if isinstance(env, str) and env.startswith(OPEN_SPIEL_PREFIX):
        from rl.env.open_spiel import OpenSpielEnv

        return _call_with_config(OpenSpielEnv, env, context, env.removeprefix(OPEN_SPIEL_PREFIX))
    made = _call_with_config(gym.make, env, context, env) if not callable(env) else _call_factory(env, context)
    if isinstance(made, gym.Env) and not isinstance(made, MultiAgentEnv) and has_agent_tuples(made):
        return AgentTuples(made)
    if isinstance(made, gym.Env | gym.vector.VectorEnv | MultiAgentEnv):
        return made
    if hasattr(made, "possible_agents"):
        from rl.env.pettingzoo import ParallelPettingZooEnv, PettingZooEnv

        return PettingZooEnv(made) if hasattr(made, "agent_iter") else ParallelPettingZooEnv(made)
    raise TypeError(
        f"env {env_name(env)} gave a {type(made).__name__}. It must give a gymnasium.Env, a Gymnasium vector env, "
        "an rl.MultiAgentEnv or a PettingZoo env."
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
