from functools import partial

import numpy as np
import pytest
import torch
from torch.optim.lr_scheduler import ExponentialLR

import rl
from tests.core.rl_module.test_modules import Noisy
from tests.helpers import (
    ALGORITHMS,
    MODULE,
    ONLINE,
    Counter,
    on_runners,
    random_batch,
    same,
    small,
    two_poles,
)
from tests.processes import run_fresh

RATE = "default_optimizer_learning_rate"


def test_callbacks_run_in_order_and_their_edits_and_metrics_stick(build, tmp_path):
    calls = []

    class Logging(rl.Callbacks):
        def on_algorithm_init(self, *, algorithm, **kwargs):
            calls.append(f"init {algorithm.iteration}")

        def on_episode_start(self, *, episode, **kwargs):
            episode.custom_data["steps"] = 0

        def on_episode_step(self, *, episode, **kwargs):
            episode.custom_data["steps"] += 1

        def on_episode_end(self, *, episode, metrics_logger, **kwargs):
            metrics_logger.log_value("steps", episode.custom_data["steps"], reduce="sum")

        def on_evaluate_end(self, *, evaluation_metrics, **kwargs):
            calls.append(f"evaluated {evaluation_metrics['env_runners']['steps']}")

        def on_train_result(self, *, result, **kwargs):
            result["edited"] = True

        def on_checkpoint_loaded(self, *, algorithm, **kwargs):
            calls.append(f"loaded {algorithm.iteration}")

    algo = build(
        small(Counter, train_batch_size_per_learner=12, evaluation_interval=2, evaluation_duration=5).callbacks(Logging)
    )
    first, second = algo.train(), algo.train()
    algo.restore(algo.save(tmp_path))
    assert first["edited"] and first["env_runners"]["steps"] == second["env_runners"]["steps"] == 12
    assert "evaluation" not in first and second["evaluation"]["env_runners"]["num_episodes"] == 5
    assert calls == ["init 0", "evaluated 15", "loaded 2"]


def test_evaluation_has_current_weights_and_its_own_settings(build):
    algo = build(small(Counter, evaluation_interval=1, evaluation_config={"env_config": {"length": 7}}))
    module = algo.get_module()
    result = algo.train()
    assert (
        result["env_runners"]["episode_len_mean"],
        result["evaluation"]["env_runners"]["episode_len_mean"],
    ) == (3, 7)
    assert same(on_runners(algo, algo.eval_env_runner_group), [algo.get_weights()])
    assert same(module.get_state(), algo.get_weights()[MODULE])


@pytest.mark.parametrize("name", ONLINE)
def test_one_seed_gives_every_env_and_module_its_own_stream(build, name):
    algo = build(two_poles(algo=name, num_envs_per_env_runner=4))
    starts = np.concatenate([batch["obs"] for batch in algo.env_runner_group.sample(4).values()])
    weights = algo.get_weights()
    assert len(np.unique(starts, axis=0)) == 8 and not same(weights["a"], weights["b"])


def test_appos_target_follows_at_its_interval_with_buffers_and_each_batch_is_reused(build):
    config = small(algo="APPO", rl_module_spec=rl.RLModuleSpec(Noisy), circular_buffer_num_batches=1)
    algo = build(config.training(circular_buffer_iterations_per_batch=3, target_network_update_freq=2))
    for iteration in range(1, 5):
        result = algo.train()["learners"][MODULE]
        (target,) = algo.learner_group.foreach_learner(lambda learner: learner.target(MODULE).module.get_state())
        assert (result["num_module_steps_trained"], result["num_target_updates"]) == (3 * 64, iteration // 2)
        assert same(target, algo.get_weights()[MODULE]) == (iteration % 2 == 0)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_restored_algorithm_updates_exactly_as_the_saved_one(build, tmp_path, algo):
    config = small(algo=algo, lr_schedulers=partial(ExponentialLR, gamma=0.9), minibatch_size=16, num_epochs=2)
    saved = build(config if algo == "IMPALA" else config.training(use_kl_loss=True))
    for _ in range(2):
        saved.train()
    with rl.Algorithm.from_checkpoint(saved.save(tmp_path / "a")) as restored:
        assert type(restored) is type(saved) and same(saved.get_state(), restored.get_state())
        assert same(on_runners(restored), [saved.get_weights()])
        for both in (saved, restored):
            both.learner_group.update({MODULE: random_batch(40)})
        assert same(saved.get_weights(), restored.get_weights())
        result = restored.train()
    assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (3, 192)


@pytest.mark.parametrize("lr", [0.0, 0.8])
def test_restoring_keeps_the_new_hyper_parameters_and_the_schedulers_position(build, tmp_path, lr):
    config = small(lr=0.01, lr_schedulers=partial(ExponentialLR, gamma=0.5))
    saved, other = build(config), build(config.copy().training(lr=lr, kl_coeff=64.0, kl_target=1e9))
    saved.train()
    other.restore(saved.save(tmp_path))
    result = other.train()["learners"][MODULE]
    assert (result[RATE], result["curr_kl_coeff"]) == (lr / 4, 32)
    assert same(saved.get_weights(), other.get_weights()) == (lr == 0)


def test_a_policy_loads_in_a_process_that_has_neither_the_env_nor_ray(build, tmp_path):
    rl.register_env("only here", lambda config: Counter())
    algo = build(small("only here"))
    algo.train()
    expected = algo.get_module().forward_inference({"obs": torch.ones(1, 1)})["action_dist_inputs"].argmax().item()
    code = f"""
import rl, sys
print(rl.load_policy({algo.save(tmp_path)!r}).act([1.0]))
assert not {{"ray", "tests.helpers"}} & set(sys.modules)
print(rl.Algorithm.from_checkpoint({str(tmp_path)!r}, trust=True).train()["training_iteration"])
"""
    assert run_fresh("-c", code).split() == [str(expected), "2"]
