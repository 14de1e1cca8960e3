"""Which of an env's spaces each module gets."""

from collections import defaultdict
from functools import cached_property
from typing import Any

from rl.env.episode import MappingFn, MultiAgentEpisode
from rl.env_runners.envs import EnvDescription

TRIAL_EPISODES = 32


class AgentSpaces:
    """It looks at the agents once, however many modules ask."""

    def __init__(self, env: EnvDescription, mapping_fn: MappingFn) -> None:
        self._mapping_fn = mapping_fn
        self._by_kind = {"observation": env.observation_spaces, "action": env.action_spaces}
        self._shared: dict[str, Any] = {}

    def of(self, module_id: str, kind: str) -> Any:
        """The space of all agents or, if they differ, of those that the mapping gives to this module."""
        by_agent = self._by_kind[kind]
        if kind not in self._shared:
            self._shared[kind] = _the_same(list(by_agent.values()))
        if self._shared[kind] is not None:
            return self._shared[kind]
        agents = list(self._agents_by_module[module_id])
        if (space := _the_same([by_agent[agent] for agent in agents])) is not None:
            return space
        found, cure = "no agent that has one", "Use a module per space"
        if agents:
            pair = agents[0], next(agent for agent in agents if by_agent[agent] != by_agent[agents[0]])
            found = "agents with different ones: " + " and ".join(f"{a!r} has {by_agent[a]!s:.100}" for a in pair)
            cure += f", or one per agent with multi_agent(policies={sorted(map(str, by_agent))!s:.200})"
        raise ValueError(
            f"Module {module_id!r} needs one {kind} space, but is mapped to {found}. "
            f"{cure}, or set {kind}_space in its RLModuleSpec."
        )

    @cached_property
    def _agents_by_module(self) -> dict[str, list[Any]]:
        trials = [MultiAgentEpisode(number, self._mapping_fn, number) for number in range(TRIAL_EPISODES)]
        found = defaultdict(list)
        for agent in self._by_kind["observation"]:
            for module_id in {episode.module_for(agent) for episode in trials}:
                found[module_id].append(agent)
        return found


def _the_same(spaces: list[Any]) -> Any:
    return spaces[0] if spaces and all(space is spaces[0] or space == spaces[0] for space in spaces) else None
