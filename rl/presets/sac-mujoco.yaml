# MuJoCo, with a fraction of the arithmetic of the paper's settings.
algo: SAC
stop: {steps: 200000}
rl_module:
  model_config: {fcnet_hiddens: [128, 128]}
training:
  training_intensity: 96
  env_steps_per_update: 40
  num_steps_sampled_before_learning_starts: 5000
  actor_lr: [[0, 0.0015], [120000, 0.0015], [200000, 0.0001]]
  critic_lr: [[0, 0.0015], [120000, 0.0015], [200000, 0.0001]]
  gamma: 0.98
  tau: 0.02
  initial_alpha: 0.3
