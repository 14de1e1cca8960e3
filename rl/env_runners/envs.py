"""Making a runner's envs, and telling the driver what they are like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from rl.env.atari import AtariGames
from rl.env.batched import BatchedVector, is_batched
from rl.env.batched_agents import BatchedGroup, BatchedMultiAgentEnv
from rl.env.calls import method_of
from rl.env.cart_pole_vector import vector_for
from rl.env.changes import Changes
from rl.env.classic_control import ClassicControl, dynamics_of
from rl.env.entry_point import is_same_task, vector_version
from rl.env.env_group import EnvGroup
from rl.env.external import ExternalEnv
from rl.env.multi_agent_env import MultiAgentEnv
from rl.env.registry import EnvContext, make_env, with_time_limit
from rl.env.snapshot import layers
from rl.env.vector import EnvList, GymVector
from rl.env.workers import WorkerGroup, call_in_workers, single_agent_workers
from rl.env_runners.config import EnvRunnerConfig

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
    warnings: Sequence[str] = ()
    stepped: str = ""

    @property
    def is_multi_agent(self) -> bool:
        return list(self.observation_spaces) != [None]


@dataclass
class MultiAgentEnvs:
    """What callbacks get as `env`."""

    envs: list[MultiAgentEnv] = field(default_factory=list)
    group: EnvGroup | None = None  # What steps them, if they take their steps together.

    @property
    def num_envs(self) -> int:
        return len(self.envs)

    @property
    def unwrapped(self) -> "MultiAgentEnvs":
        return self

    def close(self) -> None:
        for env in [self.group] if self.group else self.envs:
            env.close()


Envs = EnvList | GymVector | MultiAgentEnvs | ExternalEnv


def make_envs(config: EnvRunnerConfig, worker_index: int, seed: int, want_single_envs: bool) -> tuple[Envs, list[str]]:
    """The runner's copies of the env, and what the user should know of them. A batched env is taken as it is."""
    count, mode, changes = config.num_envs_per_env_runner, config.gym_env_vectorize_mode, Changes.of(config)

    def make(index: int) -> Any:
        context = EnvContext(config.env_config, worker_index, index)
        context.num_envs, context.seed = count, seed
        return make_env(config.env, context, changes)

    if envs := _by_fast_path(config, changes, want_single_envs, make):
        return envs, []
    first = make(0)
    if isinstance(first, ExternalEnv):
        first.listen(worker_index, config.in_evaluation)
        return first, []
    return _copies_of(first, make, count, mode, changes), statistics_warnings(first)


def call_each(envs: Envs, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The result of each copy's method. A batched simulator is one object, which is called once."""
    if isinstance(envs, MultiAgentEnvs) and envs.group:
        return envs.group.call(method, args, kwargs)
    if not isinstance(envs, GymVector):
        return [method_of(env, method)(*args, **kwargs) for env in envs.envs]
    if type(envs) is GymVector:
        return call_in_workers(envs.env, method, args, kwargs)
    if not hasattr(envs.env, method):
        core = getattr(envs.env, "unwrapped", envs.env)
        if isinstance(core, gym.vector.AsyncVectorEnv | gym.vector.SyncVectorEnv):
            return list(core.call(method, *args, **kwargs))
    return [method_of(envs.env, method)(*args, **kwargs)]


def how_it_is_stepped(envs: Envs) -> str:
    if isinstance(envs, GymVector):
        when = {"NEXT_STEP": "in the step after its end", "SAME_STEP": "in its last step", "DISABLED": "when asked"}
        return f"{envs.num_envs} copies at once, each of which is reset {when[envs.mode.name]}"
    if isinstance(envs, MultiAgentEnvs) and envs.group:
        return f"{envs.num_envs} copies at once, each of which is reset when asked"
    return "one copy after another, each of which is reset when asked"


def statistics_warnings(env: Any) -> list[str]:
    """One for each wrapper that keeps running statistics, which only that copy of the env would know."""
    cures = {"obs_rms": "rl.MeanStdFilter()", "return_rms": "rl.RewardScaling()"}
    inner = getattr(getattr(env, "unwrapped", env), "envs", None)
    return [
        f"{type(layer).__name__} keeps running statistics inside the env. Each copy has its own, and evaluation, a "
        f"restored run and a loaded policy start without them. Use env_runners(env_to_module_connector={cure})."
        for layer in layers(env) + (layers(inner[0]) if isinstance(inner, list) and inner else [])
        for attribute, cure in cures.items()
        if attribute in getattr(layer, "__dict__", ()) and getattr(layer, "update_running_mean", True)
    ]


def _by_fast_path(config: EnvRunnerConfig, changes: Changes, want_single_envs: bool, make: Any) -> Envs | None:
    count, mode, given = config.num_envs_per_env_runner, config.gym_env_vectorize_mode, changes.given().keys()
    may_choose = mode == "auto" and not want_single_envs
    if given == {"atari_preprocessing"} and (may_choose or mode == "vector_entry_point"):
        return BatchedVector(AtariGames(config.env, config.env_config, count))
    is_plain = isinstance(config.env, gym.envs.registration.EnvSpec) and given <= {"max_episode_steps"}
    spec = config.env if is_plain else None
    has_entry_point = spec is not None and spec.vector_entry_point is not None and not spec.additional_wrappers
    if mode == "vector_entry_point" and not has_entry_point:
        raise ValueError(
            "gym_env_vectorize_mode is 'vector_entry_point', but the env has none, or is wrapped. Use 'auto'."
        )
    if spec is None:
        return None
    options = with_time_limit(EnvContext(config.env_config), changes.max_episode_steps)
    is_worthwhile = may_choose and has_entry_point and count >= MIN_ENVS_FOR_ENTRY_POINT
    if mode == "vector_entry_point" or (is_worthwhile and is_same_task(spec, EnvContext(options))):
        return vector_for(vector_version(spec, options, count))
    if may_choose and (move := dynamics_of(spec, options)):
        return ClassicControl([make(index) for index in range(count)], move)
    return None


def _copies_of(first: Any, make: Any, count: int, mode: str, changes: Changes) -> Envs:
    if type(first) is gym.vector.SyncVectorEnv:  # Just a loop, and one that may reset before we see a final step.
        return EnvList(first.envs)
    group: EnvGroup
    if isinstance(first, BatchedMultiAgentEnv):
        group = BatchedGroup(first)
        return MultiAgentEnvs(group.copies, group)
    is_multi_agent = isinstance(first, MultiAgentEnv)
    if not is_multi_agent and is_batched(first):
        return BatchedVector(first, changes.autoreset_mode)
    if mode == "async":
        first.close()
        if not is_multi_agent:
            return GymVector(single_agent_workers(make, count))
        group = WorkerGroup(make, count, first)
        return MultiAgentEnvs(group.copies, group)
    envs = [first, *map(make, range(1, count))]
    if len(set(map(id, envs))) < count:
        raise ValueError("The env factory returned the same object twice. It must make a new env on each call.")
    return MultiAgentEnvs(envs) if is_multi_agent else EnvList(envs)
