# Teams with rare shared rewards, such as Level-Based Foraging: one policy for all, and a centralised critic.
algo: PPO
stop: {steps: 3000000}
env_runners:
  num_envs_per_env_runner: 64
  env_to_module_connector: [{_use: "rl:MeanStdFilter"}]
rl_module:
  model_config: {centralized_critic: true, fcnet_hiddens: [128, 128], fcnet_activation: relu}
training:
  gamma: 0.97
  lambda_: 0.9
  train_batch_size_per_learner: 4096
  minibatch_size: 1024
  num_epochs: 4
  use_kl_loss: false
  grad_clip: 0.5
  lr: [[0, 0.0015], [3000000, 0.0001]]
  entropy_coeff: [[0, 0.02], [3000000, 0.002]]
