from functools import partial

import numpy as np
import pettingzoo
import pytest

from tests.helpers import MODULE, small


@pytest.mark.parametrize(
    "make", [partial(pettingzoo.make, "aec", f"classic/{game}_v3") for game in ("tictactoe", "connect_four")]
)
def test_turn_based_games_pay_the_winner_and_the_loser(build, make):
    batch = build(small(make, batch_mode="complete_episodes")).env_runner_group.sample(100)[MODULE]
    finals = batch["rewards"][batch.ends]
    assert batch.terminated.all() and np.abs(batch["rewards"]).sum() == np.abs(finals).sum() > 0
    assert all(finals[batch.episode_ids == episode].sum() == 0 for episode in batch.episode_ids)


@pytest.mark.parametrize("make", [partial(pettingzoo.make, api, "classic/rps_v2") for api in ("aec", "parallel")])
def test_both_apis_give_the_same_game_and_its_time_limit_truncates(build, make):
    algo = build(small(make, env_config={"max_cycles": 6}, batch_mode="complete_episodes", num_envs_per_env_runner=1))
    batch = algo.env_runner_group.sample(1)[MODULE]
    assert batch.offsets.tolist() == [0, 6, 12] and not batch.terminated.any()
    first, second = batch["actions"].reshape(2, 6)
    payoff = (first - second + 1) % 3 - 1
    assert batch["rewards"].tolist() == [*payoff, *-payoff]
