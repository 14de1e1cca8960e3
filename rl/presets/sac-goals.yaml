# Envs with goals and sparse rewards, such as Gymnasium-Robotics' Fetch, with hindsight replay.
algo: SAC
stop: {steps: 10000}
rl_module:
  model_config: {fcnet_hiddens: [64, 64]}
training:
  hindsight_ratio: 0.8
  standardize_observations: true
  train_batch_size_per_learner: 128
  gamma: 0.95
  tau: 0.02
  initial_alpha: 0.2
  actor_lr: [[0, 0.0015], [6000, 0.0015], [10000, 0.0003]]
  critic_lr: [[0, 0.0015], [6000, 0.0015], [10000, 0.0003]]
