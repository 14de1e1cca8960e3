# Games with hidden cards or simultaneous moves, such as Leduc poker: self-play towards an equilibrium.
algo: PPO
stop: {steps: 18000000}
environment:
  env_config: {egocentric: true}
env_runners:
  num_envs_per_env_runner: 256
rl_module:
  model_config: {fcnet_hiddens: [256, 256], fcnet_activation: relu}
training:
  gamma: 1.0
  lambda_: 0.9
  train_batch_size_per_learner: 6144
  minibatch_size: null
  num_epochs: 1
  use_kl_loss: false
  vf_loss_coeff: 0.5
  adam_beta1: 0.0
  lr: [[0, 0.002], [18000000, 0.00005]]
  entropy_coeff: [[0, 0.1], [3600000, 0.05], [18000000, 0.04]]
  log_barrier_coeff: [[0, 0.1], [3600000, 0.025], [18000000, 0.015]]
reporting:
  report_exploitability: true
  min_sample_timesteps_per_iteration: 122880
