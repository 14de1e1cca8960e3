"""The YAML of AgentRL's trainer as our sections. Each key that has no effect here gets a note."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

RENAMED = {
    "model_path": "model",
    "max_steps": "max_steps",
    "save_interval": "save_interval",
    "rollout_stale_ratio": "rollout_stale_ratio",
    "task_adv_norm": "task_adv_norm",
    "bucket_size": "bucket_bytes",
    "train.batch_size": "prompts_per_batch",
    "train.n": "group_size",
    "train.concurrency": "concurrency",
    "val.n": "evaluation_group_size",
    "val.concurrency": "evaluation_concurrency",
    "actor.loss_reduce_mode": "loss_reduce_mode",
    "actor.max_tokens_per_micro_batch": "max_tokens_per_micro_batch",
    "actor.max_ckpt_to_keep": "max_checkpoints",
    "actor.grad_clip": "grad_clip",
    "actor.enable_gradient_checkpointing": "gradient_checkpointing",
    "actor.optim.lr": "lr",
    "actor.optim.weight_decay": "weight_decay",
    "loss.clip_ratio_low": "clip_ratio_low",
    "loss.clip_ratio_high": "clip_ratio_high",
    "loss.clip_ratio_c": "clip_ratio_c",
    "loss.entropy_coef": "entropy_coeff",
    "advantage.adv_estimator": "adv_estimator",
    "advantage.norm_adv_by_std_in_grpo": "adv_divide_by_std",
    "task.max_turns": "max_turns",
    "task.max_total_len": "max_total_len",
    "task.incomplete_punishment": "incomplete_punishment",
}
SECTIONS = {key.partition(".")[0] for key in RENAMED} | {"rollout", "ref", "rollout_ratio", "stale_step"}
SECTIONS |= {"project_name", "run_name", "save_path", "val_interval", "val_before_train"}
# Keys that can have one value only, and why.
FIXED = {
    "rollout.tp_size": (1, "a generator holds the whole model on one device"),
    "rollout.dtype": ("bfloat16", "the generators compute in the dtype of the learners"),
    "loss.kl_loss_type": ("low_var_kl", "the KL estimator is low_var_kl"),
    "task.tool_call_parser": (
        "qwen25",
        "calls are read in the model's own format, unless you set rl_module.tool_parser",
    ),
    "task.loop_start_args": (["name", "index"], "a sample is started with its name and index"),
}
# AgentRL trains on every group, gives an episode that did not complete no reward, and has tasks that start containers.
DEFAULTS: dict[str, Any] = {"filters": {"zero_advantage": "monitor"}, "incomplete_punishment": 0, "env_timeout_s": 300}
DEFAULTS |= {"weight_decay": 0.01}  # It hands `actor.optim` to torch's AdamW, whose default this is.
SAMPLING = ("temperature", "top_p", "top_k", "max_new_tokens")


def is_agentrl(document: Mapping[str, Any]) -> bool:
    return "model_path" in document or ("task" in document and "actor" in document)


def translate(document: Mapping[str, Any], homes: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """Our document, and the notes. `homes` has each of our settings' section; such sections in the file are kept."""
    ours = {name: values for name, values in document.items() if name in homes.values()}
    keys = _Keys({name: values for name, values in document.items() if name not in ours})
    defaults = DEFAULTS | dict.fromkeys(("clip_ratio_low", "clip_ratio_high"), keys.take("loss.clip_ratio"))
    settings = defaults | {new: keys.take(old, defaults.get(new)) for old, new in RENAMED.items()}
    folder = [keys.take(key, required=True) for key in ("save_path", "project_name", "run_name")]
    settings["save_path"] = str(Path(*map(str, folder)))
    dtype = keys.take("actor.torch_dtype", "float32")
    settings["dtype"] = "bfloat16"  # Of its arithmetic and its rollouts. `torch_dtype` is of its master weights only.
    if dtype not in ("float32", "fp32", "float"):
        keys.notes.append(f"actor.torch_dtype={dtype!r:.60} is not used: the weights that are trained stay float32.")
    keys.expect("ref.torch_dtype", dtype, "the reference is computed like the actor")
    if keys.take("loss.use_kl_loss"):
        settings["kl_coeff"] = keys.take("loss.kl_loss_coef", required=True)
    keys.drop("loss.kl_loss_coef", "loss.use_kl_loss is off")
    if settings["rollout_stale_ratio"]:
        settings["stale_step"] = keys.take("stale_step")
    keys.drop("stale_step", "rollout_stale_ratio is 0")
    settings |= _sampling(keys) | _tasks(keys) | _gpus(keys, bool(settings["rollout_stale_ratio"]))
    for key, (value, why) in FIXED.items():
        keys.expect(key, value, why)
    for key in list(keys.left):
        keys.drop(key, "the reference is computed like the actor" if key[:4] == "ref." else "nothing corresponds to it")
    translated: dict[str, Any] = {}
    for name, value in settings.items():
        if value is not None:
            translated.setdefault(homes[name], {})[name] = value
    for name, values in ours.items():
        translated[name] = translated.get(name, {}) | (values or {}) if isinstance(values, dict | None) else values
    return translated, keys.notes


