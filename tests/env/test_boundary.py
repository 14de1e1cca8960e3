"""An env is not what we assumed: it works as it is, or the user is told."""

import dataclasses
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import rl
from tests.helpers import MODULE, ONLINE, Counter, all_finite, scripted, small


def showing(space, value, last=None):
    """Observes `value`, and as it terminates `last`."""

    class Showing(Counter):
        observation_space = space

        def observe(self):
            return last if self.t == 3 and last is not None else value

    return Showing


def doubled_vector(num_envs, **options):
    envs = SyncVectorEnv([Counter] * num_envs)
    return gym.wrappers.vector.TransformReward(envs, lambda rewards: 2 * rewards)


@pytest.mark.parametrize(
    ("vector", "is_used"), [(doubled_vector, False), (lambda num_envs: SyncVectorEnv([Counter] * num_envs), True)]
)
def test_a_registered_vector_version_is_used_only_if_it_is_the_same_task(build, vector, is_used):
    spec = gym.envs.registration.EnvSpec("Twofold-v0", Counter, vector_entry_point=vector)
    algo = build(small(spec, num_envs_per_env_runner=8))
    assert algo.train()["env_runners"]["episode_return_mean"] == 3
    assert isinstance(algo.env_runner.env, gym.vector.VectorEnv) == is_used


MISFITS = [
    (spaces.Box(0, 255, (3,), np.uint8), np.array([0.2, 0.7, 300])),
    (spaces.Box(0, 255, (1,), np.uint8), np.array([-1])),
    (spaces.Box(0, 255, (1,), np.uint8), [300]),
    (spaces.Box(0, 9, (1,), np.int32), np.array([np.nan])),
    (spaces.Box(0, 1, (1,), bool), np.array([2])),
    (spaces.Discrete(3), 1.5),
    (spaces.Discrete(3), -1),
    (spaces.Discrete(3, start=1), 0),
    (spaces.Dict(a=spaces.MultiDiscrete([2, 2])), {"a": np.array([2, 0])}),
]


@pytest.mark.parametrize(("space", "value"), MISFITS)
@pytest.mark.parametrize("agents", [False, True])
def test_an_observation_that_its_space_cannot_hold_is_refused(space, value, agents):
    env = showing(space, value)
    with (
        pytest.raises(ValueError, match="does not fit"),
        small(rl.make_multi_agent(env) if agents else env).build() as algo,
    ):
        algo.train()


@pytest.mark.filterwarnings("ignore")
def test_neither_workers_nor_vector_envs_hide_such_an_observation():
    with pytest.raises(ValueError, match="does not fit"):
        small(showing(*MISFITS[0]), gym_env_vectorize_mode="async").build()
    with pytest.raises(ValueError, match="does not fit"):
        small(lambda: VectorWrapper(SyncVectorEnv([showing(spaces.Discrete(3), -1)]))).build()


def test_whole_numbers_in_another_dtype_are_taken(build):
    algo = build(small(showing(spaces.Box(0, 255, (2,), np.uint8), np.array([7.0, 255.0]))))
    assert algo.env_runner_group.sample(2)[MODULE]["obs"].tolist() == [[7, 255]] * 2


@pytest.mark.parametrize("mode", [None, *AutoresetMode, "agents"])
def test_a_terminated_segment_keeps_its_last_observation(build, mode):
    env = {None: Counter, "agents": rl.make_multi_agent(Counter)}.get(mode)
    env = env or (lambda: VectorWrapper(SyncVectorEnv([Counter] * 2, autoreset_mode=mode)))
    batch = build(small(env)).env_runner_group.sample(12)[MODULE]
    assert batch.terminated.all() and batch.last["obs"].tolist() == [[3]] * 4


@pytest.mark.parametrize("agents", [False, True])
@pytest.mark.parametrize(
    "shown", [(spaces.Discrete(3), 1, -1), (Counter.observation_space, np.float32([1]), np.float32([np.nan]))]
)
def test_what_an_env_shows_as_it_terminates_need_not_be_an_observation(build, shown, agents):
    algo = build(small(rl.make_multi_agent(showing(*shown)) if agents else showing(*shown), "DQN"))
    assert (algo.env_runner_group.sample(12)[MODULE].last["obs"] == 1).all()
    assert algo.train()["learners"][MODULE]["num_non_finite_gradients_skipped"] == 0 and all_finite(algo.get_weights())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_action_bounds_at_the_largest_float_mean_unbounded(build, dtype):
    def actions(most):
        taken = []

        class Wide(Counter):
            action_space = spaces.Box(-most, most, (2,), dtype)

            def step(self, action):
                taken.append(action)
                return super().step(action)

        build(small(Wide)).train()
        with pytest.raises(ValueError, match="bounded Box"):
            small(Wide, "SAC").build()
        return taken

    assert np.array_equal(actions(np.finfo(dtype).max), actions(np.inf))


