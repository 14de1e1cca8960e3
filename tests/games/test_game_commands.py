"""`rl train`, `rl eval` and `rl play` on board games and card games."""

import io
import json
from pathlib import Path

import pytest

import rl
from rl import arena
from rl.algorithms.ppo import best_response
from rl.cli import games
from rl.cli.main import main
from rl.run.results import read_results

QUICK = ["--set", "training.train_batch_size_per_learner=256", "reporting.min_sample_timesteps_per_iteration=0"]


def train(folder, game, *options):
    command = ["train", f"open_spiel:{game}", "--out", str(folder), "--stop-iterations", "2", "--seed", "0"]
    assert main([*command, *options, *QUICK, "env_runners.num_envs_per_env_runner=32"]) == 0
    return str(folder)


def report(capsys, *args):
    capsys.readouterr()
    assert main(["eval", *args, "--json", "--seed", "0"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return train(tmp_path_factory.mktemp("board"), "tic_tac_toe", "--algo", "alphazero")


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    return train(tmp_path_factory.mktemp("cards"), "kuhn_poker")


def test_search_makes_a_weak_network_strong(board, capsys):
    alone, searching = (report(capsys, board, "--episodes", "20", *own) for own in ([], ["--simulations", "100"]))
    assert searching["losses"] == 0 and searching["score"] > alone["score"] and "exploitability" not in alone


@pytest.mark.parametrize(("options", "words"), [([], "policy\n"), (["--simulations", "8"], "search  visits   value")])
def test_play_shows_the_view_of_the_position(board, capsys, monkeypatch, options, words):
    monkeypatch.setattr("sys.stdin", io.StringIO("4\nq\n"))
    assert main(["play", board, *options]) == 0 and words in capsys.readouterr().out


def test_a_card_game_reports_one_exploitability_in_results_and_in_eval(cards, capsys):
    *_, (last, _) = read_results(Path(cards, "result.jsonl"))
    found = report(capsys, cards)
    assert "league" not in last and found["exploitability"] == pytest.approx(last["exploitability"])
    assert found["winnings_interval"][0] < found["winnings"] < found["winnings_interval"][1]
    assert report(capsys, f"{cards}/best", "--against", cards)["exploitability"] <= found["exploitability"]


def test_a_card_game_is_played_by_sampling_and_gives_no_card_away(cards, capsys, monkeypatch):
    modes, act = set(), rl.Policy.act
    monkeypatch.setattr(rl.Policy, "act", lambda *args, **own: modes.add(own["explore"]) or act(*args, **own))
    monkeypatch.setattr("sys.stdin", io.StringIO("1\n1\n"))
    assert main(["play", cards]) == 0 and "policy" not in capsys.readouterr().out
    report(capsys, cards, "--against", cards)
    assert modes == {True}


def test_a_trained_best_response_comes_near_the_exact_one(cards, capsys):
    found = report(capsys, cards, "--response-steps", "20000")
    assert found["best_response_winnings"] == pytest.approx(found["exploitability"], abs=0.1)


def test_a_large_game_gets_a_trained_best_response(tmp_path, capsys, monkeypatch):
    for owner in games, best_response:
        monkeypatch.setattr(owner, "RESPONSE_STEPS", 1)
        monkeypatch.setattr(owner, "RESPONSE_GAMES", 10)
    monkeypatch.setattr(best_response, "RESPONSE_INTERVAL", 2)
    folder = train(tmp_path, "phantom_ttt")
    assert capsys.readouterr().out.count("best response") == 1
    found = report(capsys, folder, "--episodes", "2")
    assert found["exploitability"] is None and -1 <= found["best_response_winnings"] <= 1


def test_a_game_for_one_is_searched_too(tmp_path, capsys):
    folder = train(tmp_path, "catch(rows=4,columns=3)", "--algo", "AlphaZero")
    assert report(capsys, folder, "--simulations", "64", "--episodes", "6")["episode_return_mean"] == 1


def test_what_does_not_fit_a_game_is_refused_with_what_does(board, cards, capsys, tmp_path):
    for command, words in [
        (["eval", cards, "--simulations", "4"], "play without search"),
        (["play", cards, "--simulations", "4"], "play without search"),
        (["eval", board, "--response-steps", "4"], "hidden information"),
        (["train", "open_spiel:kuhn_poker", "--algo", "AlphaZero", "--out", str(tmp_path / "a")], "Use PPO"),
        (["train", "open_spiel:kuhn_poker", "--stop-return", "1", "--out", str(tmp_path / "b")], "means nothing"),
        (["train", "CartPole-v1", "--set", "report_exploitability=true", "--out", str(tmp_path / "c")], "open_spiel"),
    ]:
        assert main(command) == 2 and words in capsys.readouterr().err


def test_games_that_are_searched_side_by_side_end_as_they_do_alone(board, monkeypatch):
    env, policy = rl.OpenSpielEnv("tic_tac_toe", egocentric=True), rl.load_policy(board)
    searches, search, matches = [], policy.search, []
    monkeypatch.setattr(policy, "search", lambda *args: searches.append(args) or search(*args))
    for nodes in 4, 4 * 16:
        monkeypatch.setattr(arena, "NODES_AT_ONCE", nodes)
        players = arena.PolicyPlayer(policy, simulations=4), arena.PolicyPlayer(policy)
        matches.append((arena.play_match(env, *players, 22, seed=0, random_openings=True), len(searches)))
        searches.clear()
    (alone, many), (together, few) = matches
    assert alone == together and alone["wins"] and alone["losses"] and few < many / 3
