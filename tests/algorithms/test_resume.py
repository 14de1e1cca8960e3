"""N iterations, a save, a new process and M more are N + M unbroken."""

import copy
import hashlib
import json
import random
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.optim.lr_scheduler import ExponentialLR

import rl
from rl.env import snapshot
from rl.metrics import flatten
from rl.run.log import jsonable
from tests.core.rl_module.test_modules import Noisy
from tests.helpers import MODULE, Counter, box, on_runners, same, small, two_poles
from tests.processes import run_forked

LSTM = {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 5}
FILTERS = [rl.MeanStdFilter(), rl.PrevActionsPrevRewards(), rl.FrameStacking(2), rl.RewardScaling()]
REPLAY = {
    "train_batch_size_per_learner": 16,
    "env_steps_per_update": 37,
    "num_steps_sampled_before_learning_starts": 40,
    "training_intensity": 1.5,
    "n_step": 3,
    "replay_buffer_config": {"capacity": 100, "type": "prioritized"},
}


class Walk(Counter):
    """Offers its state, and draws from its own generator and from the global ones."""

    observation_space = box(4)

    def observe(self):
        return self.np_random.normal(self.t, size=4)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, action * self.np_random.random() + random.random() + np.random.random(), *rest

    def get_state(self):
        return self.t

    def set_state(self, state):
        self.t = state


class Tally(rl.Callbacks):
    def on_episode_step(self, *, episode, **kwargs):
        episode.custom_data["steps"] = episode.custom_data.get("steps", 0) + 1

    def on_episode_end(self, *, episode, metrics_logger, **kwargs):
        metrics_logger.log_value("tally", episode.custom_data["steps"] + len(str(episode.get_rewards())))


def against(opponents):
    return lambda agent, episode: "main" if agent == episode.id_ % 2 else random.choice(opponents)


class OwnLeague(rl.Callbacks):
    snapshots = 0

    def get_state(self):
        return self.snapshots

    def set_state(self, state):
        self.snapshots = state

    def on_train_result(self, *, algorithm, **kwargs):
        self.snapshots += 1
        name, weights = f"v{self.snapshots}", algorithm.get_weights()
        opponents = [key for key in weights if key != "main"] + [name]
        algorithm.add_module(name, weights=weights["main"], new_agent_to_module_mapping_fn=against(opponents))


def league(game, algo, **settings):
    config = small(f"open_spiel:{game}", algo, num_envs_per_env_runner=6, **settings)
    return config.self_play(snapshot_interval=1, max_league_size=1, self_play_ratio=0.2)


CASES = {
    "PPO": lambda: small(
        num_envs_per_env_runner=9,
        minibatch_size=16,
        num_epochs=2,
        lr_schedulers=partial(ExponentialLR, gamma=0.9),
        evaluation_interval=2,
        evaluation_duration=3,
    ),
    "IMPALA": lambda: small("Acrobot-v1", "IMPALA", env_to_module_connector=FILTERS, lr=[[0, 1e-3], [400, 0]]),
    "APPO": lambda: small("Pendulum-v1", "APPO", model_config=LSTM, use_kl_loss=True, num_envs_per_env_runner=3),
    "DQN": lambda: small(algo="DQN", env_to_module_connector=FILTERS, **REPLAY),
    "SAC": lambda: small("Pendulum-v1", "SAC", env_to_module_connector=FILTERS, **REPLAY),
    "BC": lambda: small(None, "BC", env_to_module_connector=rl.MeanStdFilter()),
    "MARWIL": lambda: small(algo="MARWIL", model_config=LSTM, evaluation_interval=2, evaluation_duration=2),
    "whole episodes": lambda: small("FrozenLake-v1", batch_mode="complete_episodes"),
    "own env, dropout": lambda: small(Walk, rl_module_spec=rl.RLModuleSpec(Noisy), record_infos=True).callbacks(Tally),
    "two agents": lambda: two_poles(model_config={"centralized_critic": True}, env_to_module_connector=FILTERS),
    "league": lambda: league("connect_four", "APPO", model_config=LSTM, env_config={"random_opening": 2}),
    "league of DQN, chance": lambda: league("leduc_poker", "DQN", **REPLAY).callbacks(Tally),
    "simultaneous league": lambda: league("goofspiel(num_cards=5)", "PPO"),
    "own league": lambda: small(
        "open_spiel:tic_tac_toe",
        num_envs_per_env_runner=8,
        policies={"main": None, "random": rl.RLModuleSpec(rl.RandomRLModule)},
        policy_mapping_fn=against(["random"]),
        policies_to_train=["main"],
    ).callbacks(OwnLeague),
}


