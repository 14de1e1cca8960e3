"""Episode ends, turns and changing agents, as each algorithm's loss and results see them."""

import numpy as np
import pytest

import rl
from rl.data.tensors import to_numpy
from tests.env_runners.test_multi_agent import COMING_AND_GOING
from tests.env_runners.test_single_agent import MODES, Spy, uneven
from tests.helpers import (
    ALGORITHMS,
    EVERY,
    MODULE,
    OFF_POLICY,
    OFFLINE,
    ONLINE,
    THREE_MOVES,
    Counter,
    Scripted,
    on_runners,
    recomputed_log_probs,
    same,
    scripted,
    sharpen,
)

every, online = pytest.mark.parametrize("algo", EVERY), pytest.mark.parametrize("algo", ONLINE)


def trained_on(config, columns, iterations=1):
    """The distinct rows that reach the loss."""
    rows = set()

    class Watching(config.default_learner_class):
        def compute_loss_for_module(self, *, batch, **kwargs):
            named = {**batch, "next_obs": batch.get("next", {}).get("obs")}
            found = [to_numpy(named[name]).astype(float).round(4).ravel().tolist() for name in columns]
            rows.update(zip(*found))
            return super().compute_loss_for_module(batch=batch, **kwargs)

    with config.training(learner_class=Watching).build() as algo:
        for _ in range(iterations):
            algo.train()
    return rows


class Constant(rl.DefaultRLModule):
    def compute_values(self, batch, embeddings=None):
        return super().compute_values(batch, embeddings) * 0 + 0.95


@pytest.mark.parametrize("algo", [*ALGORITHMS, "MARWIL"])
def test_the_state_before_the_last_bootstraps_and_the_last_does_not(config_for, algo):
    script = ["a", {"obs": "a"}, {"pay": {"a": 1}, "end": ["__all__"]}]
    settings = {"gamma": 0.99, "lr": 0, "rl_module_spec": rl.RLModuleSpec(Constant)}
    config = config_for(Scripted, algo, env_config={"script": script}, **settings)
    if algo in ("IMPALA", "APPO"):  # V-trace has no lambda: on its own policy's rows it sums the rewards.
        assert trained_on(config, ["obs", "value_targets"]) == {(0, 0.99), (1, 1)}
    else:
        assert trained_on(config.training(lambda_=0), ["obs", "value_targets"]) == {(0, 0.9405), (1, 1)}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("algo", OFF_POLICY)
def test_no_replayed_row_links_two_episodes(config_for, algo, mode):
    config = config_for(uneven(mode), algo, num_envs_per_env_runner=3, n_step=2, gamma=0.5, env_steps_per_update=7)
    rows = trained_on(config.training(training_intensity=64), ["obs", "next_obs", "rewards", "discounts"], 3)
    whole = {(t, t + 1, 1, 0.5) for t in (1, 2, 4)} | {(t, t + 2, 1.5, 0.25) for t in range(4)}
    assert rows - {(0, 1, 1, 0.5), (3, 4, 1, 0.5)} == whole  # An episode's newest row has one step so far.


@pytest.mark.parametrize("mode", MODES)
def test_no_recorded_episode_holds_a_reset(build, config_for, mode):
    batch = build(config_for(uneven(mode), "MARWIL", num_envs_per_env_runner=3)).env_runner_group.sample(60)[MODULE]
    assert batch["obs"][:, 0].tolist() == batch["t"].tolist() and (batch["rewards"] == 1).all()
    assert np.diff(batch.offsets).tolist() == batch.last["obs"][:, 0].tolist() and not batch.terminated.any()
    assert set(np.diff(batch.offsets)) == {2, 3, 5}


@every
def test_an_env_that_reuses_its_array_gives_the_same_weights(build, config_for, algo):
    runs = [build(config_for(Counter, algo, env_config={"reuse": reuse})) for reuse in (False, True)]
    for run in runs:
        run.train(), run.train()
    assert same(*(run.get_weights() for run in runs))


@every
@pytest.mark.parametrize("copies", [1, 4])
def test_hooks_see_the_env_before_its_reset_and_lengths_and_returns_are_exact(build, config_for, algo, copies):
    steps, Spy.seen = [], []
    config = config_for(Counter, algo, num_envs_per_env_runner=copies, evaluation_duration=8)
    config.callbacks(on_episode_end=lambda env, env_index, **_: steps.append(env.envs[env_index].t))
    trained = build(config if algo in OFFLINE else config.env_runners(env_to_module_connector=Spy()))
    result = (trained.evaluate() if algo in OFFLINE else trained.train())["env_runners"]
    assert {result[f"episode_{kind}_{how}"] for kind in ("len", "return") for how in ("min", "mean", "max")} == {3}
    assert steps == [3] * result["num_episodes"]
    assert algo in OFFLINE or Spy.seen.count(3) == len(steps)


