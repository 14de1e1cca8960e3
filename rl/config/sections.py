"""The sections that algorithms share. Those that only some take in part are made of smaller ones."""

from collections.abc import Mapping, Sequence
from dataclasses import InitVar
from typing import TYPE_CHECKING, Annotated, Any, Literal

from torch.optim import lr_scheduler

from rl.callbacks import HOOKS
from rl.config.env_sections import EnvChanges
from rl.config.setters import Section, section
from rl.config.setting import Setting
from rl.config.types import (
    Function,
    Functions,
    NonNegativeFloat,
    NonNegativeInt,
    Options,
    Path,
    PositiveFloat,
    PositiveInt,
    Schedule,
    ZeroToOne,
)
from rl.core.rl_module.model_config import DefaultModelConfig
from rl.core.rl_module.spec import MultiRLModuleSpec, RLModuleSpec
from rl.weights.packing import BUCKET_BYTES

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec
else:
    EnvSpec = Function  # Pydantic cannot read its fields, and a file could only name one.

__all__ = ["Discount", "EnvRunners", "Environment", "Evaluation", "LearningRate", "Minibatches", "Training", "Updates"]

ModuleIDs = Annotated[
    set[str] | frozenset[str] | Sequence[str] | dict[str, Any], "a set, list or dict of module ids, which are strings"
]
SCHEDULERS = [name for name in lr_scheduler.__all__ if name != "LRScheduler"]  # A file gives these by bare name.
Schedulers = Annotated[
    Functions | Mapping[Any, Functions | Mapping[Any, Functions | None] | None] | None,
    "a function from optimiser to scheduler, a list of them, or a dict of those",
]


# fmt: off
@section("environment", kw_only=False)
class Env(Section):
    _positional = "env"

    env: Setting[str | Function | EnvSpec | None] = Setting(None,
        "A Gymnasium id, `open_spiel:GAME`, a name from `register_env`, a class or a factory.", checked_later=True)


@section("environment")
class EnvWithOptions(Env, EnvChanges):
    """The env and its options."""

    env_config: Setting[Options] = Setting({},
        "Options for the env.")


@section("environment")
class Environment(EnvWithOptions):
    """The env, its options, and how actions are fitted to its bounds."""

    normalize_actions: Setting[bool] = Setting(True,
        "Modules act in [-1, 1], which is scaled and clipped to a Box's bounds.")
    clip_actions: Setting[bool] = Setting(False,
        "Clip actions to a Box's bounds when `normalize_actions` is off.")


@section("env_runners")
class Sampling(Section):
    """How experience is collected."""

    num_env_runners: Setting[NonNegativeInt] = Setting(0,
        "Runners on Ray. At 0, one runs in this process.")
    num_envs_per_env_runner: Setting[PositiveInt] = Setting(16,
        "Copies of the env that share one forward pass. A factory's own vector env brings its own number.")
    num_cpus_per_env_runner: Setting[PositiveFloat] = Setting(1,
        "CPUs reserved for each runner on Ray.")
    num_gpus_per_env_runner: Setting[NonNegativeFloat] = Setting(0,
        "Above 0, modules act on CUDA, which pays for large networks and many envs. On Ray, each runner's share.")
    rollout_fragment_length: Setting[Literal["auto"] | PositiveInt] = Setting("auto",
        "Steps per env in one request to a runner. `auto` shares each batch equally among the runners.")
    batch_mode: Setting[Literal["truncate_episodes", "complete_episodes"]] = Setting("truncate_episodes",
        "Whether a fragment may cut episodes.")
    max_lag: Setting[NonNegativeInt | Literal["auto"]] = Setting(0,
        "How many batches sampling may run ahead of training. `auto` keeps remote runners busy.")
    sample_timeout_s: Setting[PositiveFloat] = Setting(60.0,
        "How long a remote runner gets for one request.")
    gym_env_vectorize_mode: Setting[Literal["auto", "sync", "async", "vector_entry_point"]] = Setting("auto",
        "How an env's copies are stepped. `auto` takes a [fast path](envs.md#fast-paths) where the env has one.")
    env_to_module_connector: Setting[Functions | None] = Setting(None,
        "A `Connector`, a list of them, or a function that returns either.")
    explore: Setting[bool] = Setting(True,
        "Sample actions. Otherwise, take the most likely one.")


