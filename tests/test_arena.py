from functools import cache

import numpy as np
import pyspiel
import pytest

import rl
from rl.arena import MCTSPlayer, PolicyPlayer, RandomPlayer, play_match
from rl.cli.main import main

GAME = pyspiel.load_game("tic_tac_toe")


@cache
def value(board):
    """For the player to move on `board`, which is nine of x, o and a dot."""
    lines = [board[:3], board[3:6], board[6:], board[::3], board[1::3], board[2::3], board[::4], board[2:7:2]]
    if "xxx" in lines or "ooo" in lines:
        return -1
    return max(move_values(board).values(), default=0)


def move_values(board):
    mark = "xo"[board.count("x") - board.count("o")]
    return {cell: -value(board[:cell] + mark + board[cell + 1 :]) for cell in range(9) if board[cell] == "."}


class Perfect:
    """Picks at random among its best moves."""

    def __init__(self):
        self.rng, self.seats = np.random.default_rng(0), set()

    def new_game(self):
        pass

    def move(self, env, agent, obs, info, reward):
        self.seats.add(agent)
        values = move_values(env.render().replace("\n", ""))
        return int(self.rng.choice([cell for cell in values if values[cell] == max(values.values())]))


def test_a_match_counts_results_from_the_players_side_in_both_seats():
    env, perfect = rl.OpenSpielEnv(GAME), Perfect()
    won, lost = play_match(env, perfect, RandomPlayer(0), 60, 0), play_match(env, RandomPlayer(0), Perfect(), 60, 0)
    assert won["losses"] == lost["wins"] == 0 and min(won["wins"], lost["losses"]) > 45 and perfect.seats == {0, 1}
    assert won["score"] == (won["wins"] + won["draws"] / 2) / 60
    assert play_match(env, Perfect(), Perfect(), 20, 0)["draws"] == 20


def test_random_openings_vary_the_games_and_favour_neither_side():
    report = play_match(rl.OpenSpielEnv(GAME), Perfect(), Perfect(), 60, 0, random_openings=True)
    assert report["wins"] == report["losses"] > 0 < report["draws"]


def test_mcts_refuses_a_game_in_which_it_would_see_hidden_cards():
    with pytest.raises(ValueError, match="nothing hidden"):
        MCTSPlayer(rl.OpenSpielEnv("kuhn_poker"), 10, 0)


@pytest.mark.large
@pytest.mark.timeout(900)
def test_self_play_learns_never_to_lose_at_tic_tac_toe(tmp_path):
    assert (
        main(["train", "open_spiel:tic_tac_toe", "--stop-steps", "1000000", "--seed", "0", "--out", str(tmp_path)]) == 0
    )
    env, player = rl.OpenSpielEnv(GAME, egocentric=True), PolicyPlayer(rl.load_policy(tmp_path))
    report = play_match(env, player, Perfect(), 1000, 0)
    print(report)
    assert report["losses"] == 0
