"""IQL, CQL and TD3+BC: what they learn from, and going on online."""

import gymnasium as gym
import numpy as np
import pytest

import rl
from rl.offline import Episode, EpisodeWriter
from tests.algorithms.families import OFFLINE_Q, config_for, small
from tests.algorithms.test_off_policy import learner_of
from tests.algorithms.test_replay_learners import watched
from tests.helpers import MODULE, Counter, box, same

LEVER, CHOICES = gym.spaces.Box(-2, 2, (1,)), gym.spaces.Discrete(2)


@pytest.mark.parametrize(
    ("algo", "space"), [*((algo, LEVER) for algo in OFFLINE_Q), ("IQL", CHOICES), ("CQL", CHOICES)]
)
def test_the_rarer_action_is_preferred_where_it_pays_a_step_later(build, tmp_path, algo, space):
    with EpisodeWriter(tmp_path / "data", box(1), space) as writer:
        for number in range(50):
            good = number % 5 < 2
            action = np.float32([1 if good else -1]) if space is LEVER else int(good)
            obs = np.float32([[0], [1 if good else -1], [0]])
            writer.add(Episode(obs, np.array([action] * 2), np.float32([0, 5 * good]), True, number))
    rates = {name: 0.02 for name in rl.AlgorithmConfig(algo).declared_settings() if name.endswith("lr")}
    own = {"min_q_weight": 0.5, "num_actions": 2, "initial_alpha": 0.1} if algo == "CQL" else {}
    config = small(
        None, algo, input_=tmp_path / "data", holdout_share=0, tau=0.3, training_intensity=60, **rates, **own
    )
    trained = build(config.rl_module(model_config={"fcnet_hiddens": [16]}))
    trained.train(), trained.train()
    assert rl.load_policy(trained.save(tmp_path / "saved")).act([0.0]) > 0


@pytest.mark.parametrize("algo", OFFLINE_Q)
def test_an_offline_checkpoint_goes_on_online_with_each_row_of_its_data_once(build, tmp_path, algo):
    offline = build(config_for(tmp_path / "data", "Pendulum-v1", algo, env_config={"max_episode_steps": 3}))
    read = offline.train()["num_env_steps_sampled_lifetime"]
    with rl.Algorithm.from_checkpoint(offline.save(tmp_path / "offline"), trust=True, online=True) as online:
        assert same(online.get_weights(), offline.get_weights())
        result = online.train()
        assert result["env_runners"]["num_episodes"] == 20 and result["num_env_steps_sampled_lifetime"] == read + 64
        assert len(learner_of(online).replays[MODULE]) == 30 + 64
        with rl.Algorithm.from_checkpoint(online.save(tmp_path / "online"), trust=True) as resumed:
            assert same(online.train()["learners"], resumed.train()["learners"])


def test_online_needs_an_env_and_warns_of_data_that_does_not_fit(build, tmp_path):
    config = config_for(tmp_path, Counter, "IQL", online=True, replay_buffer_config={"capacity": 20})
    with pytest.warns(UserWarning, match="30 rows.*only the last 20"):
        build(config).train()
    with pytest.raises(ValueError, match="needs an env to play in"):
        small(None, "IQL", input_=tmp_path, online=True).build()


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (
            "obs,action,reward,next_obs,terminal\n5,0,1,6,0\n1,0,1,2,0\n2,0,1,3,0\n8,0,1,9,0\n",
            {(5, 6), (1, 2), (2, 3), (8, 9)},
        ),
        ("obs,action,reward,timeout\n1,0,1,0\n2,0,1,0\n3,0,1,1\n7,0,1,1\n", {(1, 2), (2, 3)}),
    ],
)
def test_no_transition_is_made_up_from_a_tables_neighbouring_rows(tmp_path, table, expected):
    (file := tmp_path / "log.csv").write_text(table)
    config = small(None, "IQL", input_=file, observation_space=box(1), action_space=CHOICES, holdout_share=0)
    pairs = [zip(batch["obs"][:, 0].tolist(), batch["next"]["obs"][:, 0].tolist()) for batch in watched(config)]
    assert {pair for own in pairs for pair in own} == expected
