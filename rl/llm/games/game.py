"""The interface of a text game."""

import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rl.llm.tasks.env import Message


class Turn(NamedTuple):
    """`player` is to move, and is told `prompt`: text, or the new messages. No other player sees it.

    It is added to that player's conversation, or with `fresh` starts another, which suits a prompt that says it all.
    """

    player: int
    prompt: str | Sequence[Message]
    fresh: bool = False


class GameOver(NamedTuple):
    """Each player's reward, and for each player any numbers to report."""

    rewards: Sequence[float]
    metrics: Sequence[Mapping[str, float]] | None = None


class TextGame:
    """One game between the players 0, 1, …: each gets a new instance. The methods may be async, or plain.

    A game that defines `random_move()`, which returns a legal reply for the player to move, has a random player as its
    first opponent. In any other game, the model as it was loaded takes that place.
    """

    num_players: int = 2
    rng: random.Random  # Seeded for each game, before `reset`.

    async def reset(self, task: Any) -> Turn:
        """The first turn. `task` is a row of the task's data."""
        raise NotImplementedError(f"{type(self).__name__} must define reset(task).")

    async def step(self, reply: str) -> Turn | GameOver:
        """Take what the player to move has said. The game decides what an illegal move costs."""
        raise NotImplementedError(f"{type(self).__name__} must define step(reply).")

    async def close(self) -> None:
        """Called once, however the game ended."""