class _Keys:
    """A document's values by dotted key. Each is taken once, or dropped with a note."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        self.left, self.notes = dict(_leaves(document)), list[str]()

    def take(self, key: str, default: Any = None, required: bool = False) -> Any:
        if required and self.left.get(key) is None:
            raise ValueError(f"AgentRL's YAML needs {key}. Add it.")
        return default if (value := self.left.pop(key, None)) is None else value

    def drop(self, key: str, why: str) -> None:
        if (value := self.take(key)) is not None:
            self.notes.append(f"{key}={value!r:.60} is not used: {why}.")

    def expect(self, key: str, value: Any, why: str) -> None:
        self.take(key) if self.left.get(key) == value else self.drop(key, why)


def _leaves(values: Mapping[str, Any], prefix: str = "") -> Any:
    for key, value in values.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def _sampling(keys: _Keys) -> dict[str, Any]:
    """`rollout` has the defaults of both `train` and `val`."""
    shared = {name: keys.take(f"rollout.sampling_params.{name}") for name in SAMPLING}
    train = {name: keys.take(f"train.sampling_params.{name}", shared[name]) for name in SAMPLING}
    for name in ("top_k", "max_new_tokens"):
        keys.expect(f"val.sampling_params.{name}", train[name], "validation has training's")
    keys.expect("loss.temperature", train["temperature"] or 1, "the loss has the temperature of the sampling")
    validation = {
        f"evaluation_{name}": keys.take(f"val.sampling_params.{name}", 1.0 if shared[name] is None else shared[name])
        for name in ("temperature", "top_p")
    }
    return {**train, **validation, "top_k": None if train["top_k"] == -1 else train["top_k"]}


def _tasks(keys: _Keys) -> dict[str, Any]:
    url, names = keys.take("task.base_url", required=True), {}
    for key in ("task.train_tasks", "task.val_tasks"):
        names[key] = given if isinstance(given := keys.take(key, []), list) else [given]
    train, held_out = names.values()
    tasks = [
        {"name": name, "url": url, "train": name in train, "validation": name if name in held_out else None}
        for name in dict.fromkeys(map(str, [*train, *held_out]))
    ]
    keys.drop("val.batch_size", "every validation row is played")
    if not held_out:
        keys.drop("val_interval", "task.val_tasks is empty")
        keys.expect("val_before_train", False, "task.val_tasks is empty")
        return {"tasks": tasks}
    when = {"evaluation_interval": keys.take("val_interval", 25)}
    return {"tasks": tasks, **when, "evaluation_before_training": keys.take("val_before_train")}


def _gpus(keys: _Keys, has_stale_pool: bool) -> dict[str, Any]:
    """AgentRL takes every GPU of its Ray cluster."""
    import torch

    here = torch.cuda.device_count()
    if (count := _gpus_of_the_cluster() or here) >= 2 + has_stale_pool:
        return {"num_gpus": count, "rollout_ratio": keys.take("rollout_ratio")}
    keys.drop("rollout_ratio", f"with {count} GPUs here, generators and the learner share one device")
    return {"num_gpus": min(here, 1)}


def _gpus_of_the_cluster() -> int:
    """0 unless the user has named or joined one."""
    is_joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    if not is_joined and os.environ.get("RAY_ADDRESS", "local") in ("", "local"):
        return 0
    import ray

    from rl.runtime import ray_session

    if is_joined:
        return int(ray.cluster_resources().get("GPU", 0))
    ray_session.connect()
    try:
        return int(ray.cluster_resources().get("GPU", 0))
    finally:
        ray_session.disconnect()
