# Every key of AgentRL's trainer, at small sizes, and a few that mean nothing here.
model_path: tiny
project_name: project
run_name: run
save_path: checkpoints
max_steps: 2
save_interval: 1
val_interval: 2
val_before_train: True
rollout_ratio: 0.5
rollout_stale_ratio: 0.25
stale_step: 25
bucket_size: 2.0e9
task_adv_norm: true

train:
  batch_size: 2
  n: 4
  concurrency: 16
  sampling_params:
    temperature: &temperature 0.8
val:
  batch_size: 8
  n: 2
  concurrency: 8
  sampling_params:
    temperature: 0.6
rollout:
  tp_size: 2
  sampling_params:
    max_new_tokens: 4
    top_k: -1
actor:
  torch_dtype: float32
  loss_reduce_mode: token-mean
  max_tokens_per_micro_batch: 16384
  max_ckpt_to_keep: 1
  grad_clip: 1.0
  fsdp_size: 16
  optim:
    lr: 1.0e-6
    weight_decay: 0
ref:
  torch_dtype: bfloat16
loss:
  temperature: *temperature
  use_kl_loss: True
  kl_loss_coef: 1e-4
  clip_ratio_low: 0.2
  clip_ratio_high: 0.28
  clip_ratio_c: 3.0
  entropy_coef: 0.0
advantage:
  adv_estimator: grpo
task:
  base_url: http://127.0.0.1:5020/api
  train_tasks: [count]
  val_tasks: [count-validation]
  loop_start_args: [name, index]
  max_turns: 3
  max_total_len: 512
  incomplete_punishment: -0.2
