from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rl
from rl.algorithms.dqn import DQNModule
from rl.algorithms.sac import SACModule
from rl.cli.defaults import default_config
from rl.core.learner.adam import Adam
from rl.core.rl_module.distributions import SquashedGaussian
from rl.core.rl_module.rl_module import with_time_axis
from rl.data.tensors import to_numpy, to_torch
from tests.core.rl_module.test_spaces import ACTIONS, OBSERVATIONS, AnySpaces, FewLegal
from tests.helpers import MODULE, OFF_POLICY, Counter, all_finite, box, random_batch, same, small

both = pytest.mark.parametrize("algo", OFF_POLICY)


def learner_of(algo):
    return algo.learner_group.foreach_learner(lambda learner: learner)[0]


def fast(algo):
    """Settings under which a tiny problem is learned in a moment, with an entropy bonus too small to matter."""
    own = {"lr": 0.03} if algo == "DQN" else {"critic_lr": 0.03, "initial_alpha": 1e-6, "alpha_lr": 0}
    return {"tau": 0.3, "td_error_loss_fn": "mse", "train_batch_size_per_learner": 32, "training_intensity": 32, **own}


def values_at(algo, obs):
    module, batch = algo.get_module(), {"obs": torch.tensor([obs])}
    if isinstance(module, DQNModule):
        return module.forward_inference(batch)["action_dist_inputs"][0].numpy()
    return to_numpy(module.q_values(module.features(batch)[0])[0][0])


