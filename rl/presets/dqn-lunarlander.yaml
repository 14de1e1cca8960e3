# LunarLander with discrete actions.
algo: DQN
stop: {steps: 300000}
training:
  n_step: 5
  lr: [[0, 0.001], [150000, 0.001], [300000, 0]]
  epsilon: [[0, 1.0], [20000, 0.05], [300000, 0.01]]
  td_error_loss_fn: mse
  gamma: 0.995
  tau: 0.05
