"""Stable-Baselines3's names for settings, each with what to write here. docs/from-sb3.md has the same table."""

from collections.abc import Mapping

_SAME = {
    "learning_rate": "lr",
    "n_epochs": "num_epochs",
    "gae_lambda": "lambda_",
    "clip_range": "clip_param",
    "ent_coef": "entropy_coeff",
    "vf_coef": "vf_loss_coeff",
    "max_grad_norm": "grad_clip",
    "n_envs": "num_envs_per_env_runner",
    "env_kwargs": "env_config",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "train_freq": "env_steps_per_update",
    "target_update_interval": "target_network_update_freq",
    "n_eval_episodes": "evaluation_duration",
    "stats_window_size": "metrics_num_episodes_for_smoothing",
}
_EPSILON = "Set training(epsilon=[[0, first], [steps, last]])."
_NO_SDE = "There is no state-dependent exploration. Drop it: Box actions get Gaussian noise at each step."
_MODEL = "Set rl_module(model_config={'fcnet_hiddens': [64, 64], 'fcnet_activation': 'tanh'})."
_OTHERS = {
    "clip_range_vf": "Drop it. vf_clip_param is something else: it caps the critic's squared error.",
    "gradient_steps": "Set training(training_intensity=batch_size * gradient_steps / train_freq).",
    "buffer_size": "Set training(replay_buffer_config={'capacity': ...}).",
    "device": "Set learners(num_gpus_per_learner=1) for a GPU.",
    "total_timesteps": "Call algo.fit(stop={'steps': ...}).",
    "tensorboard_log": "algo.fit(out=FOLDER) writes TensorBoard's logs.",
    "eval_freq": "Set evaluation(evaluation_interval=...), which counts iterations.",
    "action_noise": "TD3 has training(exploration_noise=...), and SAC explores by sampling its policy.",
    "log_std_init": "Set rl_module(model_config={'initial_log_std': ...}).",
    "share_features_extractor": "Set rl_module(model_config={'vf_share_layers': ...}).",
    "lstm_hidden_size": "Set rl_module(model_config={'use_lstm': True, 'lstm_cell_size': ...}).",
    "norm_obs": "Set env_runners(env_to_module_connector=rl.MeanStdFilter()).",
    "norm_reward": "Set env_runners(env_to_module_connector=rl.RewardScaling()).",
    **dict.fromkeys(["exploration_fraction", "exploration_initial_eps", "exploration_final_eps"], _EPSILON),
    **dict.fromkeys(["use_sde", "sde_sample_freq", "use_sde_at_warmup"], _NO_SDE),
    **dict.fromkeys(["policy_kwargs", "net_arch", "activation_fn"], _MODEL),
    **dict.fromkeys(["normalize_advantage", "target_kl"], "Only PPO has it."),
}
# Where these differ by algorithm: the setting that tells which it is, and the advice.
_BY_ALGORITHM = {
    "learning_rate": {"actor_lr": "Set training(actor_lr=..., critic_lr=..., alpha_lr=...)."},
    "ent_coef": {"initial_alpha": "SAC tunes it. Set training(initial_alpha=...), or target_entropy."},
    "batch_size": {
        "replay_buffer_config": "Set training(train_batch_size_per_learner=...).",
        "minibatch_size": "Set training(minibatch_size=...).",
    },
    "n_steps": {
        "n_step": "Set training(n_step=...).",
        "train_batch_size_per_learner": "Set training(train_batch_size_per_learner=n_steps * n_envs).",
    },
}
NAMES = frozenset({*_SAME, *_OTHERS, *_BY_ALGORITHM})


def hint_for(name: str, sections: Mapping[str, str] | None = None) -> str:
    """The sentences to add to a refusal of `name`, whose look-alikes here mean something else.

    `sections` has the section of each setting of the algorithm, where that is known.
    """
    advice = _OTHERS.get(name) if sections is None else _advice_for(name, sections)
    return f" That is Stable-Baselines3's name. {advice} docs/from-sb3.md maps the rest." if advice else ""


def _advice_for(name: str, sections: Mapping[str, str]) -> str | None:
    for telling, advice in _BY_ALGORITHM.get(name, {}).items():
        if telling in sections:
            return advice
    if ours := _SAME.get(name):
        return f"Set {sections[ours]}({ours}=...)." if ours in sections else "This algorithm has nothing like it."
    return _OTHERS.get(name)
