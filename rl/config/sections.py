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
        "The env, as a Gymnasium id, `open_spiel:GAME`, a name from `register_env`, a class or a factory.",
        checked_later=True)


@section("environment")
class EnvWithOptions(Env, EnvChanges):
    """The env and its options."""

    env_config: Setting[Options] = Setting({},
        "The options that the env's constructor or factory is given.")


@section("environment")
class Environment(EnvWithOptions):
    """The env, its options, and how actions are fitted to its bounds."""

    normalize_actions: Setting[bool] = Setting(True,
        "Let modules act in [-1, 1], and scale and clip their actions to the bounds of a Box action space.")
    clip_actions: Setting[bool] = Setting(False,
        "Clip actions to the bounds of a Box action space when `normalize_actions` is off.")


@section("env_runners")
class Sampling(Section):
    """How experience is collected."""

    num_env_runners: Setting[NonNegativeInt] = Setting(0,
        "The number of env runners, the workers that collect experience, on Ray. At 0, one runs in this process.")
    num_envs_per_env_runner: Setting[PositiveInt] = Setting(16,
        "The number of copies of the env that each env runner steps, with one forward pass for all. "
        "A vector env that your factory returns keeps its own number.")
    num_cpus_per_env_runner: Setting[PositiveFloat] = Setting(1,
        "The number of CPUs that Ray reserves for each env runner.")
    num_gpus_per_env_runner: Setting[NonNegativeFloat] = Setting(0,
        "The GPUs for each env runner, which on Ray may be a fraction. At 0, modules choose actions on the CPU. "
        "CUDA is worth it for large networks and many envs.")
    rollout_fragment_length: Setting[Literal["auto"] | PositiveInt] = Setting("auto",
        "The steps that each copy of the env takes in one fragment, which is one request to an env runner. "
        "`auto` divides each training batch equally among the runners. "
        "In BC, it is the length of the pieces in which recorded episodes are shuffled, 16 with `auto`.")
    batch_mode: Setting[Literal["truncate_episodes", "complete_episodes"]] = Setting("truncate_episodes",
        "Whether an env runner may stop sampling in mid-episode, or returns only complete episodes.")
    max_lag: Setting[NonNegativeInt | Literal["auto"]] = Setting(0,
        "How many batches sampling may run ahead of training. At 0 the two take turns. "
        "`auto` allows enough to keep env runners on Ray busy.")
    sample_timeout_s: Setting[PositiveFloat] = Setting(60.0,
        "The seconds that an env runner on Ray gets for one sampling request, before it counts as failed.")
    gym_env_vectorize_mode: Setting[Literal["auto", "sync", "async", "vector_entry_point"]] = Setting("auto",
        "How an env's copies are stepped: `sync` one by one, `async` each in a process, and `vector_entry_point` by "
        "the env's own vector version. `auto` takes a [fast path](envs.md#fast-paths) where the env has one.")
    env_to_module_connector: Setting[Functions | None] = Setting(None,
        "The connectors that transform observations before a module sees them: a `Connector`, a list of them, or a "
        "function that returns either.")
    explore: Setting[bool] = Setting(True,
        "Sample each action from the policy's distribution. If False, take the most likely action.")


@section("env_runners")
class EnvRunners(Sampling):
    """How experience is collected."""

    record_infos: Setting[bool] = Setting(False,
        "Keep the env's info dicts in the training batch, as the column `infos`.")


@section("training")
class OwnLearner(Section):
    learner_class: Setting[Function | None] = Setting(None,
        "Your subclass of the algorithm's `Learner`. None uses the algorithm's own.", per_module=False)
    learner_config_dict: Setting[Options] = Setting({},
        "Options of your own, which your `learner_class` can read from the config.")


@section("training")
class Optimization(Section):
    lr_schedulers: Setting[Schedulers] = Setting(None,
        "Torch's learning-rate schedulers, each as a function that takes the optimiser: one, a list to chain, or a "
        "dict of those by module id or optimiser name. None uses no scheduler.")
    lr_scheduler_interval: Setting[Literal["epoch", "update"]] = Setting("epoch",
        "Whether the `lr_schedulers` step after each epoch, or once per update.")
    grad_clip: Setting[PositiveFloat | None] = Setting(None,
        "The threshold at which each optimiser's gradients are clipped. None turns clipping off.")


@section("training")
class Updates(OwnLearner, Optimization):
    """The batch size, the learner class, torch schedulers and gradient clipping."""

    grad_clip_by: Setting[Literal["global_norm", "norm", "value"]] = Setting("global_norm",
        "What `grad_clip` limits: the norm of all gradients, each tensor's norm, or each value.")
    train_batch_size_per_learner: Setting[PositiveInt] = Setting(2048,
        "The env steps in each learner's batch for one update. In DQN, SAC, TD3, IQL, CQL and TD3BC, it is the "
        "transitions that each learner draws from the replay buffer for one gradient step.", per_module=False)


