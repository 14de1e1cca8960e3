import asyncio
import random

import pytest

from rl.llm import GameOver
from rl.llm.games.open_spiel import OpenSpielTextGame


def play(name, replies=(), seed=0, **options):
    """Every turn and the end. After the `replies`, the players move at random."""

    async def run():
        game, left = OpenSpielTextGame(name, **options), list(replies)
        game.rng = random.Random(seed)
        turns = [await game.reset(None)]
        while not isinstance(turns[-1], GameOver):
            turns.append(await game.step(left.pop(0) if left else await game.random_move()))
        return turns

    return asyncio.run(run())


@pytest.mark.parametrize(
    "name", ["tic_tac_toe", "connect_four", "kuhn_poker(players=3)", "matrix_rps", "goofspiel(num_cards=3)", "catch"]
)
def test_random_moves_are_legal_to_the_end(name):
    over = play(name)[-1]
    assert {each["illegal_moves"] for each in over.metrics} == {0}


def test_a_move_is_its_last_bracketed_number_or_its_whole_name():
    assert play("tic_tac_toe", ["Not [8] but [ 0 ].", "3", "x(0,1)", "[4]", " [2]\n"])[-1].rewards == [1, -1]


def test_an_illegal_move_forfeits_or_plays_at_random():
    assert play("tic_tac_toe", ["[4]", "[4]"])[-1] == ([1, -1], [{"illegal_moves": 0}, {"illegal_moves": 1}])
    assert len(play("tic_tac_toe", ["no idea"], illegal_move="random")) > 5


def test_a_player_sees_neither_hidden_cards_nor_a_simultaneous_move():
    assert len({play("kuhn_poker", seed=seed)[0].prompt for seed in range(40)}) == 3
    assert len({play("matrix_rps", [f"[{move}]"])[1].prompt for move in range(3)}) == 1
