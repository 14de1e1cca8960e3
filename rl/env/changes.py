"""What a config changes about each copy of an env: its time limit, its wrappers and its text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import gymnasium as gym

from rl.env import snapshot
from rl.env.multi_agent_env import MultiAgentEnv, PerAgent
from rl.env.text import has_text, without_text


@dataclass(frozen=True, kw_only=True)
class Changes:
    """The settings of `environment()` that decide, with the env and its options, what the task is."""

    wrappers: Sequence[Callable[[Any], Any]] = ()
    max_episode_steps: int | None = None
    atari_preprocessing: bool = False
    text_observations: str | None = None
    autoreset_mode: str | None = None

    @classmethod
    def of(cls, config: Any) -> Self:
        return cls(**{field.name: getattr(config, field.name) for field in fields(cls)})

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}


NO_CHANGES = Changes()


def wrapped(env: Any, wrappers: Sequence[Callable[[Any], Any]]) -> Any:
    for wrapper in wrappers:
        name, inner = getattr(getattr(wrapper, "func", wrapper), "__name__", wrapper), type(env).__name__
        try:
            env = wrapper(env)
        except (TypeError, AssertionError, gym.error.Error) as error:
            raise TypeError(
                f"wrappers has {name}, which cannot wrap a {inner}: {error}. Each is called with the env alone, so "
                "bind its other arguments with functools.partial, or beside _use in a file."
            ) from error
        if not hasattr(env, "step"):
            raise TypeError(f"wrappers has {name}, which returned {env!r:.80}. It must return the wrapped env.")
    return env


def with_text_handled(env: Any, how: str) -> Any:
    """An env whose text is dropped or turned into tokens, as `text_observations` says."""
    if isinstance(env, MultiAgentEnv):
        if any(has_text(env.get_observation_space(agent)) for agent in MultiAgentEnv.agent_ids(env)):
            return _AgentsWithoutText(env, how)
    elif has_text(env.observation_space):
        space, convert = without_text(env.observation_space, how)
        return gym.wrappers.TransformObservation(env, convert, space)
    raise ValueError(f"text_observations is {how!r}, but the env observes no text. Drop the setting.")


class _AgentsWrapper(MultiAgentEnv):
    def __init__(self, env: MultiAgentEnv) -> None:
        self.env, self.possible_agents, self.state_space = env, MultiAgentEnv.agent_ids(env), env.state_space

    def get_observation_space(self, agent_id: Any) -> gym.Space:
        return self.env.get_observation_space(agent_id)

    def get_action_space(self, agent_id: Any) -> gym.Space:
        return self.env.get_action_space(agent_id)

    def state(self) -> Any:
        return self.env.state()

    def close(self) -> None:
        self.env.close()


class AgentsTimeLimit(_AgentsWrapper):
    """Gymnasium's `TimeLimit`, for several agents."""

    def __init__(self, env: MultiAgentEnv, limit: int) -> None:
        super().__init__(env)
        self._limit, self._steps = limit, 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PerAgent, PerAgent]:
        self._steps = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action_dict: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        obs, rewards, terminateds, truncateds, infos = self.env.step(action_dict)
        self._steps += 1
        if self._steps >= self._limit:
            truncateds = {**truncateds, "__all__": True}
        return obs, rewards, terminateds, truncateds, infos

    def get_state(self) -> Any:
        return self._steps, snapshot.take(self.env)

    def set_state(self, state: Any) -> None:
        self._steps = state[0]
        snapshot.put_back(self.env, state[1])


class _AgentsWithoutText(_AgentsWrapper):
    def __init__(self, env: MultiAgentEnv, how: str) -> None:
        super().__init__(env)
        self._each = {agent: without_text(env.get_observation_space(agent), how) for agent in self.possible_agents}

    def get_observation_space(self, agent_id: Any) -> gym.Space:
        return self._each[agent_id][0]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PerAgent, PerAgent]:
        obs, infos = self.env.reset(seed=seed, options=options)
        return self._converted(obs), infos

    def step(self, action_dict: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        obs, rewards, terminateds, truncateds, infos = self.env.step(action_dict)
        return self._converted(obs), rewards, terminateds, truncateds, infos

    def _converted(self, obs: PerAgent) -> PerAgent:
        return {agent: self._each[agent][1](seen) for agent, seen in obs.items()}
