"""Our numbers against the installed RLlib's, given the same weights and data."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.sides import rllib_sac_config
from rl.core.learner.minibatches import DeviceBatch
from rl.data.tensors import to_torch
from rl.ops.vtrace import vtrace
from tests.helpers import MODULE, random_batch, sharpen, small

pytestmark = pytest.mark.xdist_group("rllib")  # Importing it once is slow enough.
ENVS = ["CartPole-v1", "Pendulum-v1"]
LOSS = {
    "gamma": 0.9,
    "lambda_": 0.8,
    "clip_param": 0.1,
    "vf_loss_coeff": 0.3,
    "entropy_coeff": 0.02,
    "kl_coeff": 0.4,
}


def pair(build, env, shared):
    """Our algorithm, RLlib's learner with the same weights, and the parameters side by side."""
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    model = {"fcnet_hiddens": [8, 8], "vf_share_layers": shared, "free_log_std": False}
    loss = LOSS | {"vf_clip_param": 9.0 if env == "CartPole-v1" else 400.0}
    algo = sharpen(build(small(env, model_config=model, env_config={"max_episode_steps": 14}, **loss)))
    config = PPOConfig().environment(env).training(**loss).rl_module(model_config=DefaultModelConfig(**model))
    theirs = config.build_learner(env=gym.make(env))
    (ours,) = algo.learner_group.foreach_learner(lambda learner: learner)
    mine, other = ours.module[MODULE], theirs.module[MODULE]
    encoders = (
        [(mine.encoder, other.encoder)]
        if shared
        else [(mine.encoder, other.encoder.actor_encoder), (mine.vf_encoder, other.encoder.critic_encoder)]
    )
    parameters = side_by_side(*encoders, (mine.pi, other.pi), (mine.vf, other.vf))
    assert len(parameters) == len(list(mine.parameters()))
    return algo, ours, theirs, parameters


def side_by_side(*parts):
    """Pairs of parameters, from pairs of networks. RLlib's may be a list of pieces."""
    return [
        both
        for mine, other in parts
        for both in zip(
            mine.parameters(), nn.ModuleList(other if type(other) is list else [other]).parameters(), strict=True
        )
    ]


def move(parameters, scale, generator):
    for mine, _ in parameters:
        mine.data += scale * torch.randn(mine.shape, generator=generator)
    copy_weights(parameters)


def assert_equal_losses(ours, theirs, columns, parameters, terms=()):
    """The total, the named terms and every gradient."""
    losses = []
    for learner, config in (ours, ours.module_configs[MODULE]), (theirs, theirs.config):
        torch.manual_seed(0)
        output = learner.module[MODULE].forward_train(columns)
        losses.append(learner.compute_loss_for_module(module_id=MODULE, config=config, batch=columns, fwd_out=output))
        losses[-1].backward()
    torch.testing.assert_close(*losses, atol=1e-5, rtol=1e-6)
    for name in terms:
        expected = theirs.metrics.peek((MODULE, name)).item()
        assert ours.metrics.peek((MODULE, name)) == pytest.approx(expected, abs=1e-5, rel=1e-6), name
    for mine, other in parameters:
        torch.testing.assert_close(mine.grad, other.grad.view_as(mine), atol=1e-5, rtol=1e-6)


def learner_of(config, env):
    return config.build_learner_group(env=env).foreach_learner(lambda learner: learner)[0]


def copy_weights(parameters):
    for mine, other in parameters:
        other.data.copy_(mine.data)


def prepared(learner, batch):
    data = DeviceBatch(batch, learner.module[MODULE], learner.device)
    return learner.prepare_batch(module_id=MODULE, config=learner.module_configs[MODULE], batch=batch, data=data)