@both
@pytest.mark.parametrize(("end", "low", "high"), [("truncated", 9.5, 10.5), ("terminated", 2, 4.2), ("both", 2, 4.2)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(build, algo, end, low, high):
    options = {"length": 5, "end": end, "constant": True}
    trained = build(small(Counter, algo, env_config=options, gamma=0.9, n_step=3, **fast(algo)))
    for _ in range(2):
        trained.train()
    assert low < values_at(trained, [1.0]).mean() < high


@both
@pytest.mark.parametrize(("envs", "steps"), [(1, 1), (1, 30), (7, 5), (16, 60)])
def test_the_replay_ratio_is_the_same_for_any_number_of_envs(build, algo, envs, steps):
    config = small(algo=algo, num_envs_per_env_runner=envs, env_steps_per_update=steps, training_intensity=3)
    config.training(train_batch_size_per_learner=24, num_steps_sampled_before_learning_starts=20)
    result = build(config.reporting(min_sample_timesteps_per_iteration=60)).train()["learners"][MODULE]
    assert (result["replay_size"], result["num_module_steps_trained"], result["num_target_updates"]) == (60, 120, 5)


@both
@pytest.mark.parametrize("lstm", [False, True])
@pytest.mark.parametrize("name", ["channels last", "image and more", "unsigned", "nested", "multi discrete", "matrix"])
def test_the_modules_take_the_space_and_act_alike_in_numpy_and_torch(build, tmp_path, algo, name, lstm):
    options = {"obs": (ACTIONS | OBSERVATIONS)[name], "act": ACTIONS["discrete" if algo == "DQN" or lstm else "matrix"]}
    model = {"use_lstm": lstm, "fcnet_hiddens": [8], "max_seq_len": 4}
    config = small(AnySpaces, algo, env_config=options, model_config=model, n_step=(1, 3), env_steps_per_update=16)
    trained = build(config.training(train_batch_size_per_learner=16, replay_buffer_config={"capacity": 50, "beta": 1}))
    assert trained.train()["learners"][MODULE]["num_non_finite_gradients_skipped"] == 0
    assert options["act"].contains(rl.load_policy(trained.save(tmp_path)).act(options["obs"].sample(), explore=True))
    batch = trained.env_runner_group.sample(2)[MODULE]
    inputs = to_torch(with_time_axis(batch.columns) if lstm else batch.columns)
    logits = trained.get_module().forward_exploration(inputs)["action_dist_inputs"]
    np.testing.assert_allclose(logits.reshape(2, -1), batch["action_dist_inputs"], atol=1e-5)
    if name == "channels last":
        assert learner_of(trained).replays[MODULE].transitions(np.arange(2), 1, 1.0, 1)["obs"].dtype == np.uint8


class Recall(gym.Env):
    """Pays for naming, at the third step, what it showed at the first."""

    observation_space, action_space = box(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = self.np_random.integers(2), 0
        return np.eye(2, dtype="f4")[self.cue], {}

    def step(self, action):
        self.t += 1
        return np.zeros(2, "f4"), float(self.t == 3 and action == self.cue), self.t == 3, False, {}


@both
def test_an_lstm_learns_to_remember(build, algo):
    model = {"use_lstm": True, "fcnet_hiddens": [8], "lstm_cell_size": 8, "max_seq_len": 3}
    own = fast(algo) | {"training_intensity": 8} | ({"actor_lr": 0.03, "initial_alpha": 0.1} if algo == "SAC" else {})
    trained = build(small(Recall, algo, model_config=model, evaluation_duration=20, **own))
    for _ in range(6):
        trained.train()
    assert trained.evaluate()["env_runners"]["episode_return_mean"] == 1


@both
@pytest.mark.parametrize("in_info", [False, True])
def test_no_illegal_action_is_taken_or_valued(build, tmp_path, algo, in_info):
    own = {"epsilon": 0.5} if algo == "DQN" else {}
    trained = build(small(FewLegal, algo, env_config={"in_info": in_info}, evaluation_interval=1, **own))
    for _ in range(2):
        result = trained.train()["learners"][MODULE]
    assert np.isfinite(list(result.values())).all() and result["td_error_mean"] < 10
    assert 0 < result.get("entropy", 1) <= np.log(3) and result["num_non_finite_gradients_skipped"] == 0
    policy, env = rl.load_policy(trained.save(tmp_path)), FewLegal({"in_info": in_info})
    for seed in range(20):
        obs, info = env.reset(seed=seed)
        assert env.mask[policy.act(obs, action_mask=info.get("action_mask"), explore=bool(seed % 2))]


@pytest.mark.parametrize("double_q", [False, True])
def test_dqns_target_is_the_best_legal_value(double_q):
    config = small(None, "DQN", dueling=False, double_q=double_q, gamma=0.5, lr=0)
    group = config.build_learner_group(spaces={MODULE: (box(1), spaces.Discrete(3))})
    weights = group.get_weights()
    weights[MODULE] |= {"af.0.weight": torch.zeros(3, 8), "af.0.bias": torch.tensor([0.0, 4.0, 100.0])}
    group.set_weights(weights)
    inputs = {"obs": np.zeros((32, 1)), "action_mask": np.tile([True, True, False], (32, 1))}
    columns = {**inputs, "actions": [0] * 32, "rewards": [1.0] * 32}
    result = group.update({MODULE: rl.Batch(columns, offsets=range(33), terminated=[False] * 32, last=inputs)})
    assert result[MODULE]["td_error_mean"] == 1 + 0.5 * 4


def test_epsilon_follows_its_schedule_on_the_runners_and_evaluation_is_greedy(build):
    algo = build(small(Counter, "DQN", env_config={"constant": True}, lr=0, epsilon=[[0, 1], [128, 0.2]]))
    assert [algo.train()["learners"][MODULE]["epsilon"] for _ in range(3)] == pytest.approx([0.6, 0.2, 0.2])
    batch = algo.env_runner_group.sample(2000)[MODULE]
    greedy = batch["actions"] == values_at(algo, [1.0]).argmax()
    assert greedy.mean() == pytest.approx(0.9, abs=0.025)
    np.testing.assert_allclose(np.exp(batch["action_logp"]), np.where(greedy, 0.9, 0.1), rtol=1e-5)


def test_sac_is_the_same_whatever_the_bounds_of_its_actions(build):
    def scaled(limit):
        return gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-limit), np.float32(limit))

    runs = [build(small(partial(scaled, limit), "SAC", initial_alpha=0.5)) for limit in (1, 100)]
    narrow, wide = ([algo.train()["learners"][MODULE] for _ in range(2)][-1] for algo in runs)
    assert narrow["alpha_loss"] and wide == pytest.approx(narrow, rel=1e-3)
    np.testing.assert_allclose(*[algo.env_runner_group.sample(8)[MODULE]["action_logp"] for algo in runs], atol=1e-3)


def test_a_squashed_gaussians_log_probs_are_those_of_torchs_transformed_normal():
    generator = torch.Generator().manual_seed(0)
    logits, noise = torch.randn(50, 4, generator=generator) * 0.4, torch.randn(50, 2, generator=generator)
    normal = torch.distributions.Normal(logits[:, :2], logits[:, 2:].exp())
    actions, log_probs = SquashedGaussian(logits).from_noise(noise)
    expected = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    for found in log_probs, SquashedGaussian(logits).logp(actions):
        torch.testing.assert_close(found, expected.log_prob(actions).sum(1), atol=2e-3, rtol=0)
    assert SquashedGaussian(logits * 1e3).from_noise(noise)[1].isfinite().all()


class NoisyDQN(DQNModule):
    def setup(self):
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.layers(batch["obs"])}


