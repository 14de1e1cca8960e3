# Continuous control, such as MuJoCo's Hopper, Walker2d and HalfCheetah.
algo: PPO
stop: {steps: 1000000}
env_runners:
  env_to_module_connector: [{_use: "rl:MeanStdFilter"}, {_use: "rl:RewardScaling"}]
rl_module:
  model_config: {initial_log_std: -0.7}
training:
  train_batch_size_per_learner: 2000
  minibatch_size: 250
  lr: [[0, 0.0007], [1000000, 0]]
  entropy_coeff: 0.0
  vf_loss_coeff: 0.5
  use_kl_loss: false
  grad_clip: 0.5
