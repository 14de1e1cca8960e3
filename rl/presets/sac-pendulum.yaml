# Pendulum, with small networks and few gradient steps.
algo: SAC
stop: {steps: 20000}
rl_module:
  model_config: {fcnet_hiddens: [64, 64]}
training:
  train_batch_size_per_learner: 128
  training_intensity: 48
  n_step: 3
  actor_lr: [[0, 0.0015], [12000, 0.0015], [20000, 0.0001]]
  critic_lr: [[0, 0.0015], [12000, 0.0015], [20000, 0.0001]]
  gamma: 0.98
  tau: 0.02
  initial_alpha: 0.3
