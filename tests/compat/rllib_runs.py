"""Trains a little with RLlib itself, and leaves each checkpoint in a folder with what its modules compute."""

import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import ray
import torch
import tree
from ray import tune
from ray.rllib.algorithms import appo, dqn, impala, ppo, sac
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.multi_agent_env import make_multi_agent


def as_image(config):
    space = gym.spaces.Box(-9, 9, (9, 6, 2))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda obs: np.resize(obs, space.shape), space)


def connectors(env, spaces, device):
    return [FlattenObservations(multi_agent=True), MeanStdFilter(multi_agent=True)]


tune.register_env("image", as_image)
SMALL = {"fcnet_hiddens": [8, 6], "head_fcnet_hiddens": [5]}
CONV = {"conv_filters": [[3, 4, 2], [4, 2, 1, "valid"]]}
REPLAY = {"num_steps_sampled_before_learning_starts": 45}
RUNS = {
    "ppo_two_modules": (
        ppo.PPOConfig()
        .environment(make_multi_agent("Pendulum-v1"), env_config={"num_agents": 2})
        .env_runners(env_to_module_connector=connectors)
        .multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, episode: "ab"[agent])
        .training(num_epochs=2, minibatch_size=25),
        {**SMALL, "free_log_std": True, "fcnet_use_layernorm": True},
    ),
    "ppo_lstm": (
        ppo.PPOConfig().environment("CartPole-v1").training(num_epochs=1, minibatch_size=50),
        {**SMALL, "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 5},
    ),
    "appo_image": (appo.APPOConfig().environment("image"), CONV),
    "impala": (impala.IMPALAConfig().environment("Pendulum-v1"), DefaultModelConfig(**SMALL, fcnet_activation="relu")),
    "dqn": (dqn.DQNConfig().environment("CartPole-v1").training(**REPLAY), SMALL),
    "dqn_plain": (dqn.DQNConfig().environment("CartPole-v1").training(dueling=False, **REPLAY), SMALL),
    "sac": (sac.SACConfig().environment("Pendulum-v1").training(**REPLAY), {**SMALL, "fusionnet_hiddens": [7, 3]}),
    "sac_discrete": (sac.SACConfig().environment("CartPole-v1").training(**REPLAY), SMALL),
}


def outputs_of(algo, module_id):
    """For the env's observations: the action distribution's inputs, and the critic's values."""
    module = algo.learner_group._learner.module[module_id]
    raw = torch.randn(5, *[3] * module.is_stateful(), *module.observation_space.shape)
    batch = {"obs": raw}
    for connector in algo.env_runner._env_to_module.connectors:
        if isinstance(connector, MeanStdFilter):
            batch["obs"] = torch.tensor(connector._filters["ab".index(module_id)](raw.numpy(), update=False))
    if module.is_stateful():
        batch["state_in"] = tree.map_structure(lambda x: x.repeat(5, 1, 1), module.get_initial_state())
    if isinstance(algo, sac.SAC):
        discrete = isinstance(module.action_space, gym.spaces.Discrete)
        inputs = batch if discrete else {**batch, "actions": raw[:, :1]}
        values = module._qf_forward_train_helper(inputs, module.qf_twin_encoder, module.qf_twin, not discrete)
    elif isinstance(algo, dqn.DQN):
        return raw, module.compute_q_values(batch)["qf_preds"], None
    else:
        values = module.compute_values(batch)
    return raw, module.forward_inference(batch)["action_dist_inputs"], values


def without_a_cluster():
    """All of these runs stay in this process, but RLlib would start Ray for a few idle calls."""
    ray.put = ray.get = lambda value, **options: value
    ray.wait, ray.get_gpu_ids, ray.get_runtime_context = (lambda *_, **__: ([], [])), list, mock.Mock


if __name__ == "__main__":
    without_a_cluster()
    for name, (config, model) in RUNS.items():
        config.env_runners(num_env_runners=0).learners(num_learners=0).rl_module(model_config=model)
        config.training(train_batch_size_per_learner=50).debugging(seed=0, log_sys_usage=False)
        algo = config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=50).build_algo()
        if not isinstance(algo, impala.IMPALA):  # Its learner thread would train on while we save.
            algo.train()
        algo.save_to_path(Path(sys.argv[1], name).resolve())
        with torch.no_grad():
            expected = {key: outputs_of(algo, key) for key in algo.learner_group._learner.module.keys()}  # noqa: SIM118
        torch.save(expected, Path(sys.argv[1], f"{name}.pt"))
        algo.stop()