@every
def test_evaluation_plays_exactly_five_episodes_with_current_weights(build, config_for, algo):
    config = config_for(uneven(None), algo, num_envs_per_env_runner=3, evaluation_duration=5, evaluation_interval=1)
    trained = build(config)
    for _ in range(2):
        result = trained.train()["evaluation"]["env_runners"]
        assert (result["num_episodes"], result["episode_len_mean"]) == (5, (2 + 2 + 3 + 3 + 5) / 5)
        assert same(on_runners(trained, trained.eval_env_runner_group), [trained.get_weights()])


@pytest.mark.parametrize("algo", sorted(set(EVERY) - {"BC"}))
def test_the_losers_last_row_holds_its_loss_and_does_not_bootstrap(config_for, algo):
    config = config_for(Scripted, algo, env_config={"script": THREE_MOVES}, gamma=0.5)
    if algo in OFF_POLICY:
        rows = trained_on(config.training(n_step=1), ["obs", "rewards", "discounts"])
        assert rows == {(0, 0, 0.5), (1, -1, 0), (2, 1, 0)}
    else:
        rows = trained_on(config.training(lr=0), ["obs", "value_targets"])
        assert {row for row in rows if row[0]} == {(1, -1), (2, 1)}


@every
def test_a_game_can_end_before_one_player_moves(build, config_for, algo):
    script = ["a", {"pay": {"a": 1, "b": -1}, "end": ["__all__"]}, {"obs": "b"}]
    config = config_for(Scripted, algo, env_config={"script": script}, policies={"a", "b"}, evaluation_interval=1)
    result = build(config).train()
    assert result["evaluation"]["env_runners"]["module_episode_returns_mean"] == {"a": 1, "b": -1}
    assert list(result["learners"]) == ["a"]


@online
def test_a_game_cut_across_fragments_is_reported_and_seen_whole(build, algo):
    seen, size = [], "env_steps_per_update" if algo in OFF_POLICY else "train_batch_size_per_learner"
    config = scripted(THREE_MOVES, algo=algo, **{size: 10})
    trained = build(config.callbacks(on_episode_end=lambda episode, **_: seen.append(episode.get_rewards())))
    for _ in range(3):
        result = trained.train()["env_runners"]
    assert result["agent_episode_returns_mean"] == {"a": 1, "b": -1}
    assert (result["episode_return_mean"], result["episode_len_mean"]) == (0, 3)
    assert seen == [{"a": [0, 1], "b": [-1]}] * 10


@pytest.mark.parametrize("fragment", [1, 2, 5, 10])
@pytest.mark.parametrize("algo", OFF_POLICY)
def test_agents_that_join_and_leave_are_replayed_alike_for_any_fragment_length(algo, fragment):
    config = scripted(COMING_AND_GOING, algo=algo, env_steps_per_update=fragment, n_step=1, gamma=0.5)
    config.training(training_intensity=32).reporting(min_sample_timesteps_per_iteration=20)
    rows = trained_on(config, ["obs", "rewards", "discounts", "next_obs"])
    assert {row if row[2] else row[:2] for row in rows} == {
        (0, 1, 0.5, 1),
        (1, 6, 0.5, 3),
        (3, 7),
        (1, 8, 0.5, 3),
        (2, 14, 0.5, 4),
        (4, 20, 0.5, 6),
    }


@pytest.mark.parametrize("algo", ["IMPALA", "APPO", "SAC"])
def test_recurrent_agents_on_different_clocks_are_trained_on_what_they_sampled(build, algo):
    script = ["ab", *({"obs": "ab" if t % 7 == 0 else "a"} for t in range(1, 30)), {"end": ["__all__"]}]
    model = {"use_lstm": True, "max_seq_len": 3, "fcnet_hiddens": [8]}
    trained = sharpen(build(scripted(script, algo=algo, model_config=model, num_envs_per_env_runner=2)))
    for _ in range(7):
        batch = trained.env_runner_group.sample(10)[MODULE]
        np.testing.assert_allclose(recomputed_log_probs(trained, MODULE, batch), batch["action_logp"], atol=1e-5)


@every
def test_agents_that_share_a_module_are_each_reported(build, config_for, algo):
    script = ["abc", {"pay": {"a": 1, "b": 2, "c": 4}, "end": ["__all__"]}]
    trained = build(config_for(Scripted, algo, env_config={"script": script}))
    result = (trained.evaluate() if algo in OFFLINE else trained.train())["env_runners"]
    assert result["agent_episode_returns_mean"] == {"a": 1, "b": 2, "c": 4}
