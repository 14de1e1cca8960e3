from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.optim.lr_scheduler import ConstantLR, ExponentialLR

import rl
from rl.offline import Episode, EpisodeWriter
from tests.algorithms.families import EVERY, OPTIMIZERS, REPLAYING, spaces_for
from tests.core.rl_module.test_modules import Noisy
from tests.helpers import MODULE, OFFLINE, Counter, all_finite, box, random_batch, same, small

every, offline = pytest.mark.parametrize("algo", EVERY), pytest.mark.parametrize("algo", OFFLINE)
SPACES = {MODULE: (box(4), gym.spaces.Discrete(2))}


@offline
@pytest.mark.parametrize("rows", [1, 65])
def test_a_remainder_or_a_single_row_stays_finite(config_for, algo, rows):
    with config_for("CartPole-v1", algo, minibatch_size=64).build_learner_group(spaces=SPACES) as group:
        result = group.update({MODULE: random_batch(rows)})[MODULE]
        assert np.isfinite(list(result.values())).all() and all_finite(group.get_weights())
    assert (result["num_module_steps_trained"], result["num_non_finite_gradients_skipped"]) == (rows, 0)


@offline
@pytest.mark.parametrize("field", ["obs", "rewards"])
def test_a_nan_in_an_episode_is_an_error_that_names_the_field(build, tmp_path, algo, field):
    columns = {"obs": np.zeros((4, 1), "f4"), "actions": np.zeros(3, int), "rewards": np.zeros(3, "f4")}
    columns[field][1] = np.nan
    with pytest.raises(ValueError, match=f"nan.*{field}|{field}.*(nan|NaN|finite)"):
        with EpisodeWriter(tmp_path, Counter.observation_space, Counter.action_space) as writer:
            writer.add(Episode(*columns.values(), True))
        build(small(Counter, algo, input_=tmp_path)).train()


@every
def test_a_non_finite_gradient_is_skipped_and_counted(build, config_for, algo):
    config = config_for("CartPole-v1", algo)

    class Broken(config.default_learner_class):
        def compute_loss_for_module(self, **kwargs):
            return super().compute_loss_for_module(**kwargs) * float("inf")

    trained = build(config.training(learner_class=Broken))
    before = {name: own.clone() for name, own in trained.get_module().named_parameters() if own.requires_grad}
    assert trained.train()["learners"][MODULE]["num_non_finite_gradients_skipped"] > 0
    assert before and all(torch.equal(own, trained.get_weights()[MODULE][name]) for name, own in before.items())


@offline
def test_dropout_and_batch_norm_act_only_in_training(build, config_for, tmp_path, algo):
    trained = build(config_for("CartPole-v1", algo, rl_module_spec=rl.RLModuleSpec(Noisy), evaluation_interval=1))
    trained.train()
    weights, policy = trained.get_weights()[MODULE], rl.load_policy(trained.save(tmp_path), trust=True)
    assert weights["body.1.num_batches_tracked"] > 0 and len({policy.act(np.zeros(4)) for _ in range(100)}) == 1
    assert same(policy.module.get_state(), weights)


@every
@pytest.mark.parametrize("minibatches", [1, 8])
def test_chained_schedulers_follow_plain_torch(config_for, algo, minibatches):
    chain = [partial(ConstantLR, factor=0.1, total_iters=2), partial(ExponentialLR, gamma=0.9)]
    cut = {"training_intensity": minibatches} if algo in REPLAYING else {"minibatch_size": 64 // minibatches}
    config = config_for("CartPole-v1", algo, lr_schedulers=chain, **cut)
    config.update_from_dict({name: config.lr for name in config.declared_settings() if name.endswith("_lr")})
    plain = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=config.lr)
    schedulers = [make(plain) for make in chain]
    with config.build_learner_group(spaces={MODULE: spaces_for(algo)}) as group:
        for _ in range(3):
            result = group.update({MODULE: random_batch(64)})[MODULE]
            plain.step()
            for scheduler in schedulers:
                scheduler.step()
            names = [key.removesuffix("_learning_rate") for key in result if key.endswith("_learning_rate")]
            for name in names:
                (optimizer,) = group.foreach_learner(rl.Learner.get_optimizer, optimizer_name=name)
                assert optimizer.param_groups[0]["lr"] == result[f"{name}_learning_rate"] == plain.param_groups[0]["lr"]
            assert len(names) == OPTIMIZERS[algo]
