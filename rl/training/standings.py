"""A league's score: who has beaten whom, the ratings, when a snapshot is due, and whom to play next."""

from collections import deque
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from rl.ops.ratings import elo_ratings

MAIN, RANDOM = "main", "random"
GAMES_FOR_A_WIN_RATE = 200
# As main changes, an old game says less about it: its weight halves every this many league games.
HALF_LIFE_GAMES = 1000
MOST_OPPONENTS_IN_A_RESULT = 50  # The win matrix grows with the square of their number.
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Standings:
    """What the leagues of modules and of language models share. Each says how a snapshot is kept and retired.

    `points[i, j]` is what player i scored against player j, with the opponents oldest first and `main` last.
    Only `main` plays, so a snapshot keeps the record that `main` had when it was taken.
    """

    def __init__(self, config: Any, first_opponent: str = RANDOM) -> None:
        self._config = config
        self.opponents, self.points = [first_opponent], np.zeros((2, 2))
        self._recent: deque[float] = deque(maxlen=GAMES_FOR_A_WIN_RATE)
        self._snapshots = self._iterations_since_snapshot = 0
        self._oldest_elo = 0.0

    def take_snapshot(self) -> None:
        """Add a frozen copy of `main`. The next `update` lets it play."""
        self._snapshots += 1
        self._freeze(name := f"{MAIN}_v{self._snapshots}")
        self.opponents.append(name)
        twice = [*range(len(self.points)), -1]
        self.points = self.points[np.ix_(twice, twice)]
        self._recent.clear()
        self._iterations_since_snapshot = 0
        while len(self.opponents) > self._config.max_league_size:
            self._oldest_elo, self.points = float(self._ratings()[1]), self.points[1:, 1:]
            self._retire(self.opponents.pop(0))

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

    def _freeze(self, name: str) -> None:
        raise NotImplementedError

    def _retire(self, name: str) -> None:
        raise NotImplementedError

    def _add_game(self, opponent: str, score: float) -> None:
        for record in (self.points[-1], self.points[:, -1]):
            record *= 0.5 ** (1 / HALF_LIFE_GAMES)
        self.points[-1, self.opponents.index(opponent)] += score
        self.points[self.opponents.index(opponent), -1] += 1 - score
        self._recent.append(score)

    def _end_iteration(self) -> dict[str, Any]:
        """Take a snapshot if one is due, and return the `league` part of the result."""
        config, win_rate = self._config, fmean(self._recent) if self._recent else float("nan")
        self._iterations_since_snapshot += 1
        measured = config.snapshot_win_rate is not None and len(self._recent) == GAMES_FOR_A_WIN_RATE
        if (measured and win_rate >= (config.snapshot_win_rate or 0)) or (
            self._iterations_since_snapshot >= (config.snapshot_interval or np.inf)
        ):
            self.take_snapshot()
        players, games = [*self.opponents, MAIN], self.points + self.points.T
        rates = np.round(self.points / np.where(games > 0, games, np.nan), 3)
        newest = slice(-MOST_OPPONENTS_IN_A_RESULT - 1, None)
        return {
            "size": len(self.opponents),
            "win_rate": win_rate,
            "elo": dict(zip(players, self._ratings().tolist())),
            "players": players[newest],
            "win_matrix": rates[newest, newest].tolist(),
        }

    def _ratings(self) -> np.ndarray:
        """The first opponent is 0. When the oldest retires, the next keeps its rating and anchors the rest."""
        return self._oldest_elo + elo_ratings(self.points)

    def _shares(self) -> list[float]:
        """The share of games that `main` plays against itself, and then against each opponent."""
        won, lost = self.points[-1, :-1], self.points[:-1, -1]
        weights = {
            "latest": np.arange(len(won)) == len(won) - 1,
            "uniform": np.ones(len(won)),
            "pfsp": ((lost + 0.5) / (won + lost + 1)) ** 2,  # Vinyals et al. 2019, with one drawn game as a prior.
        }[self._config.opponent_sampling]
        ratio = self._config.self_play_ratio
        return [ratio, *((1 - ratio) * weights / weights.sum()).tolist()]
