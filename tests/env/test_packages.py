"""Envs of other packages, as they come."""

import numpy as np
import pytest

import rl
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
