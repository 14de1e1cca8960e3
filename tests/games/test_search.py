"""Search, held against exact values and against a plain recursive version of the paper."""

import math

import numpy as np
import pyspiel
import pytest
import torch

import rl
from rl.core.rl_module.spec import Blueprint
from rl.games.network import GameNetwork
from rl.games.search import Search, halving_schedule


def untrained(game, module_class=rl.DefaultRLModule, **options):
    env = rl.OpenSpielEnv(game, egocentric=True)
    blueprint = Blueprint(module_class, env.observation_space, env.action_space, {"fcnet_hiddens": [16], **options})
    return rl.Policy(blueprint, blueprint.build(0).get_state(), seed=0), env


def after(env, moves):
    position = env.game.new_initial_state()
    for move in moves:
        position.apply_action(move)
    return position


def wander(env, count, rng):
    """A position after about `count` random moves, in which a player moves."""
    position = env.game.new_initial_state()
    while count > 0 or position.is_chance_node():
        position, count = position.child(rng.choice(position.legal_actions())), count - 1
        if position.is_terminal():
            return wander(env, 2, rng)
    return position


class Node:
    """One tree, without arrays."""

    def __init__(self, network, position):
        self.network, self.position, self.moves, self.children = network, position, position.legal_actions(), {}
        self.visits, self.totals = np.zeros(len(self.moves)), np.zeros(len(self.moves))
        self.values, self.mover = np.array(position.returns()), position.current_player()
        if self.moves:
            logits, values = network.evaluate([position], [self.mover], network.masks([self.moves]))
            self.logits, self.values = logits[0, self.moves].astype(float), values[0].clip(-1, 1)

    def improved_logits(self):
        tried, prior = self.visits > 0, np.exp(self.logits)
        q, mixed = self.totals / np.maximum(self.visits, 1), self.values[self.mover]
        if tried.any():
            mixed = (mixed + self.visits.sum() * np.average(q[tried], weights=prior[tried])) / (1 + self.visits.sum())
        return self.logits + (50 + self.visits.max()) * 0.1 * np.where(tried, q, mixed)

    def policy(self):
        return torch.tensor(self.improved_logits()).softmax(0).numpy()

    def simulate(self, slot=None):
        if not self.moves:
            return self.values
        slot = np.argmax(self.policy() - self.visits / (1 + self.visits.sum())) if slot is None else slot
        if slot in self.children:
            values = self.children[slot].simulate()
        else:
            self.children[slot] = Node(self.network, self.position.child(self.moves[slot]))
            values = self.children[slot].values
        self.visits[slot] += 1
        self.totals[slot] += values[self.mover]
        return values


@pytest.mark.parametrize("game", ["tic_tac_toe", "breakthrough(rows=5,columns=3)", "othello"])
def test_trees_in_arrays_equal_a_recursive_search(game):
    (policy, env), rng = untrained(game), np.random.default_rng(0)
    positions = [wander(env, count, rng) for count in (2, 3, 5, 6)]
    found = Search(policy.actor, env, 24, max_considered_actions=4, q_scale=0.1)(positions, rng)
    for row, position in enumerate(positions):
        root = Node(GameNetwork(policy.actor, env), position)
        for due in halving_schedule(min(4, len(root.moves)), 24):
            root.simulate(np.argmax(np.where(root.visits == due, root.improved_logits(), -np.inf)))
        best = np.argmax(np.where(root.visits == root.visits.max(), root.improved_logits(), -np.inf))
        assert found.visits[row, root.moves].tolist() == root.visits.tolist()
        assert found.actions[row] == root.moves[best]
        np.testing.assert_allclose(found.probabilities[row, root.moves], root.policy(), atol=1e-4)


def test_sequential_halving_keeps_the_better_half():
    assert halving_schedule(4, 16).tolist() == [0] * 4 + [1] * 4 + [2, 2, 3, 3, 4, 4, 5, 5]
    assert halving_schedule(1, 3).tolist() == [0, 1, 2]