@section("training")
class Epochs(Section):
    num_epochs: Setting[PositiveInt] = Setting(1,
        "The number of passes over each training batch.")
    shuffle_batch_per_epoch: Setting[bool] = Setting(True,
        "Shuffle the training batch before each epoch. The sequences of a sequence model stay whole.")


@section("training")
class Minibatches(Epochs):
    """Several passes over each batch, in minibatches."""

    minibatch_size: Setting[PositiveInt | None] = Setting(None,
        "The steps of experience that each learner uses for one gradient step. "
        "A remainder of the batch is spread over the minibatches. None uses the whole batch.")


@section("training")
class Discount(Section):
    """The discount of later rewards."""

    gamma: Setting[ZeroToOne] = Setting(0.99,
        "The discount per decision. A reward that an agent earns n actions later is weighted by `gamma` to the n.")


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
        "The number of learners, the workers that compute updates, on Ray. At 0, one runs in this process.")
    num_cpus_per_learner: Setting[PositiveFloat] = Setting(1,
        "The number of CPUs that Ray reserves for each learner.")
    num_gpus_per_learner: Setting[ZeroToOne] = Setting(0,
        "The share of a GPU that each learner gets. At 0 learners train on the CPU, and above 0 on CUDA.")
    bucket_bytes: Setting[PositiveInt] = Setting(BUCKET_BYTES,
        "The largest size, in bytes, of the pieces in which the learners send out their weights.")


@section("framework")
class Compilation(Section):
    compile: Setting[bool | Literal["auto"]] = Setting("auto",
        "Whether to compile the gradient step. "
        "`auto` does so where that is faster, and True raises an error for a step that cannot be compiled.")
    mixed_precision: Setting[bool] = Setting(False,
        "Train under bfloat16 autocast. Weights, and the built-in modules' outputs, stay float32.")
    torch_compile_learner: Setting[bool] = Setting(False,
        "Run the modules' training passes through `torch.compile`.")
    torch_compile_learner_dynamo_backend: Setting[str] = Setting("inductor",
        "The `backend` that `torch_compile_learner` passes to `torch.compile`.")
    torch_compile_learner_dynamo_mode: Setting[str | None] = Setting(None,
        "The `mode` that `torch_compile_learner` passes to `torch.compile`. None is torch's default.")


@section("rl_module")
class Networks(Section):
    """The networks."""

    model_config: Setting[Annotated[dict[Any, Any] | DefaultModelConfig, "a dict"]] = Setting({},
        "The networks' options, such as their layer sizes and activations: a `DefaultModelConfig`, or a dict for the "
        "default module or your own.", per_module=True)
    rl_module_spec: Setting[RLModuleSpec | MultiRLModuleSpec | Options | None] = Setting(None,
        "The modules to build: an `RLModuleSpec` for all of them, or a `MultiRLModuleSpec` with a spec for each. "
        "None builds the algorithm's default module.", checked_later=True)


@section("multi_agent")
class TrainedModules(Section):
    """Which modules are trained."""

    policies_to_train: Setting[Sequence[str] | set[str] | frozenset[str] | Function | None] = Setting(None,
        "The modules to train: their ids, or a function from `(module_id, batches)` to a bool. None trains all. "
        "It is the initial value of `learner_group.should_module_be_updated_fn`.", checked_later=True)


@section("multi_agent")
class MultiAgent(TrainedModules):
    """Which modules there are, who plays which, and which are trained."""

    policies: Setting[ModuleIDs | None] = Setting(None,
        "The ids of the modules, or a dict from id to `RLModuleSpec`. None means one module, `default_policy`.")
    policy_mapping_fn: Setting[Function | None] = Setting(None,
        "A function from `(agent_id, episode)` to the id of the module that plays that agent. "
        "None picks the only module, or the one named like the agent.")
    algorithm_config_overrides_per_module: Setting[Options] = Setting({},
        "A dict from a module's id to the settings that differ for that module, such as `{'main': {'lr': 1e-4}}`.")


@section("self_play")
class SelfPlay(Section):
    """Turn on the built-in league."""

    use_league: Setting[bool] = Setting(False,
        "Train the module `main` against a league of its own frozen snapshots. Calling `self_play()` turns it on.")
    snapshot_win_rate: Setting[ZeroToOne | None] = Setting(0.8,
        "Add a snapshot of `main` to the league when its win rate over 200 league games reaches this, a draw counting "
        "half. None turns this trigger off.")
    snapshot_interval: Setting[PositiveInt | None] = Setting(None,
        "Add a snapshot of `main` to the league at most this many iterations after the last. None sets no limit.")
    opponent_sampling: Setting[Literal["pfsp", "uniform", "latest"]] = Setting("pfsp",
        "How `main`'s opponent is drawn from the league. `pfsp`, prioritised fictitious self-play, weights each by the "
        "square of its win rate against `main`. `uniform` weights all alike, and `latest` takes the newest.")
    self_play_ratio: Setting[ZeroToOne] = Setting(0.5,
        "The share of games in which `main` plays itself. The others are against an opponent from the league.")
    max_league_size: Setting[PositiveInt] = Setting(50,
        "The largest number of opponents in the league. When there are more, the oldest is removed.")

    def _apply_to(self, config: Any) -> None:
        config._set("self_play", {"use_league": True, **vars(self)})


