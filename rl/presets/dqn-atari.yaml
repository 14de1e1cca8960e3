# Atari games, with the standard preprocessing and a replay of a million steps.
algo: DQN
stop: {steps: 10000000}
environment: {atari_preprocessing: true, clip_rewards: true, terminal_on_life_loss: true}
env_runners: {num_envs_per_env_runner: 8}
rl_module:
  model_config: {fcnet_hiddens: [512], fcnet_activation: relu}
training:
  replay_buffer_config: {capacity: 1000000}
  store_buffer_in_checkpoints: false
  num_steps_sampled_before_learning_starts: 80000
  env_steps_per_update: 64
  train_batch_size_per_learner: 32
  training_intensity: 8
  lr: 0.0001
  gamma: 0.99
  n_step: 3
  td_error_loss_fn: huber
  epsilon: [[0, 1.0], [1000000, 0.01], [10000000, 0.01]]
  target_network_update_freq: 1000
  tau: 1.0
reporting: {min_sample_timesteps_per_iteration: 4096}
