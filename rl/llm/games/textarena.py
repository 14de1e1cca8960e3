"""TextArena's games."""

# Its methods are plain, since some of TextArena's games work for seconds.
# mypy: disable-error-code="override"

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rl.llm.games.game import GameOver, TextGame, Turn

_GLOBAL_GENERATOR = threading.Lock()


class TextArenaGame(TextGame):
    """An observation holds all that its player should see, so each turn starts a conversation."""

    def __init__(self, make: Callable[[], Any], players: int) -> None:
        self._make, self.num_players = make, players

    def reset(self, task: Any) -> Turn:
        self._random_state = random.Random(task["seed"]).getstate()
        with self._own_draws():
            self._env = self._make()
            self._env.reset(num_players=self.num_players, seed=task["seed"])
            return self._turn()

    def step(self, reply: str) -> Turn | GameOver:
        with self._own_draws():
            if not self._env.step(action=reply)[0]:
                return self._turn()
            (rewards, info), players = self._env.close(), range(self.num_players)
        forfeits = [{"forfeited": float(bool(info[player].get("invalid_move")))} for player in players]
        return GameOver([rewards[player] for player in players], forfeits)

    def _turn(self) -> Turn:
        player, observation = self._env.get_observation()
        if not isinstance(observation, str):
            raise ValueError("This variant of the game gives no text. Name it without '-raw'.")
        return Turn(player, observation.strip(), fresh=True)

    @contextmanager
    def _own_draws(self) -> Iterator[None]:
        """TextArena seeds and draws from Python's global generator, which games that run at once would share."""
        with _GLOBAL_GENERATOR:
            outside = random.getstate()
            random.setstate(self._random_state)
            try:
                yield
            finally:
                self._random_state = random.getstate()
                random.setstate(outside)
