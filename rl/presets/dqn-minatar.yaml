# MinAtar's games, with its paper's network and a distributional critic.
algo: DQN
stop: {steps: 500000}
env_runners:
  num_envs_per_env_runner: 16
rl_module:
  model_config: {conv_filters: [[16, 3, 1, valid]], channels_first: false, fcnet_hiddens: [128]}
training:
  train_batch_size_per_learner: 128
  training_intensity: 8
  env_steps_per_update: 80
  num_steps_sampled_before_learning_starts: 5000
  n_step: 3
  gamma: 0.99
  num_atoms: 51
  v_min: 0
  v_max: 10
  scale_returns_to: 8
  lr: [[0, 0.001], [500000, 0.0001]]
  epsilon: [[0, 1.0], [50000, 0.05], [500000, 0.01]]
  tau: 0.02
reporting:
  min_sample_timesteps_per_iteration: 4000