@section("env_runners")
class EnvRunners(Sampling):
    """How experience is collected."""

    record_infos: Setting[bool] = Setting(False,
        "Keep the env's infos as a column.")


@section("training")
class OwnLearner(Section):
    learner_class: Setting[Function | None] = Setting(None,
        "Your subclass of the algorithm's `Learner`.", per_module=False)
    learner_config_dict: Setting[Options] = Setting({},
        "Options for your own learner.")


@section("training")
class Optimization(Section):
    lr_schedulers: Setting[Schedulers] = Setting(None,
        "Torch schedulers, as functions of the optimiser: one, a chain, or a dict by module id or optimiser name.")
    lr_scheduler_interval: Setting[Literal["epoch", "update"]] = Setting("epoch",
        "When the torch schedulers step.")
    grad_clip: Setting[PositiveFloat | None] = Setting(None,
        "The limit on each optimiser's gradients.")


@section("training")
class Updates(OwnLearner, Optimization):
    """The batch size, the learner class, torch schedulers and gradient clipping."""

    grad_clip_by: Setting[Literal["global_norm", "norm", "value"]] = Setting("global_norm",
        "What `grad_clip` limits: the norm of all gradients, each tensor's norm, or each value.")
    train_batch_size_per_learner: Setting[PositiveInt] = Setting(2048,
        "Env steps per update and learner.", per_module=False)


@section("training")
class Epochs(Section):
    num_epochs: Setting[PositiveInt] = Setting(1,
        "Passes over each batch.")
    shuffle_batch_per_epoch: Setting[bool] = Setting(True,
        "Shuffle the rows, or a sequence module's chunks, before each pass.")


@section("training")
class Minibatches(Epochs):
    """Several passes over each batch, in minibatches."""

    minibatch_size: Setting[PositiveInt | None] = Setting(None,
        "Rows per gradient step and learner. A remainder is spread over the minibatches. None is the whole batch.")


@section("training")
class Discount(Section):
    """The discount of later rewards."""

    gamma: Setting[ZeroToOne] = Setting(0.99,
        "The discount per decision.")


@section("training")
class LearningRate(Section):
    """One learning rate for all of a module."""

    lr: Setting[Schedule] = Setting(1e-3,
        "The learning rate, or its schedule over sampled env steps.")


@section("training")
class Training(Updates, Minibatches, Discount, LearningRate):
    """The algorithm's hyper-parameters."""


@section("learners")
class Learners(Section):
    num_learners: Setting[NonNegativeInt] = Setting(0,
        "Learners on Ray. At 0, one runs in this process.")
    num_cpus_per_learner: Setting[PositiveFloat] = Setting(1,
        "CPUs reserved for each learner on Ray.")
    num_gpus_per_learner: Setting[ZeroToOne] = Setting(0,
        "Above 0, learners train on CUDA.")
    bucket_bytes: Setting[PositiveInt] = Setting(BUCKET_BYTES,
        "Weights leave the learners in pieces of at most this size.")


@section("framework")
class Compilation(Section):
    compile: Setting[bool | Literal["auto"]] = Setting("auto",
        "Compile the gradient step. `auto` does so where it pays, and `True` refuses what it cannot compile.")
    mixed_precision: Setting[bool] = Setting(False,
        "Train under bfloat16 autocast. Weights, and the built-in modules' outputs, stay float32.")
    torch_compile_learner: Setting[bool] = Setting(False,
        "Run the modules' training passes through `torch.compile`.")
    torch_compile_learner_dynamo_backend: Setting[str] = Setting("inductor",
        "The `backend` of `torch.compile`.")
    torch_compile_learner_dynamo_mode: Setting[str | None] = Setting(None,
        "The `mode` of `torch.compile`.")


