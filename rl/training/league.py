"""The built-in league: `main` plays itself and frozen snapshots of itself."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rl.arena import game_score
from rl.config.config import Config
from rl.env.episode import EpisodeSummary, MultiAgentEpisode
from rl.env_runners.envs import EnvDescription
from rl.training.module_registry import ModuleRegistry
from rl.training.standings import GOLDEN_RATIO, MAIN, Standings


@dataclass(frozen=True)
class Matchmaker:
    """A mapping function. `main` takes the seats in turn, and one opponent takes all the others.

    A runner's games come in blocks that share an opponent, so only a few modules act at a time however large
    the league is. Multiples of the golden ratio spread the blocks evenly over the opponents' shares.
    """

    seats: tuple[Any, ...]
    opponents: tuple[str, ...]
    cumulative_shares: tuple[float, ...]
    block: int

    def __call__(self, agent_id: Any, episode: MultiAgentEpisode) -> str:
        if agent_id == self.seats[episode.number % len(self.seats)]:
            return MAIN
        draw = episode.number // self.block * GOLDEN_RATIO % 1
        return self.opponents[bisect.bisect(self.cumulative_shares, draw * self.cumulative_shares[-1])]


class League(Standings):
    """Takes snapshots as modules, and chooses opponents. The first opponent plays at random."""

    def __init__(self, modules: ModuleRegistry, config: Config, env: EnvDescription) -> None:
        super().__init__(config)
        self._modules, self._seats = modules, tuple(env.observation_spaces)
        if len(self._seats) < 2:
            raise ValueError(f"self_play() needs two or more players, and the env has {len(self._seats)}. Drop it.")
        self._block = -(-env.num_envs // len(self._seats)) * len(self._seats)
        modules.learners.should_module_be_updated_fn = [MAIN]
        modules.remap(self._matchmaker())

    def update(self, episodes: Sequence[EpisodeSummary]) -> dict[str, Any]:
        """Take in an iteration's games, and return the `league` part of its result."""
        for episode in episodes:
            self._record(episode)
        result = self._end_iteration()
        self._modules.remap(self._matchmaker())
        return result

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._modules.remap(self._matchmaker())

    def _record(self, episode: EpisodeSummary) -> None:
        own = [value for agent, value in episode.returns.items() if episode.modules[agent] == MAIN]
        others = {agent: module for agent, module in episode.modules.items() if module != MAIN}
        opponent = next(iter(others.values()), "")
        if own and opponent in self.opponents:
            self._add_game(opponent, game_score(own, [episode.returns[agent] for agent in others]))

    def _freeze(self, name: str) -> None:
        learners = self._modules.learners
        blueprint = learners.blueprints[MAIN]
        unshared = {key: value for key, value in blueprint.model_config.items() if key != "shared_encoder"}
        self._modules.add(name, replace(blueprint, model_config=unshared), {}, learners.get_weights([MAIN])[MAIN])

    def _retire(self, name: str) -> None:
        self._modules.remove(name, self._matchmaker())

    def _matchmaker(self) -> Matchmaker:
        shares = tuple(itertools.accumulate(self._shares()))
        return Matchmaker(self._seats, (MAIN, *self.opponents), shares, self._block)