def test_each_copy_has_its_own_config_and_shares_only_handles(build):
    @dataclasses.dataclass
    class Physics:
        forces: list

    lock, seen = threading.Lock(), []

    def make(config):
        config["start"] += 1
        own = config["deep"][0]["speed"].pop(), config["physics"].forces.pop(), config["start"].item()
        seen.append((*own, config["lock"] is lock))
        return Counter()

    options = {"deep": [{"speed": [7]}], "physics": Physics([2]), "start": np.zeros(1), "lock": lock}
    build(small(make, env_config=options, num_envs_per_env_runner=3, evaluation_interval=1))
    assert seen == [(7, 2, 1, True)] * 6


@pytest.mark.parametrize(
    ("env", "cure"),
    [
        (lambda: gym.wrappers.NormalizeObservation(Counter()), "MeanStdFilter"),
        (lambda: gym.wrappers.TimeLimit(gym.wrappers.NormalizeReward(Counter()), 9), "RewardScaling"),
        (lambda: gym.wrappers.vector.NormalizeObservation(SyncVectorEnv([Counter])), "MeanStdFilter"),
    ],
)
def test_a_wrapper_with_running_statistics_is_pointed_out(build, env, cure):
    with pytest.warns(UserWarning, match=f"keeps running statistics.*{cure}"):
        build(small(env))


class Succeeds(Counter):
    """In every other episode."""

    wins = False

    def step(self, action):
        *outcome, _ = super().step(action)
        self.wins ^= self.t == 3
        return *outcome, {"is_success": np.float32(self.wins)}


@pytest.mark.parametrize("mode", [None, *AutoresetMode, "agents"])
def test_the_raw_score_and_the_success_rate_are_reported(build, mode):
    def one():
        return gym.wrappers.TransformReward(gym.wrappers.RecordEpisodeStatistics(Succeeds()), lambda r: r / 2)

    env = {None: one, "agents": rl.make_multi_agent(one)}.get(mode)
    env = env or (lambda: VectorWrapper(SyncVectorEnv([one] * 2, autoreset_mode=mode)))
    result = build(small(env, train_batch_size_per_learner=24)).train()["env_runners"]
    assert [result[f"episode_{key}"] for key in ("return_mean", "raw_return_mean", "success_rate")] == [1.5, 3, 0.5]


def test_scaled_rewards_stay_bounded_after_a_long_stretch_of_tiny_ones():
    scaling = rl.RewardScaling()
    scaling.merge_statistics(scaling.finish_fragment(rl.Batch({"rewards": np.float32([1e-4, -1e-4] * 500)})))
    scaling.finish_fragment(batch := rl.Batch({"rewards": np.float32([1, -1])}))
    assert batch["rewards"].tolist() == [10, -10]


def test_wrappers_apply_in_order_in_training_and_in_evaluation(build):
    wrappers = [partial(gym.wrappers.TransformReward, func=func) for func in (lambda r: r + 1, lambda r: 3 * r)]
    algo = build(small(wrappers=wrappers, max_episode_steps=4, num_envs_per_env_runner=8, evaluation_interval=1))
    result = algo.train()
    assert (
        result["env_runners"]["episode_return_max"] == result["evaluation"]["env_runners"]["episode_return_max"] == 24
    )


@pytest.mark.parametrize("envs", [2, 8])
@pytest.mark.parametrize(("env", "limit"), [("Pendulum-v1", 210), ("CartPole-v1", 3), (Counter, 2)])
def test_max_episode_steps_truncates_and_replaces_an_ids_limit(build, env, limit, envs):
    algo = build(small(env, max_episode_steps=limit, num_envs_per_env_runner=envs))
    batch = algo.env_runner_group.sample(limit * envs)[MODULE]
    assert [episode.length for episode in algo.env_runner_group.recent_episodes] == [limit] * envs
    assert not batch.terminated.any()


def test_max_episode_steps_truncates_several_agents(build):
    algo = build(scripted(["ab", *[{"obs": "ab", "pay": {"a": 1}}] * 9], max_episode_steps=2))
    batch = algo.env_runner_group.sample(4)[MODULE]
    assert batch.last["obs"].tolist() == [[2]] * 4 and not batch.terminated.any()


@pytest.mark.parametrize("algo", ONLINE)
@pytest.mark.parametrize(("clip", "trained"), [(True, 1), (2.5, 2.5), (1, 1), (False, 5)])
def test_clipped_rewards_are_trained_on_and_raw_ones_reported(build, algo, clip, trained):
    wrappers = [partial(gym.wrappers.TransformReward, func=lambda r: 5 * r)]
    group = build(small(Counter, algo, wrappers=wrappers, clip_rewards=clip)).env_runner_group
    assert set(group.sample(12)[MODULE]["rewards"]) == {trained} and group.recent_episodes[0].total == 15


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wrappers": [gym.wrappers.FrameStackObservation]}, "FrameStackObservation.*functools.partial"),
        ({"wrappers": [lambda env: None]}, "must return the wrapped env"),
        ({"max_episode_steps": 5, "env_config": {"max_episode_steps": 6}}, "Keep one"),
        ({"atari_preprocessing": True}, "for an Atari id"),
        ({"terminal_on_life_loss": True}, "needs 'lives'"),
        ({"text_observations": "drop"}, "observes no text"),
        ({"autoreset_mode": "same_step"}, "for a batched"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        small(**settings).build()
