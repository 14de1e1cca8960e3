"""Each shortcut in sampling records what the plain way does."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

import rl
from rl.core.rl_module.action_heads import ILLEGAL, SquashedGaussianHead, head_for
from rl.data.recorder import Recorder
from rl.env.cart_pole_vector import CartPoleVector, vector_for
from rl.env.classic_control import MIN_ENVS_FOR_ARRAYS
from rl.env.vector import GymVector
from rl.env_runners.turn_based import TurnCollector
from tests.helpers import MODULE, box, same, small


def sampled(algo, sizes):
    group = algo.env_runner_group
    fragments = [group.sample(size) for size in sizes]
    batches = [{key: vars(samples[key]) for key in samples} for samples in fragments]
    return batches, [(episode.total, episode.length, episode.returns) for episode in group.recent_episodes]


def counted(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(1) or method(*args))
    return calls


@pytest.mark.parametrize("game", ["connect_four", "leduc_poker", "dots_and_boxes", "kuhn_poker(players=3)"])
@pytest.mark.parametrize("options", [{}, {"egocentric": True}])
def test_a_game_in_turns_is_recorded_as_through_step(build, monkeypatch, game, options):
    modules = {"policies": {"a", "b"}, "policy_mapping_fn": lambda agent, episode: "ab"[agent % 2]}
    config = small(f"open_spiel:{game}", env_config=options, num_envs_per_env_runner=3, **modules)
    shortcuts = counted(monkeypatch, TurnCollector, "_play")
    found = sampled(build(config), [7, 100, 3, 100])
    assert shortcuts and found[1]
    shortcuts.clear()
    monkeypatch.setattr(rl.OpenSpielEnv, "_takes_turns", lambda self: False)
    assert same(found, sampled(build(config), [7, 100, 3, 100])) and not shortcuts


def test_a_games_step_is_called_once_it_is_patched(build, monkeypatch):
    algo = build(small("open_spiel:tic_tac_toe"))
    algo.env_runner_group.sample(10)
    steps = counted(monkeypatch, rl.OpenSpielEnv, "step")
    assert algo.env_runner_group.sample(10).env_steps == len(steps)


@pytest.mark.parametrize("envs", [1, 3])
@pytest.mark.parametrize("model", [{}, {"use_lstm": True}])
def test_a_short_fragment_is_cut_as_a_long_one_is(build, monkeypatch, envs, model):
    config, sizes = small(num_envs_per_env_runner=envs, model_config=model), [envs, 2 * envs, 1, 5] * 10
    shortcuts = counted(monkeypatch, Recorder, "_cut_block")
    found = sampled(build(config), sizes)
    assert shortcuts and found[1]
    monkeypatch.setattr(Recorder, "_is_one_block", lambda *_: False)
    assert same(found, sampled(build(config), sizes))


@pytest.mark.parametrize("count", [3, MIN_ENVS_FOR_ARRAYS])
def test_the_quicker_cart_pole_takes_gymnasiums_steps_also_after_an_option_changes(count):
    plain, ours = GymVector(CartPoleVectorEnv(count, 25)), vector_for(CartPoleVectorEnv(count, 25))
    assert type(ours) is CartPoleVector and same(plain.reset([1])[0], ours.reset([1])[0])
    outcomes = set()
    for step, actions in enumerate(np.random.default_rng(1).integers(2, size=(300, count))):
        if step == 200:
            plain.env.gravity = ours.env.gravity = 20.0
        expected = plain.step(actions, set())
        assert same(expected[:3], ours.step(actions, set())[:3])
        outcomes.update(expected[2].values())
    assert outcomes == {True, False}


@pytest.mark.parametrize("head", [head_for(spaces.Discrete(5)), head_for(box(2, 3)), SquashedGaussianHead(box(2))])
def test_log_probs_in_numpy_are_torchs(head):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(200, head.size)).astype("f4") * 0.7
    if not head.log_stds:
        logits[::2, 1] = ILLEGAL
    actions = head.draw(logits, rng)
    expected = head.from_logits(torch.from_numpy(logits)).logp(torch.from_numpy(actions))
    np.testing.assert_allclose(head.log_probs(logits, actions), expected, rtol=1e-3, atol=1e-3)


def test_dqns_recorded_log_probs_are_those_of_its_exploration(build):
    algo = build(small(algo="DQN", epsilon=0.4))
    batch = algo.env_runner_group.sample(200)[MODULE]
    is_greedy = batch["actions"] == batch["action_dist_inputs"].argmax(1)
    assert 0 < is_greedy.sum() < 200
    np.testing.assert_allclose(np.exp(batch["action_logp"]), np.where(is_greedy, 0.8, 0.2), rtol=1e-5)


@pytest.mark.parametrize("change", ["hook", "layer", "memory"])
def test_a_module_that_is_changed_between_fragments_acts_as_changed(build, change):
    group = build(small()).env_runner_group
    group.sample(4)
    (head,) = group.foreach_env_runner(lambda runner: runner.module.pi)
    if change == "hook":
        head.register_forward_hook(lambda layer, inputs, output: output + 100)
    elif change == "layer":
        head[-1] = torch.nn.Linear(8, 2)
        torch.nn.init.constant_(head[-1].bias, 100)
    else:
        head[-1].bias.data = torch.full((2,), 100.0)
    assert group.sample(4)[MODULE]["action_dist_inputs"].min() > 90
