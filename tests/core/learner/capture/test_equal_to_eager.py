"""The compiled step computes what the eager one does, for each algorithm, space and model."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rl
from rl.core.learner.capture import program
from rl.core.learner.capture.cuda import CudaExecutor
from rl.core.rl_module.model_config import ACTIVATIONS
from tests.core.learner.capture.helpers import assert_close, large, learner_of, plain, train_alike, trained_state
from tests.core.rl_module.test_spaces import ACTIONS, OBSERVATIONS, AnySpaces, FewLegal
from tests.helpers import EVERY, MODULE, OFF_POLICY, box, random_batch, same, small, two_poles

LSTM = {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}
EVERY_ACTION = spaces.Tuple(list(ACTIONS.values()))


def only_by_default(values, *chosen):
    return [value if value in chosen else large(value) for value in values]


def steps_of(algo):
    """Settings for several gradient steps per iteration."""
    if algo in OFF_POLICY:
        return {"train_batch_size_per_learner": 16, "training_intensity": 1}
    return {"minibatch_size": 16, "num_epochs": 2, "lr": 3e-3}


@pytest.mark.parametrize("algo", EVERY)
def test_discrete_actions(both, config_for, algo):
    train_alike(*both(config_for("CartPole-v1", algo, **steps_of(algo))))


@pytest.mark.parametrize("algo", only_by_default([algo for algo in EVERY if algo != "DQN"], "SAC"))
def test_continuous_actions(both, config_for, algo):
    train_alike(
        *both(config_for(AnySpaces, algo, env_config={"obs": box(3), "act": ACTIONS["matrix"]}, **steps_of(algo)))
    )


@pytest.mark.parametrize("algo", only_by_default([algo for algo in EVERY if algo not in OFF_POLICY], "PPO"))
def test_every_action_space_at_once(both, config_for, algo):
    settings = steps_of(algo) | ({"use_kl_loss": True} if algo in ("PPO", "APPO") else {})
    train_alike(*both(config_for(AnySpaces, algo, env_config={"obs": box(3), "act": EVERY_ACTION}, **settings)))


@pytest.mark.large
@pytest.mark.parametrize("name", ACTIONS)
def test_each_action_space_alone(both, name):
    model = {"fcnet_hiddens": [8], "free_log_std": False}
    train_alike(*both(plain(env=AnySpaces, env_config={"obs": box(3), "act": ACTIONS[name]}, model_config=model)))


@pytest.mark.parametrize("name", only_by_default(OBSERVATIONS, "image and more"))
def test_observation_spaces(both, name):
    options = {"obs": OBSERVATIONS[name], "act": spaces.Discrete(2)}
    model = {"fcnet_hiddens": [8], "conv_filters": [[2, 4, 4]], "conv_activation": "tanh"}
    train_alike(*both(plain(env=AnySpaces, env_config=options, model_config=model)))


@pytest.mark.parametrize("algo", only_by_default(EVERY, "PPO"))
def test_action_masks(both, config_for, algo):
    train_alike(*both(config_for(FewLegal, algo, env_config={"in_info": False}, **steps_of(algo))))


@pytest.mark.parametrize("algo", only_by_default(EVERY, "PPO"))
def test_an_lstm(both, config_for, algo):
    train_alike(*both(config_for("CartPole-v1", algo, model_config=LSTM, **steps_of(algo))))


@pytest.mark.large
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(both, activation):
    train_alike(*both(plain(model_config={"fcnet_hiddens": [8], "fcnet_activation": activation})))


class Normalized(rl.DefaultRLModule):
    def setup(self):
        super().setup()
        self.pi = torch.nn.Sequential(torch.nn.LayerNorm(8), self.pi)


def test_layer_norm(both):
    train_alike(*both(plain(rl_module_spec=rl.RLModuleSpec(Normalized))))


@pytest.mark.parametrize("by", ["global_norm", "norm", "value"])
def test_clipping(both, by):
    results = train_alike(*both(plain(grad_clip=0.02, grad_clip_by=by)))
    assert results[MODULE]["gradients_default_optimizer_global_norm"] > 0.1


@pytest.mark.parametrize(
    "algo, model", [("DQN", {"fcnet_hiddens": [8]}), large("SAC", {"fcnet_hiddens": [8]}), large("DQN", LSTM)]
)
def test_prioritised_replay(both, algo, model):
    replay = {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 1000}
    pair = both(small(algo=algo, replay_buffer_config=replay, model_config=model, **steps_of(algo)))
    train_alike(*pair)
    assert_close(*(learner_of(own)._td_errors for own in pair))


@pytest.mark.parametrize("algo", only_by_default(OFF_POLICY, "DQN"))
def test_a_target_that_follows_at_intervals(both, algo):
    config = small(algo=algo, target_network_update_freq=100, tau=0.5, n_step=3, **steps_of(algo))
    assert train_alike(*both(config), iterations=4)[MODULE]["num_target_updates"] == 2


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("updates_before", [0, 1])
def test_a_step_with_a_non_finite_gradient_is_skipped(both, bad, updates_before):
    pair, batch = both(plain()), random_batch(64)
    batch.columns |= {"advantages": batch["rewards"], "value_targets": batch["rewards"].copy()}
    batch["obs"][7] = bad
    for algo in pair:
        for _ in range(updates_before):
            algo.learner_group.update({MODULE: random_batch(64, seed=1)})
        result = algo.learner_group.update({MODULE: batch})[MODULE]
        assert result["num_non_finite_gradients_skipped"] == 2 and result["compiled"] is (algo is pair[1])
    assert_close(*map(trained_state, pair))


def test_an_update_with_only_non_finite_gradients_changes_nothing(build):
    algo, batch = build(plain(compile=True)), random_batch(64)
    algo.train()
    before, batch["obs"][:] = trained_state(algo), np.nan
    assert algo.learner_group.update({MODULE: batch})[MODULE]["num_non_finite_gradients_skipped"] == 8
    after = trained_state(algo)
    moments = [own["optimizers"][MODULE]["default_optimizer"]["state"] for own in (before, after)]
    assert same(before["modules"], after["modules"]) and same(*moments)


@pytest.mark.large
def test_an_epoch_that_is_longer_than_one_call(both):
    train_alike(*both(plain(train_batch_size_per_learner=600, minibatch_size=2, num_epochs=1, lr=1e-4)), iterations=1)


def test_modules_that_share_an_encoder(both):
    model = {"fcnet_hiddens": [8], "shared_encoder": "one"}
    train_alike(*both(two_poles(model_config=model, minibatch_size=16, num_epochs=2, lr=3e-3)))


@pytest.mark.parametrize("algo", only_by_default(EVERY, "PPO", "SAC", "MARWIL"))
@pytest.mark.parametrize("lstm", [False, True])
def test_the_gpus_executor_replays_the_step_on_the_cpu(both, config_for, monkeypatch, algo, lstm):
    monkeypatch.setattr(program, "executor_for", lambda device: CudaExecutor)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # As cuDNN is, while a GPU's step is recorded.
    model = LSTM if lstm else {"fcnet_hiddens": [8]}
    train_alike(*both(config_for("CartPole-v1", algo, model_config=model, **steps_of(algo))))


EFFICIENT = {"critic_blocks": 1, "standardize_observations": True, "weight_decay": 0.01, "scale_returns_to": 4}
VALUE_LEARNERS = [
    ("DQN", "CartPole-v1", {"num_atoms": 5, "noisy": True}),
    ("SAC", "Pendulum-v1", {"num_atoms": 5, "policy_delay": 2, **EFFICIENT}),
    ("SAC", "Pendulum-v1", {"pessimism": 0.5, "dynamics_loss_coeff": 1}),
    ("TD3", "Pendulum-v1", {}),
    ("IQL", "Pendulum-v1", {}),
    large("TD3BC", "Pendulum-v1", {}),
    large("CQL", "Pendulum-v1", {"bc_iters": 3, "num_actions": 2}),
    large("SAC", "CartPole-v1", {"num_atoms": 5}),
    large("DQN", "CartPole-v1", {"model_config": LSTM, "burn_in_len": 2}),
    *(large(algo, "CartPole-v1", {"model_config": LSTM}) for algo in ("IQL", "CQL")),
]


@pytest.mark.parametrize(("algo", "env", "settings"), VALUE_LEARNERS)
def test_distributional_delayed_and_offline_value_learners(both, config_for, algo, env, settings):
    train_alike(*both(config_for(env, algo, **steps_of("DQN"), **settings)))