class NoisySAC(SACModule):
    def setup(self):
        super().setup()
        for network in self.pi, self.qf:
            network.insert(1, nn.Sequential(nn.BatchNorm1d(8), nn.Dropout()))


@pytest.mark.parametrize(("algo", "module"), [("DQN", NoisyDQN), ("SAC", NoisySAC)])
def test_the_target_follows_at_its_interval_with_buffers_and_greedy_actions_repeat(build, tmp_path, algo, module):
    config = small(algo=algo, rl_module_spec=rl.RLModuleSpec(module), target_network_update_freq=128, tau=1)
    trained = build(config.training(training_intensity=1))
    for iteration in range(1, 5):
        assert trained.train()["learners"][MODULE]["num_target_updates"] == iteration // 2
        target, weights = learner_of(trained).target(MODULE).module.get_state(), trained.get_weights()[MODULE]
        critic = [name for name in weights if name.startswith(("layers", "qf"))]
        assert [same(target[name], weights[name]) for name in critic if "running" in name] == [iteration % 2 == 0] * 2
        assert all(same(target[name], weights[name]) for name in critic) == (iteration % 2 == 0)
    policy = rl.load_policy(trained.save(tmp_path), trust=True)
    assert len({policy.act(np.ones(4)) for _ in range(100)}) == 1 and same(policy.module.get_state(), weights)


@both
@pytest.mark.parametrize("reward", [1e6, np.inf])
def test_huge_rewards_or_a_single_row_leave_weights_and_priorities_finite(algo, reward):
    config = small(None, algo, td_error_loss_fn="mse", replay_buffer_config={"alpha": 1}, training_intensity=64)
    group, batch = config.build_learner_group(env=gym.make("CartPole-v1")), random_batch(10)
    assert np.isfinite(list(group.update({MODULE: random_batch(1)})[MODULE].values())).all()
    batch["rewards"][3] = reward
    skipped = group.update({MODULE: batch})[MODULE]["num_non_finite_gradients_skipped"]
    assert all_finite(group.get_weights()) and (skipped > 0) == (reward > 1e6)
    assert np.isfinite(group.get_state()["learner"]["replays"][MODULE]["priorities"]).all()


