"""Our numbers against the installed RLlib's, given the same weights and data."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from rl.core.learner.minibatches import DeviceBatch
from rl.data.tensors import to_torch
from rl.ops.returns import vtrace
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
    parts = [*encoders, (mine.pi, other.pi), (mine.vf, other.vf)]
    parameters = [both for a, b in parts for both in zip(a.parameters(), b.parameters(), strict=True)]
    assert len(parameters) == len(list(mine.parameters()))
    return algo, ours, theirs, parameters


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
    generator = torch.Generator().manual_seed(1)
    for mine, _ in parameters:  # Move the policy, so that the ratio's clip and the KL matter.
        mine.data += 0.08 * torch.randn(mine.shape, generator=generator)
    copy_weights(parameters)

    losses = []
    for learner, config in (ours, ours.module_configs[MODULE]), (theirs, theirs.config):
        output = learner.module[MODULE].forward_train(columns)
        losses.append(learner.compute_loss_for_module(module_id=MODULE, config=config, batch=columns, fwd_out=output))
        losses[-1].backward()

    torch.testing.assert_close(*losses, atol=1e-5, rtol=1e-6)
    terms = ours.metrics.peek(MODULE)
    assert terms["vf_loss"] < terms["vf_loss_unclipped"] and terms["mean_kl_loss"] > 1e-3
    for name in (
        "policy_loss",
        "vf_loss",
        "vf_loss_unclipped",
        "entropy",
        "mean_kl_loss",
        "vf_explained_var",
    ):
        assert terms[name] == pytest.approx(theirs.metrics.peek((MODULE, name)).item(), abs=1e-5, rel=1e-6), name
    for mine, other in parameters:
        torch.testing.assert_close(mine.grad, other.grad, atol=1e-5, rtol=1e-6)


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
    group = small(None, algo, model_config=model, **loss).build_learner_group(env=env)
    (ours,) = group.foreach_learner(lambda learner: learner)
    mine, other = ours.module[MODULE], theirs.module[MODULE]
    parts = [(mine.encoder, other.encoder), (mine.pi, other.pi), (mine.vf, other.vf)]
    parameters = [both for a, b in parts for both in zip(a.parameters(), b.parameters(), strict=True)]

    generator = torch.Generator().manual_seed(0)
    for is_target in (True, False):  # Sampler, target network and policy all differ.
        for parameter, _ in parameters:
            parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
        copy_weights(parameters)
        if is_target and algo == "APPO":
            other.make_target_networks()
            ours.updated = {MODULE: 0}
            ours.before_gradient_based_update(timesteps={})

    batch = random_batch(40, segment=5)
    flags = {"terminateds": np.arange(40) % 5 == 4, "loss_mask": np.ones(40, bool)}
    columns = to_torch({**batch.columns, **prepared(ours, batch), **flags})
    losses = []
    for learner, settings in (ours, ours.module_configs[MODULE]), (theirs, theirs.config):
        output = learner.module[MODULE].forward_train(columns)
        losses.append(learner.compute_loss_for_module(module_id=MODULE, config=settings, batch=columns, fwd_out=output))
        losses[-1].backward()
    torch.testing.assert_close(*losses, atol=1e-5, rtol=1e-6)
    for parameter, counterpart in parameters:
        torch.testing.assert_close(parameter.grad, counterpart.grad, atol=1e-5, rtol=1e-6)
