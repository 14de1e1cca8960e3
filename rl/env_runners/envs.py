"""Making a runner's envs, and telling the driver what they are like."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from rl.env.cart_pole_vector import vector_for
from rl.env.classic_control import ClassicControl, dynamics_of
from rl.env.multi_agent_env import MultiAgentEnv
from rl.env.registry import EnvContext, make_env
from rl.env.vector import EnvList, GymVector

# Below this, a vector env's fixed cost per step is more than that of a loop over single envs.
MIN_ENVS_FOR_ENTRY_POINT = 8


@dataclass(frozen=True)
class EnvDescription:
    """Spaces by agent id. A single-agent env has the one id None."""

    observation_spaces: dict[Any, gym.Space]
    action_spaces: dict[Any, gym.Space]
    mask_in_info: bool = False
    state_space: gym.Space | None = None
    num_envs: int = 1

    @property
    def is_multi_agent(self) -> bool:
        return list(self.observation_spaces) != [None]


@dataclass
class MultiAgentEnvs:
    """What callbacks get as `env`."""

    envs: list[MultiAgentEnv] = field(default_factory=list)

    @property
    def num_envs(self) -> int:
        return len(self.envs)

    @property
    def unwrapped(self) -> "MultiAgentEnvs":
        return self

    def close(self) -> None:
        for env in self.envs:
            env.close()


def make_envs(
    env: Any, config: Mapping[str, Any], count: int, mode: str, worker_index: int, want_single_envs: bool
) -> EnvList | GymVector | MultiAgentEnvs:
    """`count` copies of `env`, vectorised as `mode` says. A factory's own vector env is taken as it is."""
    spec = env if isinstance(env, gym.envs.registration.EnvSpec) else None
    has_entry_point = spec is not None and spec.vector_entry_point is not None and not spec.additional_wrappers
    if mode == "vector_entry_point" and not has_entry_point:
        raise ValueError("gym_env_vectorize_mode is 'vector_entry_point', but the env has none. Use 'auto'.")
    worthwhile = has_entry_point and count >= MIN_ENVS_FOR_ENTRY_POINT and not want_single_envs
    if mode == "vector_entry_point" or (mode == "auto" and worthwhile):
        assert spec is not None
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                return vector_for(
                    gym.make_vec(spec.id if spec.id in gym.registry else spec, count, "vector_entry_point", **config)
                )
        except TypeError:  # The vector env may not take an option that the single env does.
            if mode != "auto":
                raise

    def make(index: int) -> Any:
        return make_env(env, EnvContext(config, worker_index, index))

    if mode == "auto" and not want_single_envs and (move := dynamics_of(spec, config)):
        return ClassicControl([make(index) for index in range(count)], move)
    first = make(0)
    if type(first) is gym.vector.SyncVectorEnv:  # Just a loop, and one that may reset before we see a final step.
        return EnvList(first.envs)
    if isinstance(first, gym.vector.VectorEnv):
        return GymVector(first)
    if mode == "async":
        first.close()
        if isinstance(first, MultiAgentEnv):
            raise ValueError("gym_env_vectorize_mode='async' is for single-agent envs. Raise num_env_runners.")
        factories = [lambda index=index: make(index) for index in range(count)]
        return GymVector(gym.vector.AsyncVectorEnv(factories))
    envs = [first, *map(make, range(1, count))]
    if len(set(map(id, envs))) < count:
        raise ValueError("The env factory returned the same object twice. It must make a new env on each call.")
    return MultiAgentEnvs(envs) if isinstance(first, MultiAgentEnv) else EnvList(envs)