@section("rl_module")
class Networks(Section):
    """The networks."""

    model_config: Setting[Annotated[dict[Any, Any] | DefaultModelConfig, "a dict"]] = Setting({},
        "A `DefaultModelConfig`, or a dict for the default module or your own.", per_module=True)
    rl_module_spec: Setting[RLModuleSpec | MultiRLModuleSpec | Options | None] = Setting(None,
        "An `RLModuleSpec` for all modules, or a `MultiRLModuleSpec` with one each.", checked_later=True)


@section("multi_agent")
class TrainedModules(Section):
    """Which modules are trained."""

    policies_to_train: Setting[Sequence[str] | set[str] | frozenset[str] | Function | None] = Setting(None,
        "The first value of `learner_group.should_module_be_updated_fn`.", checked_later=True)


@section("multi_agent")
class MultiAgent(TrainedModules):
    """Which modules there are, who plays which, and which are trained."""

    policies: Setting[ModuleIDs | None] = Setting(None,
        "The module ids, or a dict from id to `RLModuleSpec`. The default is `default_policy`.")
    policy_mapping_fn: Setting[Function | None] = Setting(None,
        "`(agent_id, episode)` to module id. The default is the only module, or the one named like the agent.")
    algorithm_config_overrides_per_module: Setting[Options] = Setting({},
        "By module id, other values for the per-module settings.")


@section("self_play")
class SelfPlay(Section):
    """Turn on the built-in league."""

    use_league: Setting[bool] = Setting(False,
        "Train the module `main` against its own snapshots. Calling `self_play()` turns it on.")
    snapshot_win_rate: Setting[ZeroToOne | None] = Setting(0.8,
        "Take a snapshot when `main` scores this much against the league, a draw being half.")
    snapshot_interval: Setting[PositiveInt | None] = Setting(None,
        "Take a snapshot this many iterations after the last one, at the latest.")
    opponent_sampling: Setting[Literal["pfsp", "uniform", "latest"]] = Setting("pfsp",
        "Which snapshots are met. `pfsp` weights each by the square of the score that `main` drops against it.")
    self_play_ratio: Setting[ZeroToOne] = Setting(0.5,
        "The share of games in which `main` takes every seat.")
    max_league_size: Setting[PositiveInt] = Setting(50,
        "Beyond this many opponents, the oldest retires.")

    def _apply_to(self, config: Any) -> None:
        config._set("self_play", {"use_league": True, **vars(self)})


@section("offline_data")
class Recording(Section):
    """Where episodes are recorded."""

    output: Setting[Path | None] = Setting(None,
        "A folder in which the runners record their episodes. In `evaluation_config`, it records the evaluation's.")


@section("callbacks", kw_only=False)
class CallbacksClass(Section):
    _positional = "callbacks_class"

    callbacks_class: Setting[Functions | None] = Setting(None,
        "A subclass of `Callbacks`, or a list of them.")


@section("callbacks")
class UserCallbacks(CallbacksClass):
    callback_functions: Setting[Options] = Setting({},
        "Functions by hook name. `callbacks(on_train_result=fn)` adds one.")


@section("evaluation")
class Evaluation(Section):
    """When and how `train()` evaluates."""

    evaluation_interval: Setting[NonNegativeInt | None] = Setting(None,
        "Evaluate in every this-many-th `train()`.")
    evaluation_duration: Setting[PositiveInt] = Setting(10,
        "The exact number of episodes, or of env steps, in each evaluation.")
    evaluation_duration_unit: Setting[Literal["episodes", "timesteps"]] = Setting("episodes",
        "What `evaluation_duration` counts. By steps, each runner has one env, and reports the episodes that end.")
    evaluation_max_episode_steps: Setting[Literal["auto"] | PositiveInt | None] = Setting("auto",
        "Cut an evaluation's episodes at this length. `auto` is 30,000, or the env's time limit if that is longer.")
    custom_evaluation_function: Setting[Function | None] = Setting(None,
        "A function from `(algorithm, eval_env_runner_group)` to the dict that is the evaluation's result.")
    evaluation_num_env_runners: Setting[NonNegativeInt] = Setting(0,
        "Evaluation runners on Ray. At 0, one runs in this process.")
    evaluation_parallel_to_training: Setting[bool] = Setting(False,
        "Evaluate the weights from before an iteration while it trains. Needs evaluation runners on Ray.")
    evaluation_config: Setting[Options | None] = Setting(None,
        "Other env, runner, callback or mapping settings for evaluation, where `explore` is off unless set here.")


