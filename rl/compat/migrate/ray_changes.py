"""What Ray itself, and NumPy, have moved or removed since most RLlib scripts were written."""

from rl.compat.names import CHECKPOINT_KEYWORDS

_PACKAGES = {
    "ray.tune.suggest.suggestion": "ray.tune.search",
    "ray.tune.suggest": "ray.tune.search",
    "ray.tune.sample": "ray.tune.search.sample",
    "ray.tune.trial": "ray.tune.experiment",
    "ray.tune.integration.wandb": "ray.air.integrations.wandb",
    "ray.tune.integration.mlflow": "ray.air.integrations.mlflow",
    "ray.air.callbacks": "ray.air.integrations",
}
# Tune once shared these with Ray Train, and now has its own.
_ONCE_SHARED = {
    f"{module}.{name}"
    for module in ("ray.train", "ray.air", "ray.air.config", "ray.air.session")
    for name in (
        "RunConfig",
        "CheckpointConfig",
        "FailureConfig",
        "SyncConfig",
        "Checkpoint",
        "report",
        "get_checkpoint",
    )
}
# `tune_arguments` translates these.
TRANSLATED_KEYWORDS = ("local_dir", *CHECKPOINT_KEYWORDS)
# `ray.init` no longer takes these, and a run is the same without them.
IDLE_INIT_KEYWORDS = ("local_mode", "webui_host", "include_webui", "redis_max_memory", "memory", "num_redis_shards")
# Each is the same object as its replacement was. The braces stand for the script's name for NumPy.
NUMPY_ALIASES = {
    **{name: name for name in ("int", "float", "object")},
    **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], "{}.inf"),
    **{"NINF": "(-{}.inf)", "NaN": "{}.nan", "product": "{}.prod", "bool8": "{}.bool_", "float_": "{}.float64"},
}

_LOGGER = "Tune writes JSON, CSV and TensorBoard logs by itself, and takes a LoggerCallback for more."
_LOGGERS = ("Logger", "UnifiedLogger", "DEFAULT_LOGGERS", "NoopLogger", "JsonLogger", "CSVLogger", "TBXLogger")
REMOVED_NAMES = {
    **{f"ray.tune.logger.{name}": _LOGGER for name in _LOGGERS},
    "ray.tune.function": "Give the function itself.",
    "ray.tune.checkpoint_dir": "Save into a folder, and pass it to tune.report(checkpoint=...).",
    "ray.tune.Analysis": "Use tune.ExperimentAnalysis.",
}
REMOVED_KEYWORDS = {
    "loggers": _LOGGER,
    "upload_dir": "Give it as storage_path.",
    **dict.fromkeys(
        ["queue_trials", "global_checkpoint_period", "return_trials", "server_port", "with_server", "trial_executor"],
        "Drop it.",
    ),
}
REMOVED_ATTRIBUTES = {
    **dict.fromkeys(["_checkpoints", "get_trial_checkpoints_paths"], "Use the analysis's get_last_checkpoint()."),
    **dict.fromkeys(["best_logdir", "get_best_logdir"], "Use the analysis's get_best_trial().path."),
}


def moved(full_name: str, uses_ray_train: bool) -> str | None:
    """The module that has this class or function today, if that is another."""
    module = full_name.rpartition(".")[0]
    if full_name in _ONCE_SHARED:
        return None if uses_ray_train else "ray.tune"
    old = next((package for package in _PACKAGES if f"{module}.".startswith(f"{package}.")), None)
    return old and _PACKAGES[old] + module.removeprefix(old)
