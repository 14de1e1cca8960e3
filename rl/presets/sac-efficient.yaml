# Continuous control from few steps: small layer-normalised networks, and four gradient steps for each env step.
algo: SAC
stop: {steps: 100000}
env_runners:
  num_envs_per_env_runner: 1
rl_module:
  model_config: {fcnet_hiddens: [128, 128], fcnet_use_layernorm: true}
training:
  train_batch_size_per_learner: 128
  training_intensity: 512
  env_steps_per_update: 10
  num_steps_sampled_before_learning_starts: 4000
  standardize_observations: true
  n_step: 3
  actor_lr: [[0, 0.001], [60000, 0.001], [100000, 0.00017]]
  critic_lr: [[0, 0.001], [60000, 0.001], [100000, 0.00017]]
  weight_decay: 0.01
  initial_alpha: 0.3
  alpha_lr: 0.0003
  target_entropy: half
