# CartPole, with long n-step targets.
algo: DQN
stop: {steps: 100000}
training:
  train_batch_size_per_learner: 256
  training_intensity: 16
  env_steps_per_update: 80
  n_step: 16
  lr: [[0, 0.002], [100000, 0]]
  epsilon: [[0, 1.0], [6666.666666666667, 0.05], [100000, 0.01]]  # It falls over a fifteenth of the run.
  td_error_loss_fn: mse
  gamma: 0.997
  tau: 0.02
reporting:
  min_sample_timesteps_per_iteration: 800  # Whole rounds that add up to the run.
