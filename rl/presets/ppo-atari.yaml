# Atari games, with the standard preprocessing and the CNN of Mnih et al.
algo: PPO
stop: {steps: 10000000}
environment: {atari_preprocessing: true, clip_rewards: true, terminal_on_life_loss: true}
env_runners: {num_envs_per_env_runner: 8}
rl_module:
  model_config: {fcnet_hiddens: [512], fcnet_activation: relu}
training:
  train_batch_size_per_learner: 1024
  minibatch_size: 256
  num_epochs: 4
  lr: [[0, 0.00025], [10000000, 0]]
  clip_param: 0.1
  entropy_coeff: 0.01
  vf_loss_coeff: 0.5
  use_kl_loss: false
  grad_clip: 0.5
