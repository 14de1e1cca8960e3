# Small images, seen through a CNN.
algo: PPO
stop: {steps: 60000}
rl_module:
  model_config: {fcnet_hiddens: [128], fcnet_activation: relu}
training:
  train_batch_size_per_learner: 1000
  minibatch_size: 125
  num_epochs: 3
  lambda_: 0.8
  lr: [[0, 0.002], [60000, 0]]
  entropy_coeff: [[0, 0.02], [60000, 0]]
  use_kl_loss: false
  grad_clip: 0.5