@pytest.mark.parametrize("env", ENVS)
def test_gae_before_standardisation(build, env):
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    algo, ours, theirs, parameters = pair(build, env, shared=False)
    copy_weights(parameters)
    batch = algo.env_runner_group.sample(150)[MODULE]
    if env == "CartPole-v1":
        assert batch.terminated.any() and not batch.terminated.all()
    episodes = []
    for i, (start, stop) in enumerate(zip(batch.offsets, batch.offsets[1:])):
        episode = SingleAgentEpisode(
            observations=[*batch["obs"][start:stop], batch.last["obs"][i]],
            actions=list(batch["actions"][start:stop]),
            rewards=list(batch["rewards"][start:stop]),
            terminated=bool(batch.terminated[i]),
            len_lookback_buffer=0,
        )
        episodes.append(episode.to_numpy())
    out = theirs._learner_connector(rl_module=theirs.module, batch={}, episodes=episodes, shared_data={})[MODULE]
    real = np.asarray(out["loss_mask"])
    targets = np.asarray(out["value_targets"])[real]
    values = theirs.module[MODULE].compute_values(out).detach().numpy()[real]
    found = prepared(ours, batch)
    np.testing.assert_allclose(found["value_targets"], targets, atol=1e-5, rtol=1e-6)
    np.testing.assert_allclose(found["advantages"], targets - values, atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("env", ENVS)
def test_ppo_loss_terms_and_gradients(build, env, shared):
    algo, ours, theirs, parameters = pair(build, env, shared)
    batch = algo.env_runner_group.sample(150)[MODULE]
    columns = to_torch({**batch.columns, **prepared(ours, batch)})
    columns["advantages"] = (columns["advantages"] - columns["advantages"].mean()) / columns["advantages"].std()
    move(parameters, 0.08, torch.Generator().manual_seed(1))  # So that the ratio's clip and the KL matter.
    names = "policy_loss", "vf_loss", "vf_loss_unclipped", "entropy", "mean_kl_loss", "vf_explained_var"
    assert_equal_losses(ours, theirs, columns, parameters, names)
    terms = ours.metrics.peek(MODULE)
    assert terms["vf_loss"] < terms["vf_loss_unclipped"] and terms["mean_kl_loss"] > 1e-3


@pytest.mark.parametrize("length", [1, 2, 12])
def test_vtrace_at_episode_ends_and_cuts(length):
    from ray.rllib.algorithms.impala.torch.vtrace_torch_v2 import vtrace_torch

    rng = np.random.default_rng(length)
    log_ratios, rewards, values = rng.normal(size=(3, 4, length)).astype("f4")
    terminated, after_cut = rng.random((4, length)) < 0.3, rng.normal(size=4).astype("f4")
    theirs = vtrace_torch(
        target_action_log_probs=torch.tensor(log_ratios.T),
        behaviour_action_log_probs=torch.zeros(length, 4),
        discounts=torch.tensor(0.9 * ~terminated.T, dtype=torch.float32),
        rewards=torch.tensor(rewards.T),
        values=torch.tensor(values.T),
        bootstrap_values=torch.tensor(after_cut),
        clip_rho_threshold=1.5,
        clip_pg_rho_threshold=2.0,
    )
    ends = np.flatnonzero(terminated | (np.arange(length) == length - 1))
    bootstrap = after_cut[ends // length] * ~terminated.ravel()[ends]
    ours = vtrace(log_ratios.ravel(), rewards.ravel(), values.ravel(), ends, bootstrap, 0.9, 1.5, 2.0)
    np.testing.assert_allclose(ours, [part.T.reshape(-1) for part in theirs], atol=1e-5)


@pytest.mark.parametrize("algo", ["IMPALA", "APPO"])
def test_impala_and_appo_losses_and_gradients(algo):
    from ray.rllib.algorithms.appo import APPOConfig
    from ray.rllib.algorithms.impala import IMPALAConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    model, env = {"fcnet_hiddens": [8], "vf_share_layers": True}, gym.make("CartPole-v1")
    loss = {"gamma": 0.9, "vf_loss_coeff": 0.3, "entropy_coeff": 0.02, "vtrace_clip_pg_rho_threshold": 1.2}
    loss |= {"use_kl_loss": True, "clip_param": 0.1} if algo == "APPO" else {}
    config = (APPOConfig if algo == "APPO" else IMPALAConfig)().training(**loss).learners(num_learners=0)
    config.env_runners(rollout_fragment_length=5).rl_module(model_config=DefaultModelConfig(**model))
    theirs = config.build_learner(env=env)
    ours = learner_of(small(None, algo, model_config=model, **loss), env)
    mine, other = ours.module[MODULE], theirs.module[MODULE]
    parameters = side_by_side((mine.encoder, other.encoder), (mine.pi, other.pi), (mine.vf, other.vf))

    generator = torch.Generator().manual_seed(0)
    for is_target in (True, False):  # Sampler, target network and policy all differ.
        move(parameters, 0.2, generator)
        if is_target and algo == "APPO":
            other.make_target_networks()
            ours.target(MODULE)

    batch = random_batch(40, segment=5)
    flags = {"terminateds": np.arange(40) % 5 == 4, "loss_mask": np.ones(40, bool)}
    columns = to_torch({**batch.columns, **prepared(ours, batch), **flags})
    assert_equal_losses(ours, theirs, columns, parameters)


def transitions(env, rows=64):
    """One draw from a prioritised replay with 1 to 3 steps, under our names and RLlib's."""
    rng = np.random.default_rng(0)
    obs, following = rng.normal(size=(2, rows, *env.observation_space.shape))
    steps, terminated = rng.integers(1, 4, rows), rng.random(rows) < 0.2
    is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
    shared = {
        "obs": obs,
        "actions": rng.integers(2, size=rows) if is_discrete else rng.uniform(-1, 1, (rows, 1)),
        "rewards": 2 * rng.normal(size=rows),
        "weights": rng.random(rows),
    }
    torch.manual_seed(0)  # RLlib draws the same numbers in its forward pass.
    noise = torch.stack([torch.randn(rows, 1), torch.randn(rows, 1)], 1)
    ours = {"next": {"obs": following}, "discounts": 0.9**steps * ~terminated, "noise": noise}
    return to_torch({**shared, **ours, "new_obs": following, "n_step": steps, "terminateds": terminated})


def part_from_targets(ours, theirs, parameters):
    """Give both learners the same weights, and the same other weights in their targets."""
    generator = torch.Generator().manual_seed(0)
    move(parameters, 0.2, generator)
    ours.target(MODULE)
    for network, target in theirs.module[MODULE].get_target_network_pairs():
        target.load_state_dict(network.state_dict())
    move(parameters, 0.2, generator)


@pytest.mark.parametrize(("double_q", "dueling", "kind"), [(True, True, "huber"), (False, False, "mse")])
def test_dqn_loss_and_gradients(double_q, dueling, kind):
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    model, env = {"fcnet_hiddens": [8, 8], "fcnet_activation": "relu"}, gym.make("CartPole-v1")
    loss = {"gamma": 0.9, "double_q": double_q, "dueling": dueling, "td_error_loss_fn": kind}
    theirs = DQNConfig().training(**loss).rl_module(model_config=DefaultModelConfig(**model)).build_learner(env=env)
    ours = learner_of(small(None, "DQN", model_config=model, **loss), env)
    mine, other = ours.module[MODULE], theirs.module[MODULE]
    parameters = side_by_side(
        (mine.encoder, other.encoder), (mine.af, other.af), *([(mine.vf, other.vf)] if dueling else [])
    )
    assert len(parameters) == len(list(mine.parameters()))
    part_from_targets(ours, theirs, parameters)
    assert_equal_losses(ours, theirs, transitions(env), parameters, ["qf_loss", "qf_mean", "td_error_mean"])


@pytest.mark.parametrize("name", ENVS)
def test_sac_losses_and_gradients(name):
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    model, env = {"fcnet_hiddens": [8, 8], "fcnet_activation": "relu"}, gym.make(name)
    loss = {"gamma": 0.9, "initial_alpha": 0.4, "target_entropy": 0.2}
    theirs = (
        rllib_sac_config().training(**loss).rl_module(model_config=DefaultModelConfig(**model)).build_learner(env=env)
    )
    ours = learner_of(small(None, "SAC", model_config=model, td_error_loss_fn="huber", **loss), env)
    mine, other = ours.module[MODULE], theirs.module[MODULE]
    parameters = side_by_side(
        *[(getattr(mine, n), [getattr(other, f"{n}_encoder"), getattr(other, n)]) for n in ("pi", "qf", "qf_twin")]
    )
    parameters.append((mine.log_alpha, theirs.curr_log_alpha[MODULE]))
    assert len(parameters) == len(list(mine.parameters()))
    part_from_targets(ours, theirs, parameters)
    terms = ["qf_loss", "qf_twin_loss", "policy_loss", "alpha_loss", "td_error_mean"]
    assert_equal_losses(ours, theirs, transitions(env), parameters, terms)


def test_marwil_loss_and_gradients():
    from ray.rllib.algorithms.marwil import MARWILConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    model, env = {"fcnet_hiddens": [8], "vf_share_layers": True}, gym.make("CartPole-v1")
    loss = {"beta": 1.5, "vf_coeff": 0.3, "moving_average_sqd_adv_norm_update_rate": 0.9}
    theirs = MARWILConfig().training(**loss).rl_module(model_config=DefaultModelConfig(**model)).build_learner(env=env)
    ours = learner_of(small(None, "MARWIL", model_config=model, max_advantage_weight=None, **loss), env)
    mine, other = ours.module[MODULE], theirs.module[MODULE]
    parameters = side_by_side((mine.encoder, other.encoder), (mine.pi, other.pi), (mine.vf, other.vf))
    move(parameters, 0.2, torch.Generator().manual_seed(0))
    batch = random_batch(40)
    columns = to_torch({**batch.columns, **prepared(ours, batch)})
    assert_equal_losses(ours, theirs, columns, parameters, ["policy_loss", "vf_loss", "moving_avg_sqd_adv_norm"])
