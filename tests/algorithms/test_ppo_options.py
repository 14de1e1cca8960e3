import numpy as np
import pytest
import torch

import rl
from rl.ops.barrier import kl_from_uniform
from tests.helpers import MODULE, same


def ppo(compile=False, **training):
    config = rl.PPOConfig().environment("CartPole-v1").debugging(seed=0).framework(compile=compile)
    config.rl_module(model_config={"fcnet_hiddens": [8]})
    return config.training(**{"train_batch_size_per_learner": 128, "minibatch_size": 32, "lr": 0.02, **training})


def trained(config, iterations=1):
    with config.build() as algo:
        results = [algo.train()["learners"][MODULE] for _ in range(iterations)]
        return results[-1], algo.get_weights()[MODULE]


@pytest.mark.parametrize("compile", [False, True])
def test_target_kl_stops_after_the_first_epoch_that_passes_it(compile):
    result, weights = trained(ppo(compile, target_kl=0.004, num_epochs=30, lr=0.003))
    epochs = int(result["num_epochs_trained"])
    assert 1 < epochs < 30 and result["approx_kl"] > 0.006 and result["compiled"] == compile
    assert np.isfinite([result["policy_loss"], result["total_loss"], result["mean_kl_loss"]]).all()
    assert trained(ppo(target_kl=9, num_epochs=epochs - 1, lr=0.003))[0]["approx_kl"] <= 0.006
    torch.testing.assert_close(weights, trained(ppo(num_epochs=epochs, lr=0.003))[1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("interval", ["epoch", "update"])
def test_an_update_that_stops_early_steps_its_schedulers_once(interval):
    def halving(optimizer):
        return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    result, _ = trained(ppo(target_kl=1e-9, lr_schedulers=halving, lr_scheduler_interval=interval))
    assert result["num_epochs_trained"] == 1 and result["default_optimizer_learning_rate"] == pytest.approx(0.01)


@pytest.mark.parametrize("compile", [False, True])
def test_clip_param_follows_its_schedule(compile):
    with ppo(clip_param=0.3, num_epochs=3).build() as first, ppo(clip_param=0.01, num_epochs=3).build() as second:
        first.train()
        second.set_state(first.get_state())
        first.train(), second.train()
        unchanged, expected = first.get_weights()[MODULE], second.get_weights()[MODULE]
    _, weights = trained(ppo(compile, clip_param=[[0, 0.3], [128, 0.3], [256, 0.01]], num_epochs=3), 2)
    torch.testing.assert_close(weights, expected, atol=1e-3, rtol=0)
    assert not same(unchanged, expected)


@pytest.mark.parametrize("normalize", [False, True])
def test_advantages_are_normalised_only_on_request(normalize):
    # Before any step the ratio is 1, so the policy's loss is minus the mean advantage. CartPole's is positive.
    result, _ = trained(ppo(normalize_advantage=normalize, num_epochs=1, minibatch_size=None))
    assert abs(result["policy_loss"]) < 1e-5 if normalize else result["policy_loss"] < -1


def test_the_log_barrier_is_the_kl_from_the_uniform_policy_over_legal_actions():
    logits = torch.tensor([[0.3, -1e30, 2.0, -1.0], [0.0, 0.0, -1e30, -1e30]])
    expected = [sum(np.log(1 / 3 / p) for p in logits[0, [0, 2, 3]].softmax(0).tolist()) / 3, 0]
    assert kl_from_uniform(logits, logits > -1e30).tolist() == pytest.approx(expected, abs=1e-6)
    with pytest.raises(ValueError, match="log_barrier_coeff is for Discrete"):
        ppo(log_barrier_coeff=0.1).environment("Pendulum-v1").build()


def test_the_barrier_and_adam_without_momentum_are_compiled():
    def game(compile=False, **own):
        settings = {"log_barrier_coeff": [[0, 1.0], [512, 0.0]], "adam_beta1": 0, "num_epochs": 2, **own}
        return trained(ppo(compile, **settings).environment("open_spiel:leduc_poker"), 2)

    (result, eager), (_, compiled) = game(), game(True)
    torch.testing.assert_close(eager, compiled, atol=1e-3, rtol=0)
    assert game(log_barrier_coeff=1e-9)[0]["log_barrier"] > result["log_barrier"] > 0
    assert not same(eager, game(adam_beta1=0.9)[1])