@section("reporting")
class Trackers(Section):
    wandb: Setting[Options | None] = Setting(None,
        "Log to Weights & Biases, with these arguments of `wandb.init`, such as `project`, `name` and `mode`.")
    mlflow: Setting[Options | None] = Setting(None,
        "Log to MLflow, with any of `tracking_uri`, `experiment_name`, `run_name` and `tags`.")


@section("reporting")
class Reporting(Trackers):
    """What one result covers, and where it is sent."""

    metrics_num_episodes_for_smoothing: Setting[PositiveInt] = Setting(100,
        "Episode metrics cover the last this many episodes.")
    min_sample_timesteps_per_iteration: Setting[NonNegativeInt] = Setting(0,
        "`train()` repeats `training_step` until it has sampled this many env steps.")
    min_time_s_per_iteration: Setting[NonNegativeFloat | None] = Setting(None,
        "`train()` repeats `training_step` for this long.")


@section("fault_tolerance")
class Deadlines(Section):
    """Deadlines of remote workers."""

    learner_timeout_s: Setting[PositiveFloat] = Setting(600.0,
        "How long a remote learner gets for one call.")
    placement_timeout_s: Setting[PositiveFloat] = Setting(5.0,
        "How long Ray gets to find room for all workers.")


@section("fault_tolerance")
class FaultTolerance(Deadlines):
    """Deadlines and restarts of remote workers."""

    restart_failed_env_runners: Setting[bool] = Setting(True,
        "Replace a remote runner that dies, raises or gets stuck.")
    max_consecutive_env_runner_failures: Setting[PositiveInt] = Setting(3,
        "End the run when one runner fails this often without delivering in between.")
    env_runner_restore_timeout_s: Setting[PositiveFloat] = Setting(120.0,
        "How long a remote runner gets to start, and for any call but sampling.")


@section("debugging")
class Debugging(Section):
    """The seed."""

    seed: Setting[NonNegativeInt | None] = Setting(None,
        "Gives each env, runner and learner its own stream, and the run its own states of the global generators.")
# fmt: on


# As in RLlib, three methods take more keywords than their sections have settings. An `InitVar` is no setting.


@section("learners")
class LearnersKeywords(Learners, OwnLearner):
    """Where updates run. As in RLlib, `learner_class` and `learner_config_dict` may be given here too."""

    def _apply_to(self, config: Any) -> None:
        given = vars(self)
        moved = {name: given.pop(name) for name in ("learner_class", "learner_config_dict") if name in given}
        config._set("training", moved)._set("learners", given)


@section("framework", kw_only=False)
class FrameworkName(Section):
    """There is only PyTorch."""

    _positional = "framework"

    framework: InitVar[Literal["torch"]] = "torch"

    def _apply_to(self, config: Any) -> None:
        if (name := vars(self).pop("framework", "torch")) != "torch":
            raise ValueError(f"framework is {name!r}, but there is only PyTorch. Give 'torch', or leave it out.")
        super()._apply_to(config)


@section("framework")
class FrameworkKeywords(FrameworkName, Compilation):
    """How torch runs the learners' passes."""


@section("callbacks")
class CallbacksKeywords(UserCallbacks):
    """A `Callbacks` subclass, functions by hook name, or both."""

    on_algorithm_init: InitVar[Function | None] = None
    on_train_result: InitVar[Function | None] = None
    on_evaluate_start: InitVar[Function | None] = None
    on_evaluate_end: InitVar[Function | None] = None
    on_checkpoint_loaded: InitVar[Function | None] = None
    on_episode_created: InitVar[Function | None] = None
    on_episode_start: InitVar[Function | None] = None
    on_episode_step: InitVar[Function | None] = None
    on_episode_end: InitVar[Function | None] = None
    on_env_runner_stop: InitVar[Function | None] = None

    def _apply_to(self, config: Any) -> None:
        functions = {name: vars(self).pop(name) for name in HOOKS if name in vars(self)}
        super()._apply_to(config)
        config.callback_functions = {**config.callback_functions, **functions}