def trained(algo, iterations):
    """All results but times, and a digest of all that the learners hold."""
    results = [{"/".join(map(str, k)): v for k, v in flatten(jsonable(algo.train()))} for _ in range(iterations)]
    state = json.dumps(jsonable(algo.get_state()["learner_group"]), sort_keys=True)
    timeless = [{key: value for key, value in result.items() if "time_" not in key} for result in results]
    return [*timeless, hashlib.sha256(state.encode()).hexdigest()]


def configured(case, folder):
    config = CASES[case]()
    return config.offline_data(input_=f"{folder}/episodes") if case in ("BC", "MARWIL") else config


def resume_all(folder):
    outcomes = {}
    for case in CASES:
        for saved_at in (1, 3):
            with configured(case, folder).build() as algo:
                algo.restore(f"{folder}/{case}/{saved_at}")
                outcomes[f"{case}/{saved_at}"] = trained(algo, 5 - saved_at)
    print(json.dumps(outcomes))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    with small(train_batch_size_per_learner=250).offline_data(output=folder / "episodes").build() as algo:
        algo.train()
    return folder


@pytest.fixture(scope="module")
def resumed(folder):
    for case in CASES:
        with configured(case, folder).build() as algo:
            for _ in range(3):
                algo.train()
                algo.save(folder / case / str(algo.iteration))
    return json.loads(run_forked("-c", f"from {__name__} import resume_all; resume_all({str(folder)!r})"))


@pytest.mark.parametrize("case", CASES)
def test_a_run_resumed_in_a_new_process_is_the_unbroken_one(build, folder, resumed, case):
    unbroken = trained(build(configured(case, folder)), 5)
    assert resumed[f"{case}/1"] == unbroken[1:]
    assert resumed[f"{case}/3"] == unbroken[3:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [spec.id for spec in gym.registry.values() if "classic_control" in str(spec.entry_point) or spec.name == "Taxi"]
    + ["Blackjack-v1", "CliffWalkingSlippery-v1", "FrozenLake8x8-v1"],
)
def test_a_snapshot_holds_all_of_a_gymnasium_env(name):
    def play(env, steps):
        env.action_space.seed(0)
        seen = []
        for _ in range(steps):
            seen.append(env.step(env.action_space.sample())[:4])
            if any(seen[-1][2:]):
                seen.append(env.reset()[0])
        return seen

    first, second = (gym.make(name, max_episode_steps=30) for _ in range(2))
    first.reset(seed=1), second.reset(seed=2)
    play(first, 47)
    snapshot.put_back(second, copy.deepcopy(snapshot.take(first)))
    assert same(play(first, 70), play(second, 70))


def test_without_the_envs_state_episodes_restart_and_all_else_is_kept(build, tmp_path):
    config = small(Counter, env_config={"length": 100}, env_to_module_connector=rl.MeanStdFilter())
    saved, restored = build(config), build(config)
    saved.train()
    restored.train()
    restored.restore(saved.save(tmp_path))
    assert same(saved.get_state()["learner_group"], restored.get_state()["learner_group"])
    assert on_runners(restored)[0][MODULE]["connectors.0.count"] == saved.get_module().connectors[0].count > 0
    assert [algo.env_runner_group.sample(2)[MODULE]["t"].tolist() for algo in (saved, restored)] == [[32, 32], [0, 0]]


@pytest.mark.parametrize("change", [{"seed": 1}, {"num_envs_per_env_runner": 4}])
def test_with_another_seed_or_runner_episodes_restart_and_are_not_the_runs_first_again(build, tmp_path, change):
    def first_observations(algo):
        batch = algo.env_runner_group.sample(4)[MODULE]
        return {tuple(obs) for obs in batch["obs"][batch["t"] == 0]}

    saved, config = build(small()), small(**change)
    saved.train()
    restored = build(config)
    restored.restore(saved.save(tmp_path))
    found = first_observations(restored)
    assert len(found) == config.num_envs_per_env_runner and not found & first_observations(build(config))


@pytest.mark.parametrize("algo", ["IMPALA", "APPO", "DQN", "SAC", "BC", "MARWIL"])
def test_with_a_rate_of_0_a_restored_algorithm_changes_no_parameter(build, folder, tmp_path, algo):
    config = configured(algo, folder)
    saved = build(config)
    for _ in range(3):
        saved.train()
    rates = {name: 0.0 for name in config.declared_settings() if name.endswith("lr")}
    with rl.Algorithm.from_checkpoint(saved.save(tmp_path), **rates) as frozen:
        assert frozen.train()["learners"][MODULE]["num_module_steps_trained"] > 0
        assert all(map(torch.equal, frozen.get_module().parameters(), saved.get_module().parameters()))
