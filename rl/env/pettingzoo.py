"""PettingZoo's two APIs as `MultiAgentEnv`s."""

from typing import Any

from rl.env.multi_agent_env import MultiAgentEnv, PerAgent, with_all_flags


class _Adapter(MultiAgentEnv):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.possible_agents = list(env.possible_agents)
        self.observation_spaces = {agent: env.observation_space(agent) for agent in env.possible_agents}
        self.action_spaces = {agent: env.action_space(agent) for agent in env.possible_agents}
        self.state_space = getattr(env, "state_space", None)

    def state(self) -> Any:
        return self.env.state()

    def render(self) -> Any:
        """What the PettingZoo env draws."""
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class ParallelPettingZooEnv(_Adapter):
    """A PettingZoo `ParallelEnv`."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PerAgent, PerAgent]:
        obs, infos = self.env.reset(seed=seed, options=options)
        return dict(obs), dict(infos)

    def step(self, action_dict: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        obs, rewards, terminateds, truncateds, infos = self.env.step(action_dict)
        return obs, rewards, *with_all_flags(terminateds, truncateds, over=not self.env.agents), infos


class PettingZooEnv(_Adapter):
    """A PettingZoo `AECEnv`, whose agents take turns."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PerAgent, PerAgent]:
        self.env.reset(seed=seed, options=options)
        agent = self.env.agent_selection
        return {agent: self.env.observe(agent)}, {agent: self.env.infos[agent]}

    def step(self, action_dict: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        env = self.env
        env.step(action_dict[env.agent_selection])
        rewards = dict(env.rewards)
        obs, terminateds, truncateds, infos = {}, {}, {}, {}
        while env.agents:
            agent = env.agent_selection
            obs[agent], _, terminateds[agent], truncateds[agent], infos[agent] = env.last()
            if not (terminateds[agent] or truncateds[agent]):
                break
            env.step(None)  # PettingZoo gives a finished agent one more turn, in which it leaves.
        return obs, rewards, *with_all_flags(terminateds, truncateds, over=not env.agents), infos
