"""PettingZoo's two APIs as `MultiAgentEnv`s."""

from typing import Any

from rl.env.multi_agent_env import MultiAgentEnv, PerAgent, with_all_flags
from rl.errors import BadEnvData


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
        self._gone: set[Any] = set()  # The agents that have ended. Some envs leave them in `agents`.
        return dict(obs), dict(infos)

    def step(self, action_dict: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        obs, rewards, terminateds, truncateds, infos = self.env.step(action_dict)
        if gone := self._gone:
            gone -= {
                agent for agent in obs if agent in terminateds and not (terminateds[agent] or truncateds.get(agent))
            }
            obs = {agent: seen for agent, seen in obs.items() if agent not in gone}
        if any(terminateds.values()) or any(truncateds.values()):
            gone |= {agent for flags in (terminateds, truncateds) for agent, flag in flags.items() if flag}
        return obs, rewards, *with_all_flags(terminateds, truncateds, over=gone.issuperset(self.env.agents)), infos


class PettingZooEnv(_Adapter):
    """A PettingZoo `AECEnv`, whose agents take turns."""

    _pays_in_rewards = False  # Until it has, the env may be one that keeps its rewards only for `last()`.

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PerAgent, PerAgent]:
        self.env.reset(seed=seed, options=options)
        agent = self.env.agent_selection
        return {agent: self.env.observe(agent)}, {agent: self.env.infos[agent]}

    def step(self, action_dict: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        env = self.env
        env.step(action_dict[env.agent_selection])
        rewards = dict(env.rewards)
        self._pays_in_rewards = self._pays_in_rewards or any(rewards.values())
        obs, terminateds, truncateds, infos = {}, {}, {}, {}
        while env.agents and (agent := env.agent_selection) not in obs:
            obs[agent], owed, terminateds[agent], truncateds[agent], infos[agent] = env.last()
            if owed and not self._pays_in_rewards:
                rewards[agent] = owed
            if not (terminateds[agent] or truncateds[agent]):
                return obs, rewards, *with_all_flags(terminateds, truncateds, over=False), infos
            env.step(None)  # PettingZoo gives a finished agent one more turn, in which it leaves.
        for agent in [agent for agent in env.agents if agent not in obs]:  # The env keeps its finished agents.
            obs[agent], terminateds[agent] = env.observe(agent), env.terminations[agent]
            truncateds[agent], infos[agent] = env.truncations[agent], env.infos[agent]
            if not self._pays_in_rewards:
                rewards[agent] = getattr(env, "_cumulative_rewards", {}).get(agent, 0)
            if not (terminateds[agent] or truncateds[agent]):
                raise BadEnvData(
                    f"The env keeps giving the turn to {env.agent_selection!r}, which has ended. "
                    "Its step() must remove such an agent, as AECEnv._was_dead_step does."
                )
        return obs, rewards, *with_all_flags(terminateds, truncateds, over=True), infos
