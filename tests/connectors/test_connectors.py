import gymnasium as gym
import numpy as np
import pytest

import rl
from tests.core.rl_module.test_spaces import OBSERVATIONS, AnySpaces
from tests.helpers import MODULE, THREE_MOVES, Counter, on_runners, same, scripted, sharpen, small


def sample(algo, steps):
    return algo.env_runner_group.sample(steps)[MODULE]


def test_frames_stack_across_cuts_and_not_across_episodes(build):
    algo = build(
        small(
            Counter,
            env_config={"length": 4, "end": "truncated"},
            num_envs_per_env_runner=1,
            env_to_module_connector=rl.FrameStacking(3),
        )
    )
    first, second = sample(algo, 3), sample(algo, 3)
    assert [*first["obs"].tolist(), *second["obs"].tolist()] == [
        [0, 0, 0],
        [0, 0, 1],
        [0, 1, 2],
        [1, 2, 3],
        [0, 0, 0],
        [0, 0, 1],
    ]
    assert second.last["obs"].tolist() == [[2, 3, 4], [0, 1, 2]]


@pytest.mark.parametrize(
    ("name", "shape"), [("channels last", (12, 14, 6)), ("channels first", (6, 64, 64)), ("grey", (2, 9, 9))]
)
def test_images_stack_along_their_channels_and_stay_bytes(build, name, shape):
    options = {"obs": OBSERVATIONS[name], "act": gym.spaces.Discrete(2)}
    obs = sample(build(small(AnySpaces, env_config=options, env_to_module_connector=rl.FrameStacking(2))), 4)["obs"]
    assert (obs.shape[1:], obs.dtype) == (shape, np.uint8)


def test_each_agent_gets_its_own_previous_action_and_gathered_reward(build):
    script = ["a", {"obs": "b", "pay": {"a": 2}}, {"obs": "a", "pay": {"a": 3}}, THREE_MOVES[-1]]
    batch = sample(build(scripted(script, env_to_module_connector=lambda env: rl.PrevActionsPrevRewards())), 3)
    assert batch["obs"].tolist() == [[0, 0, 0, 0], [2, *np.eye(2)[batch["actions"][0]], 5], [1, 0, 0, 0]]


@pytest.mark.parametrize("algo", ["PPO", "APPO"])
def test_statistics_count_each_observation_once_and_stand_still_in_evaluation(build, tmp_path, algo):
    config = small(
        Counter,
        algo,
        env_to_module_connector=rl.MeanStdFilter(),
        train_batch_size_per_learner=60,
        evaluation_interval=1,
    )
    trained = build(config)
    for _ in range(3):
        trained.train()
    trained.restore(trained.save(tmp_path))
    weights = trained.get_weights()
    assert weights[MODULE]["connectors.0.count"] == 3 * 80 + 2  # Four per episode, and two fresh resets.
    assert weights[MODULE]["connectors.0.mean"].item() == pytest.approx(360 / 242)
    trained.evaluate()
    assert same(on_runners(trained), [weights]) and same(on_runners(trained, trained.eval_env_runner_group), [weights])
    trained.learner_group.should_module_be_updated_fn = []
    trained.train()
    assert same(trained.get_weights(), weights)


def test_a_nan_that_was_refused_does_not_reach_the_statistics(build):
    nans = [np.nan]

    class Once(Counter):
        def step(self, action):
            obs, *rest = super().step(action)
            return obs * (nans.pop() if nans else 1), *rest

    algo = build(small(Once, env_to_module_connector=rl.MeanStdFilter()))
    with pytest.raises(ValueError, match="returned nan"):
        algo.train()
    algo.train()
    assert 1 < algo.get_weights()[MODULE]["connectors.0.mean"].item() < 2


def test_rewards_are_scaled_in_the_batch_and_not_in_the_results(build):
    algo = build(small(Counter, env_to_module_connector=rl.RewardScaling(gamma=0.5), train_batch_size_per_learner=60))
    assert algo.train()["env_runners"]["episode_return_mean"] == 3
    np.testing.assert_allclose(sample(algo, 6)["rewards"], 1 / np.std([1, 1.5, 1.75]), rtol=1e-5)


def test_evaluation_and_the_loaded_policy_act_alike(build, tmp_path):
    class Bounded(Counter):
        action_space = gym.spaces.Box(300, 500, (1,))

    episodes = []
    connectors = [rl.MeanStdFilter(), rl.FrameStacking(2), rl.PrevActionsPrevRewards(0, 2)]
    config = small(Bounded, env_to_module_connector=connectors, model_config={"use_lstm": True}, evaluation_duration=1)
    config.evaluation(
        evaluation_config={"callback_functions": {"on_episode_end": lambda episode, **_: episodes.append(episode)}}
    )
    algo = build(config)
    algo.train()
    sharpen(algo).evaluate()
    policy, (episode,) = rl.load_policy(algo.save(tmp_path), trust=True), episodes
    for _ in range(2):
        policy.reset()
        actions = [policy.act(obs, reward=1.0) for obs in episode.get_observations()[:-1]]
        np.testing.assert_allclose(actions, episode.get_actions(), rtol=1e-6)
    assert len(np.unique(actions)) == 3 and 300 <= np.min(actions) <= np.max(actions) <= 500