def test_search_wins_blocks_and_forks_for_either_player_with_an_untrained_network():
    policy, env = untrained("tic_tac_toe")
    best = {(0, 3, 1, 4): [2], (0, 3, 1): [2], (0, 3, 1, 4, 8): [5], (0, 4, 8): [1, 3, 5, 7]}
    found = policy.search([after(env, moves) for moves in best], 600)
    assert all(action in wanted for action, wanted in zip(found.actions, best.values()))
    assert found.action_values[0, 2] == found.action_values[2, 5] == 1 and (found.visits.sum(1) == 600).all()


def test_exploring_with_values_that_count_for_nothing_samples_the_policy():
    policy, env = untrained("tic_tac_toe")
    policy.module.pi[-1].bias.data = torch.linspace(-1, 1, 9)
    found = Search(policy.actor, env, 2, q_scale=1e-9)([after(env, [])] * 2000, np.random.default_rng(0), explore=True)
    np.testing.assert_allclose(np.bincount(found.actions) / 2000, found.priors[0], atol=0.03)


def test_a_move_into_chance_has_its_expected_value():
    # Rolling wins unless the die shows 1 or 2. After that, and after stopping, the horizon makes it a draw.
    policy, env = untrained("pig(winscore=3,horizon=3)")

    def exact(position):
        if position.is_chance_node():
            return sum(chance * exact(position.child(move)) for move, chance in position.chance_outcomes())
        values = [exact(position.child(move)) for move in position.legal_actions()]
        return (min if position.current_player() else max)(values) if values else position.returns()[0]

    start = after(env, [])
    found = policy.search([start] * 8, 400)
    assert 0 < exact(start) < 1 and (found.actions == 0).all()
    assert found.action_values[:, 0].mean() == pytest.approx(exact(start.child(0)), abs=0.08)


def test_rewards_on_the_way_count_and_what_was_paid_before_does_not():
    policy, env = untrained("cliff_walking")
    position = after(env, [1, 0])  # Up and right: the cliff is below.
    found = policy.search(position, 32)
    assert found.action_values[0, 3] == -100 and found.actions[0] != 3 and found.values[0, 0] > -20


def test_each_of_three_players_follows_its_own_value():
    policy, env = untrained("pig(winscore=2,players=3)", rl.AlphaZeroModule, num_values=3)
    found = policy.search(after(env, [1, 1, 0, 5]), 16)  # The third player has rolled enough to win.
    assert found.actions[0] == 1 and found.values[0] == pytest.approx([1, -0.5, -0.5], abs=0.1)


@pytest.mark.parametrize(
    ("game", "options", "simulations", "words"),
    [
        ("kuhn_poker", {}, 4, "Use PPO with the preset ppo-equilibrium"),
        ("tic_tac_toe", {"use_lstm": True}, 4, "the policy is recurrent"),
        ("tic_tac_toe", {"module_class": rl.DQNModule}, 4, "needs a value head"),
        ("tic_tac_toe", {}, 0, "simulations is 0"),
        ("tic_tac_toe", {}, math.inf, "simulations is inf"),
    ],
)
def test_what_cannot_be_searched_is_refused(game, options, simulations, words):
    policy, env = untrained(game, **options)
    with pytest.raises(ValueError, match=words):
        policy.search(after(env, []), simulations)


def test_a_policy_takes_the_states_of_the_plain_game_and_of_no_other():
    policy, env = untrained("connect_four")
    plain = pyspiel.load_game("connect_four").new_initial_state().child(3)
    np.testing.assert_array_equal(policy.search(plain, 8).priors, policy.search(after(env, [3]), 8).priors)
    with pytest.raises(ValueError, match="was not trained on"):
        policy.search(pyspiel.load_game("tic_tac_toe").new_initial_state(), 8)
    with pytest.raises(ValueError, match="not finished games"):
        policy.search(after(env, [0, 1] * 3 + [0]), 8)