@pytest.mark.parametrize(("algo", "env"), [("DQN", "CartPole-v1"), ("SAC", "Pendulum-v1")])
def test_a_resumed_run_is_the_unbroken_one_and_without_its_replay_it_fills_a_new_one(build, tmp_path, algo, env):
    config = small(env, algo, replay_buffer_config={"capacity": 100, "alpha": 0.6}, n_step=3, training_intensity=2.5)
    saved = build(config.training(num_steps_sampled_before_learning_starts=64))
    for _ in range(2):
        saved.train()
    with rl.Algorithm.from_checkpoint(saved.save(tmp_path / "whole")) as restored:
        assert same(saved.train()["learners"], restored.train()["learners"])
        assert same(saved.get_state()["learner_group"], restored.get_state()["learner_group"])
    light = build(config.training(store_buffer_in_checkpoints=False))
    light.restore(tmp_path / "whole")
    light.restore(light.save(tmp_path / "light"))
    assert [light.train()["learners"][MODULE]["num_module_steps_trained"] for _ in range(2)] == [0, 192]


@pytest.mark.parametrize(
    ("algo", "env", "settings", "message"),
    [
        ("DQN", "Pendulum-v1", {}, "DQN needs Discrete actions"),
        ("SAC", AnySpaces, {"env_config": {"obs": box(1), "act": box(1)}}, "bounded Box"),
        ("SAC", "Pendulum-v1", {"lr": 0.1}, "lr does not apply"),
        ("DQN", "CartPole-v1", {"num_epochs": 2}, "num_epochs does not apply"),
        ("DQN", "CartPole-v1", {"epsilon": [[0, 2]]}, "a number from 0 to 1"),
        ("DQN", "CartPole-v1", {"n_step": (3, 1)}, "n_step"),
        ("DQN", "CartPole-v1", {"replay_buffer_config": {"size": 5}}, "a dict of capacity"),
        ("DQN", "CartPole-v1", {"replay_buffer_config": {"type": "uniform", "alpha": 1}}, "only with priorities"),
        ("SAC", "CartPole-v1", {"model_config": {"vf_share_layers": True}}, "does not apply"),
        ("DQN", "CartPole-v1", {"rl_module_spec": rl.RLModuleSpec(SACModule)}, "no option 'dueling'"),
    ],
)
def test_what_could_not_work_is_refused(algo, env, settings, message):
    with pytest.raises(ValueError, match=message):
        small(env, algo, **settings).build()


def test_a_module_of_another_family_is_refused():
    other = type("Other", (rl.DefaultRLModule,), {})
    with pytest.raises(TypeError, match="subclass of rl.DQNModule"):
        small(algo="DQN", rl_module_spec=rl.RLModuleSpec(other)).build()


def test_options_that_equal_ppos_defaults_still_count(build):
    module = build(small(algo="DQN", model_config=rl.DefaultModelConfig(fcnet_hiddens=(64, 64)))).get_module()
    assert module.encoder.size == 64 and isinstance(module.encoder.mlp[1], nn.ReLU)


def test_our_adam_is_torchs():
    parameters = [[nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(2))] for _ in range(2)]
    for own, kind in zip(parameters, (Adam, partial(torch.optim.Adam, fused=True))):
        optimizer = kind(own, lr=0.1, weight_decay=0.1)
        for step in range(5):
            optimizer.zero_grad()
            sum(parameter.sin().sum() for parameter in own[: 1 + step % 2]).backward()
            optimizer.step()
    assert same(*[[parameter.detach() for parameter in own] for own in parameters])


@both
def test_self_play_with_the_commands_settings(build, algo):
    config = default_config(algo, "open_spiel:tic_tac_toe", None).reporting(min_sample_timesteps_per_iteration=0)
    trained = build(config.training(num_steps_sampled_before_learning_starts=0).self_play(snapshot_interval=1))
    results = [trained.train() for _ in range(3)]
    assert list(results[-1]["learners"]) == ["main"] and results[-1]["league"]["size"] > 1
    assert results[-1]["learners"]["main"]["num_target_updates"] > 0 and list(learner_of(trained).replays) == ["main"]
