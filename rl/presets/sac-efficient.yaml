# Continuous control from few steps, with normalised residual critics that give distributions.
algo: SAC
stop: {steps: 100000}
env_runners:
  num_envs_per_env_runner: 1
rl_module:
  model_config: {fcnet_hiddens: [128, 128]}
training:
  train_batch_size_per_learner: 128
  training_intensity: 256  # Two gradient steps for each env step.
  env_steps_per_update: 10
  num_steps_sampled_before_learning_starts: 2000
  critic_blocks: 1
  standardize_observations: true
  num_atoms: 101
  v_min: -5
  v_max: 5
  scale_returns_to: 4
  n_step: 3
  actor_lr: [[0, 0.0006], [60000, 0.0006], [100000, 0.0001]]
  critic_lr: [[0, 0.0006], [60000, 0.0006], [100000, 0.0001]]
  weight_decay: 0.01
  initial_alpha: 0.01
  alpha_lr: 0.0003
  target_entropy: half
