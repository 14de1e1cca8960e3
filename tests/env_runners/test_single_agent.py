from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import rl
from tests.helpers import ALGORITHMS, MODULE, ONLINE, Counter, same, small


def sample(algo, steps):
    return algo.env_runner_group.sample(steps)[MODULE]


def uneven(mode):
    """Three envs whose episodes are 2, 3 and 5 steps long, and truncate, in a list or in a Gymnasium mode."""
    options = [{"length": length, "end": "truncated", "reuse": True} for length in (2, 3, 5)]
    if mode is None:
        return lambda config: Counter(options[config.vector_index % 3])
    mode, wrap = mode
    if wrap is VectorWrapper and mode is AutoresetMode.SAME_STEP:  # Gymnasium would overwrite its own final_obs.
        options = [own | {"reuse": False} for own in options]
    return lambda: wrap(SyncVectorEnv([partial(Counter, own) for own in options], autoreset_mode=mode, copy=False))


MODES = [None, *((mode, wrap) for mode in AutoresetMode for wrap in (VectorWrapper, lambda env: env))]


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(("end", "low", "high"), [("truncated", 9.5, 10.5), ("terminated", 2, 4.2), ("both", 2, 4.2)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(build, algo, end, low, high):
    options = {"length": 5, "end": end, "constant": True}
    trained = build(small(Counter, algo, env_config=options, gamma=0.9, lr=0.03, train_batch_size_per_learner=20))
    for _ in range(150):
        trained.train()
    assert low < trained.get_module().compute_values({"obs": torch.ones(1, 1)}).item() < high


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("steps", [1, 7, 30])
def test_no_row_links_two_episodes_and_no_reset_counts_as_a_step(build, mode, steps):
    algo = build(small(uneven(mode), num_envs_per_env_runner=3, record_infos=True))
    seen = {}
    for _ in range(60 // steps):
        batch = sample(algo, steps)
        assert len(batch) == steps and (batch["rewards"] == 1).all() and not batch.terminated.any()
        assert batch["t"].tolist() == batch["obs"][:, 0].tolist() == [info["t"] for info in batch["infos"]]
        assert (batch.last["obs"] == batch["obs"][batch.ends] + 1).all()
        for episode, start, stop in zip(batch.episode_ids, batch.offsets, batch.offsets[1:]):
            seen.setdefault(episode, []).extend(batch["t"][start:stop])
    assert all(rows == list(range(len(rows))) for rows in seen.values())
    assert {(episode.length, episode.total) for episode in algo.env_runner_group.recent_episodes} == {
        (2, 2),
        (3, 3),
        (5, 5),
    }


def test_an_env_that_reuses_its_array_gives_the_same_data(build):
    first, second = (sample(build(small(Counter, env_config={"reuse": reuse})), 21) for reuse in (False, True))
    assert same([first.columns, first.last], [second.columns, second.last])


@pytest.mark.parametrize("copies", [1, 4])
def test_on_episode_end_sees_the_env_before_its_reset_and_the_whole_episode(build, copies):
    seen = []

    def on_episode_end(*, episode, env, env_index, **kwargs):
        obs = [float(obs[0]) for obs in episode.get_observations()]
        seen.append((env.envs[env_index].t, len(episode), episode.get_return(), obs, episode.get_infos(-1)))

    algo = build(small(Counter, num_envs_per_env_runner=copies).callbacks(on_episode_end=on_episode_end))
    for _ in range(6):
        sample(algo, 2 * copies)
    assert seen == [(3, 3, 3.0, [0, 1, 2, 3], {"t": 3})] * 4 * copies


class Spy(rl.Connector):
    seen = []

    def transform(self, obs, step):
        assert (step.first == (obs[:, 0] == 0)).all()
        Spy.seen += obs[:, 0].tolist()
        return obs


@pytest.mark.parametrize("batch_mode", ["truncate_episodes", "complete_episodes"])
def test_a_connector_sees_every_observation_once(build, batch_mode):
    Spy.seen = []
    algo = build(small(uneven(None), num_envs_per_env_runner=3, env_to_module_connector=Spy(), batch_mode=batch_mode))
    batch = sample(algo, 33)
    assert sorted(Spy.seen) == sorted([*batch["obs"][:, 0], *batch.last["obs"][:, 0]])


@pytest.mark.parametrize("mode", MODES)
def test_complete_episodes_are_never_cut(build, mode):
    algo = build(small(uneven(mode), num_envs_per_env_runner=3, batch_mode="complete_episodes"))
    for _ in range(3):
        batch = sample(algo, 10)
        assert len(batch) >= 10 and (batch["t"][batch.offsets[:-1]] == 0).all()
        assert set(np.diff(batch.offsets)) == set(batch.last["obs"][:, 0]) == {2, 3, 5}


def test_every_length_and_return_is_exact(build):
    result = build(small(Counter, num_envs_per_env_runner=4, train_batch_size_per_learner=60)).train()["env_runners"]
    assert {result[f"episode_{kind}_{how}"] for kind in ("len", "return") for how in ("min", "mean", "max")} == {3}
    assert (result["num_episodes"], result["num_env_steps_sampled_lifetime"]) == (20, 60)


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_plays_exactly_the_episodes_asked_for_and_not_the_shortest(build, mode):
    algo = build(small(uneven(mode), num_envs_per_env_runner=3, evaluation_duration=5))
    for _ in range(2):
        result = algo.evaluate()["env_runners"]
        assert (result["num_episodes"], result["episode_len_mean"]) == (5, (2 + 2 + 3 + 3 + 5) / 5)


@pytest.mark.parametrize("algo", ONLINE)
@pytest.mark.parametrize(("field", "connector"), [("obs", None), ("rewards", None), ("obs", rl.MeanStdFilter())])
def test_a_nan_names_the_env_and_the_field_before_any_weight_changes(build, algo, field, connector):
    class Poisoned(Counter):
        def step(self, action):
            obs, reward, *rest = super().step(action)
            return (
                obs * (np.nan if field == "obs" else 1),
                reward * (np.nan if field == "rewards" else 1),
                *rest,
            )

    trained = build(small(Poisoned, algo, env_to_module_connector=connector))
    before = trained.get_weights()
    with pytest.raises(ValueError, match=f"Poisoned returned nan in '{field}'"):
        trained.train()
    assert same(before, trained.get_weights())


def test_an_observation_of_the_wrong_shape_is_refused():
    class Wide(Counter):
        observation_space = gym.spaces.Box(0, 1, (2,))

    with pytest.raises(ValueError, match="does not fit its observation_space"):
        small(Wide).build()


def test_training_goes_on_after_the_env_has_raised(build):
    class Flaky(Counter):
        calls = 0

        def step(self, action):
            Flaky.calls += 1
            if Flaky.calls == 4:
                raise RuntimeError("once")
            return super().step(action)

    algo = build(small(Flaky))
    with pytest.raises(RuntimeError, match="once"):
        algo.train()
    assert algo.train()["env_runners"]["episode_len_max"] == 3


@pytest.mark.parametrize(
    ("copies", "mode", "kind"),
    [
        (2, "auto", "ClassicControl"),
        (8, "auto", "CartPoleVectorEnv"),
        (8, "sync", "EnvList"),
        (2, "async", "AsyncVectorEnv"),
    ],
)
def test_an_envs_own_vector_version_is_used_where_it_pays(build, copies, mode, kind):
    algo = build(small(num_envs_per_env_runner=copies, gym_env_vectorize_mode=mode, train_batch_size_per_learner=301))
    assert type(algo.env_runner.env).__name__ == kind
    assert algo.train()["learners"][MODULE]["num_module_steps_trained"] == 301


def test_stop_closes_each_env_once(build):
    algo = build(small(Counter))
    envs = algo.env_runner.env.envs
    algo.stop()
    algo.stop()
    assert [env.closed for env in envs] == [1, 1]
    with pytest.raises(ValueError, match="has been stopped"):
        algo.train()


@pytest.mark.parametrize("max_lag", [0, 1, 3])
def test_sampling_runs_at_most_max_lag_ahead_and_every_fragment_is_accounted_for(build, max_lag):
    algo = build(small(Counter, "IMPALA", max_lag=max_lag, rollout_fragment_length=8))
    for _ in range(5):
        result = algo.train()["env_runners"]
    counts = result["num_fragments"]
    assert result["lag_max"] == max_lag and counts["in_flight"] == 4 * max_lag
    assert counts["started"] == counts["delivered"] + counts["dropped"] + counts["in_flight"]
    versions = sample(algo, 64)["weights_seq_no"]
    assert set(versions) == {algo.learner_group.handles[MODULE].version - max_lag}
