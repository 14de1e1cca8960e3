"""The settings that every algorithm has."""

from typing import Any

from rl.config import setting as s
from rl.config.setting import (
    CHECKED_LATER,
    DICT,
    FLAG,
    NONE,
    POSITIVE,
    number,
    one_of,
    setting,
    training,
    whole,
)
from rl.ops.schedules import Schedule
from rl.weights.packing import BUCKET_BYTES

MODULE_IDS = s.Kind(
    "a set, list or dict of module ids, which are strings",
    lambda value: (
        isinstance(value, set | frozenset | list | tuple | dict) and all(isinstance(key, str) for key in value)
    ),
)


# fmt: off
class CommonSettings:
    env: Any = setting("environment", None, CHECKED_LATER,
        "A Gymnasium id, `open_spiel:GAME`, a name from `register_env`, a class or a factory.")
    env_config: dict[str, Any] = setting("environment", {}, DICT,
        "Options for the env.")
    normalize_actions: bool = setting("environment", True, FLAG,
        "Modules act in [-1, 1], which is scaled and clipped to a Box's bounds.")
    clip_actions: bool = setting("environment", False, FLAG,
        "Clip to a Box's bounds when `normalize_actions` is off.")

    num_env_runners: int = setting("env_runners", 0, whole(),
        "Runners on Ray. At 0, one runs in this process.")
    num_envs_per_env_runner: int = setting("env_runners", 16, whole(1),
        "Copies of the env that share one forward pass. A factory's own vector env brings its own number.")
    num_cpus_per_env_runner: float = setting("env_runners", 1, POSITIVE,
        "CPUs reserved for each runner on Ray.")
    num_gpus_per_env_runner: float = setting("env_runners", 0, number(),
        "Above 0, modules act on CUDA, which pays for large networks and many envs. On Ray, each runner's share.")
    rollout_fragment_length: int | str = setting("env_runners", "auto", one_of("auto") | whole(1),
        "Steps per env in one request to a runner. `auto` shares each batch equally among the runners.")
    batch_mode: str = setting("env_runners", "truncate_episodes", one_of("truncate_episodes", "complete_episodes"),
        "Whether a fragment may cut episodes.")
    max_lag: int | str = setting("env_runners", 0, whole() | one_of("auto"),
        "How many batches sampling may run ahead of training. `auto` keeps remote runners busy.")
    sample_timeout_s: float = setting("env_runners", 60.0, POSITIVE,
        "How long a remote runner gets for one request.")
    gym_env_vectorize_mode: str = setting("env_runners", "auto", one_of("auto", "sync", "async", "vector_entry_point"),
        "How an env's copies are stepped. `auto` takes a [fast path](envs.md#fast-paths) where the env has one.")
    env_to_module_connector: Any = setting("env_runners", None, NONE | s.CALLABLES,
        "A `Connector`, a list of them, or a function that returns either.")
    explore: bool = setting("env_runners", True, FLAG,
        "Sample actions. Otherwise, take the most likely one.")
    record_infos: bool = setting("env_runners", False, FLAG,
        "Keep the env's infos as a column.")

    num_learners: int = setting("learners", 0, whole(),
        "Learners on Ray. At 0, one runs in this process.")
    num_cpus_per_learner: float = setting("learners", 1, POSITIVE,
        "CPUs reserved for each learner on Ray.")
    num_gpus_per_learner: float = setting("learners", 0, number(0, 1),
        "Above 0, learners train on CUDA.")
    bucket_bytes: int = setting("learners", BUCKET_BYTES, whole(1),
        "Weights leave the learners in pieces of at most this size.")

    compile: bool | str = setting("framework", "auto", FLAG | s.one_of("auto"),
        "Compile the gradient step. `auto` does so where it pays, and `True` refuses what it cannot compile.")
    mixed_precision: bool = setting("framework", False, FLAG,
        "Train under bfloat16 autocast. Weights, and the built-in modules' outputs, stay float32.")
    torch_compile_learner: bool = setting("framework", False, FLAG,
        "Run the modules' training passes through `torch.compile`.")
    torch_compile_learner_dynamo_backend: str = setting("framework", "inductor", s.TEXT,
        "Its `backend`.")
    torch_compile_learner_dynamo_mode: str | None = setting("framework", None, NONE | s.TEXT,
        "Its `mode`.")

    train_batch_size_per_learner: int = setting("training", 2048, whole(1),
        "Env steps per update and learner.")
    learner_class: Any = setting("training", None, NONE | s.CALLABLE,
        "Your subclass of the algorithm's `Learner`.")
    learner_config_dict: dict[str, Any] = training({}, DICT,
        "Options for your own learner.")
    minibatch_size: int | None = training(None, NONE | whole(1),
        "Rows per gradient step and learner. A remainder is spread over the minibatches. None is the whole batch.")
    num_epochs: int = training(1, whole(1),
        "Passes over each batch.")
    shuffle_batch_per_epoch: bool = training(True, FLAG,
        "Shuffle the rows, or a sequence module's chunks, before each pass.")
    gamma: float = training(0.99, number(0, 1),
        "The discount per decision.")
    lr: Schedule = training(1e-3, s.SCHEDULE,
        "The learning rate, or its schedule over sampled env steps.")
    lr_schedulers: Any = training(None, s.SCHEDULERS,
        "Torch schedulers, as functions of the optimiser: one, a chain, or a dict by module id or optimiser name.")
    lr_scheduler_interval: str = training("epoch", one_of("epoch", "update"),
        "When the torch schedulers step.")
    grad_clip: float | None = training(None, NONE | POSITIVE,
        "The limit on each optimiser's gradients.")
    grad_clip_by: str = training("global_norm", one_of("global_norm", "norm", "value"),
        "What is limited: the norm of all gradients, each tensor's norm, or each value.")

    model_config: dict[str, Any] = setting("rl_module", {}, DICT,
        "A `DefaultModelConfig`, or a dict for the default module or your own.", per_module=True)
    rl_module_spec: Any = setting("rl_module", None, CHECKED_LATER,
        "An `RLModuleSpec` for all modules, or a `MultiRLModuleSpec` with one each.")

    policies: Any = setting("multi_agent", None, NONE | MODULE_IDS,
        "The module ids, or a dict from id to `RLModuleSpec`. The default is `default_policy`.")
    policy_mapping_fn: Any = setting("multi_agent", None, NONE | s.CALLABLE,
        "`(agent_id, episode)` to module id. The default is the only module, or the one named like the agent.")
    policies_to_train: Any = setting("multi_agent", None, CHECKED_LATER,
        "The first value of `learner_group.should_module_be_updated_fn`.")
    algorithm_config_overrides_per_module: dict[str, Any] = setting("multi_agent", {}, DICT,
        "By module id, other values for the per-module settings.")

    use_league: bool = setting("self_play", False, FLAG,
        "Train the module `main` against its own snapshots. Calling `self_play()` turns it on.")
    snapshot_win_rate: float | None = setting("self_play", 0.8, NONE | number(0, 1),
        "Take a snapshot when `main` scores this much against the league, a draw being half.")
    snapshot_interval: int | None = setting("self_play", None, NONE | whole(1),
        "Take a snapshot this many iterations after the last one, at the latest.")
    opponent_sampling: str = setting("self_play", "pfsp", one_of("pfsp", "uniform", "latest"),
        "Which snapshots are met. `pfsp` weights each by the square of the score that `main` drops against it.")
    self_play_ratio: float = setting("self_play", 0.5, number(0, 1),
        "The share of games in which `main` takes every seat.")
    max_league_size: int = setting("self_play", 50, whole(1),
        "Beyond this many opponents, the oldest retires.")

    output: Any = setting("offline_data", None, NONE | s.PATH,
        "A folder in which the runners record their episodes. In `evaluation_config`, it records the evaluation's.")

    callbacks_class: Any = setting("callbacks", None, NONE | s.CALLABLES,
        "A subclass of `Callbacks`, or a list of them.")
    callback_functions: dict[str, Any] = setting("callbacks", {}, DICT,
        "Functions by hook name. `callbacks(on_train_result=fn)` adds one.")

    evaluation_interval: int | None = setting("evaluation", None, NONE | whole(),
        "Evaluate in every this-many-th `train()`.")
    evaluation_duration: int = setting("evaluation", 10, whole(1),
        "Episodes per evaluation, exactly.")
    evaluation_duration_unit: str = setting("evaluation", "episodes", one_of("episodes"),
        "Evaluation always counts whole episodes.")
    evaluation_num_env_runners: int = setting("evaluation", 0, whole(),
        "Evaluation runners on Ray. At 0, one runs in this process.")
    evaluation_parallel_to_training: bool = setting("evaluation", False, FLAG,
        "Evaluate the weights from before an iteration while it trains. Needs evaluation runners on Ray.")
    evaluation_config: dict[str, Any] | None = setting("evaluation", None, NONE | DICT,
        "Other env, runner, callback or mapping settings for evaluation, where `explore` is off unless set here.")

    metrics_num_episodes_for_smoothing: int = setting("reporting", 100, whole(1),
        "Episode metrics cover the last this many episodes.")
    min_sample_timesteps_per_iteration: int = setting("reporting", 0, whole(),
        "`train()` repeats `training_step` until it has sampled this many env steps.")
    min_time_s_per_iteration: float | None = setting("reporting", None, NONE | number(),
        "`train()` repeats `training_step` for this long.")

    restart_failed_env_runners: bool = setting("fault_tolerance", True, FLAG,
        "Replace a remote runner that dies, raises or gets stuck.")
    max_consecutive_env_runner_failures: int = setting("fault_tolerance", 3, whole(1),
        "End the run when one runner fails this often without delivering in between.")
    env_runner_restore_timeout_s: float = setting("fault_tolerance", 120.0, POSITIVE,
        "How long a remote runner gets to start, and for any call but sampling.")
    learner_timeout_s: float = setting("fault_tolerance", 600.0, POSITIVE,
        "How long a remote learner gets for one call.")
    placement_timeout_s: float = setting("fault_tolerance", 5.0, POSITIVE,
        "How long Ray gets to find room for all workers.")

    seed: int | None = setting("debugging", None, NONE | whole(),
        "Gives every env, runner and learner its own stream, and seeds the global generators.")
# fmt: on
