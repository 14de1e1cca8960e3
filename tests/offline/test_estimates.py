"""Estimates of a policy's return, on a small MDP whose true values are known."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch

import rl
from rl.cli.main import main
from rl.offline import Episode, EpisodeWriter, estimate_return, fitted_q, read_episodes
from rl.offline.importance import weighted_returns
from tests.helpers import MODULE, record, small

STATES, LIMIT, GAMMA, SLIP = 3, 5, 0.9, 0.2


class Ladder(gym.Env):
    """Action 1 climbs unless it slips, and pays 2 and ends at the top. Action 0 pays 0.1 and goes to the bottom."""

    observation_space, action_space = gym.spaces.Discrete(STATES), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        self.state = self.state + (self.np_random.random() > SLIP) if action else 0
        top = self.state == STATES
        return self.state % STATES, 2.0 * top + 0.1 * (not action), top, self.t == LIMIT and not top, {}


def true_value(climbs):
    values = np.zeros(STATES)
    for _ in range(LIMIT):
        climbing = (1 - SLIP) * np.append(GAMMA * values[1:], 2) + SLIP * GAMMA * values
        values = climbs * climbing + (1 - climbs) * (0.1 + GAMMA * values[0])
    return values[0]


def climber(folder, climbs, **settings):
    """The checkpoint of a policy that climbs with this chance."""
    with small(Ladder, gamma=GAMMA, model_config={"fcnet_hiddens": []}, **settings).build() as algo:
        head = {"pi.0.weight": torch.zeros(2, STATES), "pi.0.bias": torch.tensor([1 - climbs, climbs]).log()}
        algo.set_weights({MODULE: algo.get_weights()[MODULE] | head})
        if settings:
            algo.evaluate()
        return algo.save(folder)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ladder")
    recording = {"output": folder / "episodes", "explore": True}
    climber(folder / "behavior", 0.6, evaluation_duration=600, evaluation_config=recording)
    return folder / "episodes"


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr(fitted_q, "LEAST_STEPS", 600)


def test_an_evaluation_that_samples_records_its_log_probs(data):
    episode = next(read_episodes(data))
    np.testing.assert_allclose(np.exp(episode.action_logp), np.where(episode.actions, 0.6, 0.4), rtol=1e-5)


CHANCES = 0.3, 0.7, 0.9


@pytest.fixture(scope="module")
def reports(data, tmp_path_factory):
    policies = [rl.load_policy(climber(tmp_path_factory.mktemp("climber"), chance)) for chance in CHANCES]
    return [estimate_return(policy, data, gamma=GAMMA, explore=True) for policy in policies]


@pytest.mark.parametrize("method", ["fqe", "wis"])
def test_the_estimates_cover_the_true_values(reports, method):
    for chance, report in zip(CHANCES, reports):
        low, high = report[method]["confidence_interval"]
        assert low < true_value(chance) < high


@pytest.mark.parametrize("method", ["fqe", "wis"])
def test_the_estimates_are_tight_and_rank_three_policies(reports, method):
    assert all(np.ptp(report[method]["confidence_interval"]) < 0.35 for report in reports)
    assert np.argsort([report[method]["value"] for report in reports]).tolist() == [0, 1, 2]
    low, high = reports[0]["behavior"]["confidence_interval"]
    assert low < true_value(0.6) < high and true_value(0.3) < true_value(0.7) < true_value(0.9)


def test_the_command_judges_the_greedy_policy(data, tmp_path, capsys, briefly):
    assert main(["eval", climber(tmp_path, 0.7), "--data", str(data), "--json", "--trust"]) == 0
    report = json.loads(capsys.readouterr().out)
    for method in "fqe", "wis":
        low, high = report[method]["confidence_interval"]
        assert low < true_value(1.0) < high


def test_importance_sampling_equals_its_formula():
    rng = np.random.default_rng(0)
    log_ratios, rewards = ([rng.normal(size=length) for length in (3, 1, 5, 3, 2)] for _ in range(2))
    log_ratios[3][1], counts = -np.inf, rng.random((2, 5))
    weights = np.exp([np.pad(own, (0, 5 - len(own))).cumsum() for own in log_ratios])
    paid = np.array([np.pad(own, (0, 5 - len(own))) for own in rewards])
    expected = (counts @ (weights * paid) / (counts @ weights)) @ 0.5 ** np.arange(5)
    values, effective = weighted_returns(log_ratios, rewards, 0.5, counts)
    np.testing.assert_allclose(values, expected)
    assert effective == pytest.approx(weights[:, -1].sum() ** 2 / np.square(weights[:, -1]).sum())


class Lever(gym.Env):
    """Pays the action of its one step."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f4"), {}

    def step(self, action):
        return np.zeros(1, "f4"), float(action[0]), True, False, {}


def test_continuous_actions_that_are_clipped_to_their_bounds(build, tmp_path, briefly):
    record(small(Lever), tmp_path / "data", 1000)
    algo = build(small(Lever))
    algo.set_weights({MODULE: algo.get_weights()[MODULE] | {"pi.0.bias": torch.tensor([0.7])}})
    policy = rl.load_policy(algo.save(tmp_path / "saved"))
    truth = np.clip(2 + 2 * np.random.default_rng(0).normal(0.7, 1, 10**6), 0, 4).mean()
    report = estimate_return(policy, tmp_path / "data", explore=True)
    assert [report[method]["value"] for method in ("fqe", "wis")] == pytest.approx([truth] * 2, abs=0.1)


def test_without_log_probs_it_says_so_and_still_fits(tmp_path, briefly):
    with EpisodeWriter(tmp_path / "data", Ladder.observation_space, Ladder.action_space) as writer:
        for number in range(4):
            writer.add(Episode(np.zeros(2, int), np.array([number % 2]), np.float32([number % 2]), True, number))
    report = estimate_return(rl.load_policy(climber(tmp_path / "saved", 0.9)), tmp_path / "data")
    assert "no column action_logp" in report["wis"]["reason"] and report["fqe"]["value"] == pytest.approx(1, abs=0.02)
