import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch

import rl
from rl.offline import Episode, EpisodeWriter
from rl.offline.dataset import Dataset
from rl.offline.stream import Share
from tests.algorithms.test_off_policy import Recall
from tests.helpers import MODULE, OFFLINE, Counter, all_finite, box, record, same, sharpen, small

TWO = gym.spaces.Discrete(2)


def numbered(folder, files, episodes, length=4, width=1):
    """Every row observes a number of its own."""
    for file in range(files):
        with EpisodeWriter(folder, box(width), TWO) as writer:
            for number in range(file * episodes, (file + 1) * episodes):
                obs = np.arange(number * length, (number + 1) * length + 1, dtype="f4")[:, None].repeat(width, 1)
                writer.add(Episode(obs, np.zeros(length, int), np.ones(length, "f4"), True, number))
    return folder


def rows(algo, count):
    return algo.env_runner_group.sample(count)[MODULE]["obs"][:, 0].tolist()


@pytest.mark.parametrize("window", [1, 5000, 1 << 20])
def test_each_pass_has_every_row_once_in_a_new_order_and_resumes_anywhere(build, tmp_path, window):
    config = small(None, "BC", input_=numbered(tmp_path, 4, 3), holdout_share=0, rollout_fragment_length=2)
    algo, states, batches = build(config.offline_data(input_shuffle_bytes=window)), [], []
    for _ in range(12):
        states.append(algo.env_runner_group.get_state())
        batches.append(rows(algo, 12))
    first, second, third = np.reshape(batches, (3, 48)).tolist()
    assert sorted(first) == sorted(second) == sorted(third) == list(range(48)) and first != second != third
    other = build(config.debugging(seed=1))
    for index in range(10):
        other.env_runner_group.set_state(states[index])
        assert [rows(other, 12) for _ in range(3)] == batches[index : index + 3]


