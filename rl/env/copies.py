"""Independent copies of a single-agent env as one multi-agent env."""

from collections.abc import Mapping
from typing import Any

from rl.env import snapshot
from rl.env.multi_agent_env import MultiAgentEnv, PerAgent, with_all_flags
from rl.env.registry import EnvContext, make_env


def make_multi_agent(env: Any) -> type[MultiAgentEnv]:
    """A class that plays `env_config["num_agents"]` independent copies of a single-agent env, as agents 0, 1, …"""

    class Copies(MultiAgentEnv):
        def __init__(self, config: Mapping[str, Any] | None = None) -> None:
            rest = dict(config or {})
            self.possible_agents = list(range(rest.pop("num_agents", 1)))
            self.envs = [make_env(env, EnvContext(rest)) for _ in self.possible_agents]
            self.observation_space, self.action_space = (
                self.envs[0].observation_space,
                self.envs[0].action_space,
            )

        def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PerAgent, PerAgent]:
            super().reset(seed=seed)
            self._playing = set(self.possible_agents)
            obs, infos = {}, {}
            for agent, copy in enumerate(self.envs):
                own_seed = None if seed is None else int(self.np_random.integers(2**31))
                obs[agent], infos[agent] = copy.reset(seed=own_seed, options=options)
            return obs, infos

        def step(self, action_dict: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
            obs, rewards, ends, cuts, infos = {}, {}, {}, {}, {}
            for agent, action in action_dict.items():
                obs[agent], rewards[agent], ends[agent], cuts[agent], infos[agent] = self.envs[agent].step(action)
                if ends[agent] or cuts[agent]:
                    self._playing.remove(agent)
            return obs, rewards, *with_all_flags(ends, cuts, over=not self._playing), infos

        def get_state(self) -> Any:
            return self._playing, [snapshot.take(copy) for copy in self.envs]

        def set_state(self, state: Any) -> None:
            self._playing = state[0]
            for copy, own in zip(self.envs, state[1], strict=True):
                snapshot.put_back(copy, own)

        def close(self) -> None:
            for copy in self.envs:
                copy.close()

    Copies.__name__ = f"MultiAgent({getattr(env, '__name__', env)})"
    return Copies
