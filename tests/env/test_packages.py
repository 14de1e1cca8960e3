"""Envs of other packages, as they come."""

import gymnasium as gym
import numpy as np
import pytest

import rl
from rl.env.text import without_text
from tests.helpers import MODULE, small


def test_minatar_trains_by_its_id_and_its_checkpoint_needs_no_trust(build, tmp_path):
    pytest.importorskip("minatar")
    algo = build(small("MinAtar/Breakout-v1", model_config={"conv_filters": [[4, 3, 1, "valid"]]}))
    assert algo.train()["env_runners"]["num_episodes"] > 0
    with rl.Algorithm.from_checkpoint(algo.save(tmp_path)) as restored:
        assert restored.get_module().observation_space.shape == (10, 10, 4)


@pytest.mark.filterwarnings("error:.*reward")
def test_each_entry_of_lbforagings_tuples_is_an_agent_with_its_own_reward(build):
    pytest.importorskip("lbforaging")
    config = small("Foraging-5x5-2p-1f-v3", batch_mode="complete_episodes", model_config={"centralized_critic": True})
    algo = build(config)
    batch = algo.env_runner_group.sample(600)[MODULE]
    assert set(batch.agent_ids) == {0, 1} and batch["obs"].shape[1:] == (9,)
    returns = np.add.reduceat(batch["rewards"], batch.offsets[:-1])
    by_episode = {returns[batch.episode_ids == episode].sum().round(4) for episode in batch.episode_ids}
    assert 1 in by_episode and by_episode <= {0, 1}  # The agents that load the one food share its reward.
    assert algo.train()["env_runners"]["agent_episode_returns_mean"].keys() == {"0", "1"}


def test_minigrids_mission_is_refused_with_the_cure_or_dropped_or_embedded(build):
    pytest.importorskip("minigrid")
    config = small("MiniGrid-Fetch-5x5-N2-v0", max_episode_steps=4)
    with pytest.raises(ValueError, match="text_observations='drop'"):
        config.build()
    dropped = build(config.copy().environment(text_observations="drop"))
    assert dropped.env_runner_group.sample(8)[MODULE]["obs"].keys() == {"direction", "image"}
    algo = build(config.environment(text_observations="embed"))
    missions = algo.env_runner_group.sample(64)[MODULE]["obs"]["mission"]
    assert len(np.unique(missions, axis=0)) > 4 and ((missions > 0).sum(1) >= 4).all()
    before = algo.get_weights()[MODULE]["encoder.parts.2.table.weight"]
    algo.train()
    assert (algo.get_weights()[MODULE]["encoder.parts.2.table.weight"] != before).any(1).sum() > 4


def test_each_word_of_minigrids_and_babyais_missions_has_a_token_of_its_own():
    words = """red green blue purple yellow grey ball box key door goal square lava go to the a pick up put next open
    then after you and on your left right in front of behind get fetch must use avoid find reach object near"""
    space, tokens = without_text(gym.spaces.Text(300), "embed")
    assert len(set(tokens(words).tolist()) - {0}) == len(words.split()) and tokens(words.upper()) in space


@pytest.mark.parametrize("api", ["env", "parallel_env"])
def test_mpe2_trains_by_name_with_a_centralised_critic(build, api):
    pytest.importorskip("mpe2")
    options = {"env_config": {"max_cycles": 5}, "model_config": {"centralized_critic": True}}
    algo = build(small(f"mpe2.simple_spread_v4:{api}", batch_mode="complete_episodes", **options))
    batch = algo.env_runner_group.sample(1)[MODULE]
    assert set(np.diff(batch.offsets)) == {5} and not batch.terminated.any() and batch["env_state"].shape[1] == 54
    episodes = algo.env_runner_group.recent_episodes
    assert batch["rewards"].sum() == pytest.approx(sum(episode.total for episode in episodes), rel=1e-4)
    assert algo.train()["env_runners"]["episode_return_mean"] < 0