@pytest.mark.parametrize("files", [1, 12])
def test_readers_shares_and_the_held_out_episodes_divide_the_data(tmp_path, files):
    data = Dataset(inputs=numbered(tmp_path, files, 60 // files))
    data = Dataset(inputs=tmp_path, spaces=data.own_spaces())
    shares = [Share(index=i, count=3, holdout_share=0.2) for i in range(3)] + [Share(holdout_share=0.2, held_out=True)]
    ids = [[found.episode.id_ for found in share.episodes(data)] for share in shares]
    assert list(map(len, ids)) == [16, 16, 16, 12] and sorted(np.concatenate(ids)) == list(range(60))


def test_memory_does_not_grow_with_the_data(build, tmp_path):
    numbered(tmp_path, files=2, episodes=150, length=50, width=1000)  # 60 MB of observations.
    algo = build(small(None, "BC", input_=tmp_path, input_shuffle_bytes=1 << 20, holdout_share=0))
    tracemalloc.start()
    try:
        seen = {row for _ in range(60) for row in rows(algo, 250)}
        assert len(seen) == 15_000 and tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "settings",
    [
        {"model_config": {"use_lstm": True, "fcnet_hiddens": [8]}},
        {"env_to_module_connector": [rl.FrameStacking(3), rl.PrevActionsPrevRewards(2, 2)]},
    ],
)
def test_a_reader_gives_the_batch_that_a_runner_would_have(build, tmp_path, settings):
    options = {"env_config": {"max_episode_steps": 12}, **settings}
    with small("Pendulum-v1", output=tmp_path, batch_mode="complete_episodes", **options).build() as algo:
        weights = algo.get_weights()
        weights[MODULE]["log_std"] -= 3  # An action that the env clips is recorded as clipped.
        algo.set_weights(weights)
        played = algo.env_runner_group.sample(48)[MODULE]
    clone = build(small("Pendulum-v1", "BC", input_=tmp_path, **options))
    clone.set_weights(weights)
    found = clone.env_runner_group.sample(len(played))[MODULE]
    assert sorted(found.episode_ids) == sorted(played.episode_ids)
    for index, episode_id in enumerate(found.episode_ids):
        other = played.episode_ids.tolist().index(episode_id)
        own, expected = found.segments(index, index + 1), played.segments(other, other + 1)
        expected.columns = {name: expected[name] for name in own}
        torch.testing.assert_close((own.columns, own.last), (expected.columns, expected.last), atol=1e-5, rtol=0)


class Bandit(gym.Env):
    """Pays for action 1, which the recordings take a third of the time."""

    observation_space, action_space = box(1), TWO

    def reset(self, *, seed=None, options=None):
        return np.ones(1, "f4"), {}

    def step(self, action):
        return np.ones(1, "f4"), float(action), True, False, {}


@pytest.mark.parametrize(("algo", "expected"), [("BC", 0), ("MARWIL", 1)])
def test_bc_takes_the_common_action_and_marwil_the_better_one(build, tmp_path, algo, expected):
    (tmp_path / "log.csv").write_text("obs,actions,rewards,terminateds\n" + "1,0,0,1\n1,0,0,1\n1,1,1,1\n" * 20)
    own = {"moving_average_sqd_adv_norm_update_rate": 0.5} if algo == "MARWIL" else {}
    trained = build(small(Bandit, algo, input_=tmp_path, lr=0.03, num_epochs=30, evaluation_interval=1, **own))
    result = trained.train()
    assert result["evaluation"]["env_runners"]["episode_return_mean"] == expected
    assert result["env_runners"]["episode_return_mean"] == expected


@pytest.mark.parametrize(("end", "low", "high"), [("truncated", 9.5, 10.5), ("terminated", 2, 4.2), ("both", 2, 4.2)])
def test_marwils_values_bootstrap_at_a_time_limit_only(build, tmp_path, end, low, high):
    record(small(Counter, env_config={"length": 5, "end": end, "constant": True}), tmp_path)
    algo = build(small(None, "MARWIL", input_=tmp_path, gamma=0.9, lr=0.05, num_epochs=8))
    for _ in range(14):
        algo.train()
    assert low < algo.get_module().compute_values({"obs": torch.ones(1, 1)}).item() < high


def test_marwil_stays_finite_with_rare_huge_rewards(build, tmp_path):
    np.savez(tmp_path / "a.npz", obs=np.ones((99, 1)), actions=[0] * 99, rewards=[0] * 98 + [1e6], terminateds=[1] * 99)
    algo = build(small(Bandit, "MARWIL", input_=tmp_path, minibatch_size=16))
    assert [algo.train()["learners"][MODULE]["num_non_finite_gradients_skipped"] for _ in range(3)] == [0] * 3
    assert all_finite(algo.get_weights())


def test_a_recurrent_clone_remembers(build, tmp_path):
    with EpisodeWriter(tmp_path, Recall.observation_space, TWO) as writer:
        for cue in 0, 1:
            writer.add(Episode(np.eye(2)[[cue] * 4] * [[1], [0], [0], [0]], np.array([0, 0, cue]), np.zeros(3), True))
    model = {"use_lstm": True, "fcnet_hiddens": [8], "lstm_cell_size": 8}
    algo = build(small(Recall, "BC", input_=tmp_path, model_config=model, lr=0.05, num_epochs=40))
    algo.train()
    assert algo.evaluate()["env_runners"]["episode_return_mean"] == 1


def test_evaluation_from_data_alone_uses_episodes_that_are_never_trained_on(build, tmp_path):
    algo = sharpen(build(small(None, "BC", input_=numbered(tmp_path / "data", 1, 20))))
    held_out = torch.tensor(sorted(set(range(80)) - set(rows(algo, 500))), dtype=torch.float32)
    log_probs = algo.get_module().forward_inference({"obs": held_out[:, None]})["action_dist_inputs"].log_softmax(1)
    found = algo.evaluate()["env_runners"]
    assert (len(held_out), found["num_episodes_read"]) == (8, 2)
    assert found["action_logp_mean"] == pytest.approx(log_probs[:, 0].mean().item(), abs=1e-6)
    assert found["module_action_accuracy"] == {MODULE: (log_probs.argmax(1) == 0).float().mean().item()}

    others = {"input_": numbered(tmp_path / "other", 1, 3)}
    algo = build(small(Bandit, "BC", input_=tmp_path / "data", evaluation_config=others))
    assert len(set(rows(algo, 80))) == 80 and algo.evaluate()["env_runners"]["num_episodes_read"] == 3


@pytest.mark.parametrize("algo", OFFLINE)
def test_a_resumed_run_is_the_unbroken_one_and_evaluates_without_its_data(build, tmp_path, algo):
    data = record(small(), tmp_path / "data")
    saved = build(small(algo=algo, input_=data, minibatch_size=16, env_to_module_connector=rl.MeanStdFilter()))
    saved.train()
    with rl.Algorithm.from_checkpoint(saved.save(tmp_path / "checkpoint")) as restored:
        assert all(same(saved.train()["learners"], restored.train()["learners"]) for _ in range(5))
        assert same(saved.get_weights(), restored.get_weights())
    data.rename(tmp_path / "gone")
    with rl.Algorithm.from_checkpoint(tmp_path / "checkpoint") as restored:
        assert restored.evaluate()["env_runners"]["num_episodes"] == 10
        with pytest.raises(ValueError, match="There is no data at"):
            restored.train()


@pytest.mark.parametrize(
    ("env", "algo", "settings", "message"),
    [
        (Bandit, "BC", {"input_": None}, r"Set offline_data\(input_="),
        (None, "BC", {}, "do not state their spaces"),
        (None, "BC", {"observation_space": box(1)}, "Give both"),
        (None, "BC", {"observation_space": box(1), "action_space": TWO}, "no episode to train on"),
        (Bandit, "BC", {"output": "somewhere"}, "in evaluation_config"),
        (Bandit, "BC", {"gamma": 0.5}, "does not apply"),
        (Bandit, "BC", {"input_read_schema": {"action": "a"}}, "Did you mean 'actions'"),
        (Bandit, "BC", {"model_config": {"use_lstm": True}}, "recurrent module.* needs to know where episodes end"),
        (Bandit, "MARWIL", {}, "no column 'rewards' for rewards"),
        (Bandit, "MARWIL", {"input_read_schema": {"rewards": "gain"}}, "'done' may mean a termination or a time limit"),
        ("CartPole-v1", "BC", {}, r"line 2: 'obs' has the shape \(\), but must have \(4,\)"),
    ],
)
def test_what_could_not_work_is_refused(build, tmp_path, env, algo, settings, message):
    (tmp_path / "log.csv").write_text("obs,actions,gain,done\n1,0,1,0\n")
    with pytest.raises(ValueError, match=message):
        build(small(env, algo, **{"input_": tmp_path, **settings})).train()
