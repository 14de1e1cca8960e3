"""The built-in league: `main` plays itself and frozen snapshots of itself."""

import bisect
import itertools
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from rl.arena import game_score
from rl.config.config import Config
from rl.env.episode import EpisodeSummary, MultiAgentEpisode
from rl.env_runners.envs import EnvDescription
from rl.ops.ratings import elo_ratings
from rl.training.module_registry import ModuleRegistry

MAIN, RANDOM = "main", "random"
GAMES_FOR_A_WIN_RATE = 200
# As main changes, an old game says less about it: its weight halves every this many league games.
HALF_LIFE_GAMES = 1000
GOLDEN_RATIO = (5**0.5 - 1) / 2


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


class League:
    """Keeps the score, takes snapshots and chooses opponents. The first opponent plays at random.

    `points[i, j]` is what player i scored against player j, with the opponents oldest first and `main` last.
    Only `main` plays, so a snapshot keeps the record that `main` had when it was taken.
    """

    def __init__(self, modules: ModuleRegistry, config: Config, env: EnvDescription) -> None:
        self._modules, self._config, self._seats = modules, config, tuple(env.observation_spaces)
        if len(self._seats) < 2:
            raise ValueError(f"self_play() needs two or more players, and the env has {len(self._seats)}. Drop it.")
        self._block = -(-env.num_envs // len(self._seats)) * len(self._seats)
        self.opponents, self.points = [RANDOM], np.zeros((2, 2))
        self._recent: deque[float] = deque(maxlen=GAMES_FOR_A_WIN_RATE)
        self._snapshots = self._iterations_since_snapshot = 0
        self._oldest_elo = 0.0
        modules.learners.should_module_be_updated_fn = [MAIN]
        modules.remap(self._matchmaker())

    def update(self, episodes: Sequence[EpisodeSummary]) -> dict[str, Any]:
        """Take in an iteration's games, and return the `league` part of its result."""
        for episode in episodes:
            self._record(episode)
        config, win_rate = self._config, fmean(self._recent) if self._recent else float("nan")
        self._iterations_since_snapshot += 1
        measured = config.snapshot_win_rate is not None and len(self._recent) == GAMES_FOR_A_WIN_RATE
        if (measured and win_rate >= (config.snapshot_win_rate or 0)) or (
            self._iterations_since_snapshot >= (config.snapshot_interval or np.inf)
        ):
            self.take_snapshot()
        self._modules.remap(self._matchmaker())

        players, games = [*self.opponents, MAIN], self.points + self.points.T
        rates = np.round(self.points / np.where(games > 0, games, np.nan), 3)
        return {
            "size": len(self.opponents),
            "win_rate": win_rate,
            "elo": dict(zip(players, self._ratings().tolist())),
            "players": players,
            "win_matrix": rates.tolist(),
        }

    def get_state(self) -> dict[str, Any]:
        counters = self._snapshots, self._iterations_since_snapshot, self._oldest_elo
        return {
            "opponents": list(self.opponents),
            "points": self.points.copy(),
            "recent": list(self._recent),
            "counters": counters,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.opponents, self.points = list(state["opponents"]), state["points"].copy()
        self._recent = deque(state["recent"], maxlen=GAMES_FOR_A_WIN_RATE)
        self._snapshots, self._iterations_since_snapshot, self._oldest_elo = state["counters"]
        self._modules.remap(self._matchmaker())

    def _record(self, episode: EpisodeSummary) -> None:
        own = [value for agent, value in episode.returns.items() if episode.modules[agent] == MAIN]
        others = {agent: module for agent, module in episode.modules.items() if module != MAIN}
        opponent = next(iter(others.values()), None)
        if own and opponent in self.opponents:
            score = game_score(own, [episode.returns[agent] for agent in others])
            for record in (self.points[-1], self.points[:, -1]):
                record *= 0.5 ** (1 / HALF_LIFE_GAMES)
            self.points[-1, self.opponents.index(opponent)] += score
            self.points[self.opponents.index(opponent), -1] += 1 - score
            self._recent.append(score)

    def take_snapshot(self) -> None:
        """Add a frozen copy of `main`. The next `update` lets it play."""
        learners = self._modules.learners
        self._snapshots += 1
        name, blueprint = f"{MAIN}_v{self._snapshots}", learners.blueprints[MAIN]
        unshared = {key: value for key, value in blueprint.model_config.items() if key != "shared_encoder"}
        self._modules.add(name, replace(blueprint, model_config=unshared), {}, learners.get_weights([MAIN])[MAIN])
        self.opponents.append(name)
        twice = [*range(len(self.points)), -1]
        self.points = self.points[np.ix_(twice, twice)]
        self._recent.clear()
        self._iterations_since_snapshot = 0
        while len(self.opponents) > self._config.max_league_size:
            self._oldest_elo, self.points = float(self._ratings()[1]), self.points[1:, 1:]
            self._modules.remove(self.opponents.pop(0), self._matchmaker())

    def _ratings(self) -> np.ndarray:
        """`random` is 0. When the oldest opponent retires, the next keeps its rating and anchors the rest."""
        return self._oldest_elo + elo_ratings(self.points)

    def _matchmaker(self) -> Matchmaker:
        won, lost = self.points[-1, :-1], self.points[:-1, -1]
        weights = {
            "latest": np.arange(len(won)) == len(won) - 1,
            "uniform": np.ones(len(won)),
            "pfsp": ((lost + 0.5) / (won + lost + 1)) ** 2,  # Vinyals et al. 2019, with one drawn game as a prior.
        }[self._config.opponent_sampling]
        ratio = self._config.self_play_ratio
        shares = [ratio, *((1 - ratio) * weights / weights.sum()).tolist()]
        return Matchmaker(self._seats, (MAIN, *self.opponents), tuple(itertools.accumulate(shares)), self._block)
