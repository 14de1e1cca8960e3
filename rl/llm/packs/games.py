"""OpenSpiel's and TextArena's games as tasks."""

from functools import partial
from typing import Any

from rl.errors import suggest
from rl.llm.games.textarena import TextArenaGame
from rl.llm.packs.common import package, seeded_rows, task_options
from rl.llm.tasks.task import Task


def open_spiel(
    game: str, *, size: int = 1000, validation_size: int = 100, illegal_move: str = "forfeit", **options: Any
) -> Task:
    """A game in OpenSpiel's syntax, such as `connect_four(rows=5)`. `rules` is text to put into each prompt.

    A reply that names no legal move loses the game, or with `illegal_move="random"` plays at random.
    """
    from rl.llm.games.open_spiel import OpenSpielTextGame  # It imports pyspiel.

    own = task_options(options, game.partition("(")[0])
    make = partial(OpenSpielTextGame, game, illegal_move, **options)
    make()
    return Task(**own, **seeded_rows(size, validation_size), game=make)


def textarena(game: str, *, players: int = 2, size: int = 1000, validation_size: int = 100, **options: Any) -> Task:
    """A game of TextArena, such as `TicTacToe-v0`, for that many `players`. Other keywords go to its `make`."""
    arena, known = package("textarena", "textarena"), package("textarena.envs.registration", "textarena").ENV_REGISTRY
    if game not in known:
        raise ValueError(f"TextArena has no game {game!r}.{suggest(game, known)}")
    own = task_options(options, game)
    make = partial(TextArenaGame, partial(arena.make, game, **options), players)
    try:
        make().reset({"seed": 0})
    except AssertionError as error:
        raise ValueError(f"TextArena's {game} does not start with players={players}: {error}") from None
    return Task(**own, **seeded_rows(size, validation_size), game=make)
