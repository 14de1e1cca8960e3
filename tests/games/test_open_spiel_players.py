"""A loaded policy's probabilities, its OpenSpiel forms, and its exploitability."""

import numpy as np
import pyspiel
import pytest
import torch
from open_spiel.python.algorithms import exploitability

import rl
from rl.games.exploitability import GameTree, why_not_exact
from rl.games.network import GameNetwork
from tests.games.test_search import after, untrained


def opinionated(game, **options):
    policy, env = untrained(game, **options)
    policy.module.pi[-1].weight.data *= 100
    return policy, env


@pytest.mark.parametrize("options", [{}, {"use_lstm": True}])
def test_probabilities_are_those_of_sampling_and_leave_the_memory_alone(options):
    policy, env = opinionated("tic_tac_toe", **options)
    env.reset(seed=0)
    batch = [env.step({0: 4})[0][1]] * 3000
    first, again = policy.action_probabilities(batch), policy.action_probabilities(batch)
    assert first.shape == (3000, 9) and first[0, 4] == 0 and (first == again).all()
    np.testing.assert_allclose(np.bincount(policy.act(batch, explore=True)) / 3000, first[0], atol=0.03)
    policy.reset()
    np.testing.assert_allclose(policy.action_probabilities(batch[0]), first[0], atol=1e-6)


@pytest.mark.parametrize("game", ["kuhn_poker", "kuhn_poker(players=3)"])
def test_exploitability_equals_that_of_open_spiels_python_code(game):
    policy, env = opinionated(game)
    seats = len(env.possible_agents)
    expected = exploitability.nash_conv(env.game, policy.to_open_spiel_policy(game)) / seats
    assert GameTree(env).exploitability([GameNetwork(policy.actor, env)] * seats) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("game", "known"), [("kuhn_poker", 0.458333), ("leduc_poker", 2.373611)])
def test_uniform_play_has_its_known_exploitability(game, known):
    policy, env = untrained(game)
    policy.module.pi[-1].weight.data.zero_()
    assert GameTree(env).exploitability([GameNetwork(policy.actor, env)] * 2) == pytest.approx(known, abs=1e-5)


def test_a_simultaneous_game_is_solved_in_turns():
    policy, env = untrained("matrix_rps")
    policy.module.pi[-1].weight.data.zero_()
    policy.module.pi[-1].bias.data = torch.tensor([0.6, 0.3, 0.1]).log()
    assert GameTree(env).exploitability([GameNetwork(policy.actor, env)] * 2) == pytest.approx(0.5, abs=1e-6)
    policy, env = opinionated("goofspiel(num_cards=3,imp_info=True)")
    assert 0 < GameTree(env).exploitability([GameNetwork(policy.actor, env)] * 2) <= 1


def test_a_large_game_is_refused_without_walking_it():
    assert "histories" in why_not_exact(rl.OpenSpielEnv("phantom_ttt"))
    with pytest.raises(ValueError, match="trains a best response instead"):
        GameTree(rl.OpenSpielEnv("dark_hex"))


def test_a_bot_plays_in_open_spiels_own_loop():
    policy, env = untrained("tic_tac_toe")
    bots = [policy.to_open_spiel_bot("tic_tac_toe", simulations=100), pyspiel.make_uniform_random_bot(1, 0)]
    assert sum(pyspiel.evaluate_bots(after(env, []), bots, seed)[0] for seed in range(5)) >= 4
    policy, env = opinionated("kuhn_poker")
    bot, dealt = policy.to_open_spiel_bot(env.game), after(env, [0, 1])
    chance = policy.to_open_spiel_policy(env.game).action_probabilities(dealt)[1]
    assert 0.05 < chance < 0.95 and np.mean([bot.step(dealt) for _ in range(400)]) == pytest.approx(chance, abs=0.08)