@section("offline_data")
class Recording(Section):
    """Where episodes are recorded."""

    output: Setting[Path | None] = Setting(None,
        "A folder in which the env runners record their episodes. "
        "Set in `evaluation_config`, it records the evaluation's episodes. None records nothing.")


@section("callbacks", kw_only=False)
class CallbacksClass(Section):
    _positional = "callbacks_class"

    callbacks_class: Setting[Functions | None] = Setting(None,
        "Your subclass of `Callbacks`, or a list of them, whose hooks the run calls. None adds no class.")


@section("callbacks")
class UserCallbacks(CallbacksClass):
    callback_functions: Setting[Options] = Setting({},
        "A dict from a hook's name to the function to call there. `callbacks(on_train_result=fn)` adds an entry.")


@section("evaluation")
class Evaluation(Section):
    """When and how `train()` evaluates."""

    evaluation_interval: Setting[NonNegativeInt | None] = Setting(None,
        "The number of `train()` calls from one evaluation to the next. With None or 0, `train()` never evaluates.")
    evaluation_duration: Setting[PositiveInt] = Setting(10,
        "The exact length of each evaluation, in episodes or env steps, as `evaluation_duration_unit` says.")
    evaluation_duration_unit: Setting[Literal["episodes", "timesteps"]] = Setting("episodes",
        "Whether `evaluation_duration` counts episodes or env steps. "
        "With `timesteps`, each runner plays in one env, and reports the episodes that end in time.")
    evaluation_max_episode_steps: Setting[Literal["auto"] | PositiveInt | None] = Setting("auto",
        "The number of steps after which an evaluation's episode is cut off. "
        "`auto` is 30,000, or the env's time limit if that is longer. None never cuts an episode.")
    custom_evaluation_function: Setting[Function | None] = Setting(None,
        "A function that replaces the built-in evaluation. It takes `(algorithm, eval_env_runner_group)`, and returns "
        "the evaluation's result as a dict. None keeps the built-in one.")
    evaluation_num_env_runners: Setting[NonNegativeInt] = Setting(0,
        "The number of env runners on Ray that play evaluations. At 0, one runs in this process.")
    evaluation_parallel_to_training: Setting[bool] = Setting(False,
        "Evaluate while an iteration trains, with the weights from before it. It needs `evaluation_num_env_runners`.")
    evaluation_config: Setting[Options | None] = Setting(None,
        "A dict of the env, env runner, callback and mapping settings that differ in evaluation. "
        "`explore` is off there unless this sets it. None changes nothing else.")


@section("reporting")
class Trackers(Section):
    wandb: Setting[Options | None] = Setting(None,
        "Log to Weights & Biases, with these arguments of `wandb.init`, such as `project`, `name` and `mode`. "
        "None turns it off.")
    mlflow: Setting[Options | None] = Setting(None,
        "Log to MLflow, with any of `tracking_uri`, `experiment_name`, `run_name` and `tags`. None turns it off.")


@section("reporting")
class Reporting(Trackers):
    """What one result covers, and where it is sent."""

    metrics_num_episodes_for_smoothing: Setting[PositiveInt] = Setting(100,
        "The number of latest episodes that episode metrics, such as `episode_return_mean`, are computed over.")
    min_sample_timesteps_per_iteration: Setting[NonNegativeInt] = Setting(0,
        "`train()` repeats `training_step` until it has sampled this many env steps. 0 sets no minimum.")
    min_time_s_per_iteration: Setting[NonNegativeFloat | None] = Setting(None,
        "`train()` repeats `training_step` until this many seconds have passed. None sets no minimum.")


@section("fault_tolerance")
class Deadlines(Section):
    """Deadlines of remote workers."""

    learner_timeout_s: Setting[PositiveFloat] = Setting(600.0,
        "The seconds that a learner on Ray gets for one call, such as an update.")
    placement_timeout_s: Setting[PositiveFloat] = Setting(5.0,
        "The seconds that Ray gets to find CPUs and GPUs for all of the run's workers.")


@section("fault_tolerance")
class FaultTolerance(Deadlines):
    """Deadlines and restarts of remote workers."""

    restart_failed_env_runners: Setting[bool] = Setting(True,
        "Replace an env runner on Ray that dies, raises an error or times out. If False, that ends the run.")
    max_consecutive_env_runner_failures: Setting[PositiveInt] = Setting(3,
        "End the run when one env runner fails this many times in a row, without delivering a sample in between.")
    env_runner_restore_timeout_s: Setting[PositiveFloat] = Setting(120.0,
        "The seconds that an env runner on Ray gets to start, and for any call other than sampling.")


@section("debugging")
class Debugging(Section):
    """The seed."""

    seed: Setting[NonNegativeInt | None] = Setting(None,
        "The run's random seed. Each env, env runner and learner derives its own stream from it, and the run keeps its "
        "own states of the global random generators. With None, every run differs.")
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
