"""The base of algorithms that learn from a replay: its settings, and the step."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, Len, Predicate
from typing_extensions import TypedDict

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.config import Section, Setting, section, sections, setter
from rl.config.setters import unchecked
from rl.config.types import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Schedule,
    ZeroToOne,
)
from rl.core.learner.replay_learner import ReplayLearner, is_prioritized
from rl.env.changes import Changes
from rl.env.goals import GoalJudge
from rl.env.registry import EnvContext, make_env, resolve

Number = Annotated[float, Ge(-1e9), Le(1e9), "a number"]
RLlibReplayType = Literal[
    "EpisodeReplayBuffer",
    "PrioritizedEpisodeReplayBuffer",
    "MultiAgentEpisodeReplayBuffer",
    "MultiAgentPrioritizedEpisodeReplayBuffer",
]


class ReplayOptions(TypedDict, total=False):
    type: Literal["uniform", "prioritized", RLlibReplayType]
    capacity: Annotated[float, Ge(2), Le(1e12)]
    alpha: NonNegativeFloat
    beta: Schedule


def _uses_its_options(options: Mapping[str, Any]) -> bool:
    return is_prioritized(options) or not options.keys() & {"alpha", "beta"}


def _is_range(pair: Sequence[int]) -> bool:
    return pair[0] <= pair[1]


ReplayConfig = Annotated[
    ReplayOptions,
    Predicate(_uses_its_options),
    "a dict of capacity (at least 2), type ('uniform' or 'prioritized') and, only with priorities, alpha and beta",
]
StepRange = Annotated[Sequence[PositiveInt], Len(2, 2), Predicate(_is_range), "a range (low, high) of those"]


# fmt: off
@section("training")
class ReplayTraining(sections.Updates, sections.Discount):
    """The replay, the pace of training on it, and the target network."""

    env_steps_per_update: Setting[PositiveInt] = Setting(40,
        "The number of env steps that are sampled between two rounds of gradient steps.", per_module=False)
    training_intensity: Setting[PositiveFloat] = Setting(32,
        "The replay ratio: the transitions trained on for each one sampled, whatever the number of envs, runners and "
        "learners. A round has `training_intensity` × new steps / total batch size gradient steps.")
    num_steps_sampled_before_learning_starts: Setting[NonNegativeInt] = Setting(1000,
        "The number of steps that a module's replay buffer takes in before the first gradient step.")
    replay_buffer_config: Setting[ReplayConfig] = Setting({"capacity": 100_000},
        "The replay buffer's options: its `capacity` in steps per module, its `type` (`uniform` or `prioritized`), and "
        "with priorities, their exponent `alpha` and the importance weights' exponent `beta`.")
    store_buffer_in_checkpoints: Setting[bool] = Setting(True,
        "Save the replay buffer with each checkpoint. If False, a resumed run fills a new one before it trains.",
        per_module=False)
    n_step: Setting[PositiveInt | StepRange] = Setting(1,
        "The number of rewards that a TD target sums before it bootstraps, or a range `(low, high)` to draw that "
        "number from for each batch.")
    td_error_loss_fn: Setting[Literal["mse", "huber"]] = Setting("mse",
        "The critics' loss on the TD error: the mean squared error, or the Huber loss.")
    target_network_update_freq: Setting[NonNegativeInt] = Setting(0,
        "The env steps between updates of the target network. At 0, it is updated after every gradient step.")
    tau: Setting[ZeroToOne] = Setting(0.005,
        "The share of the way that each target update moves the target network towards the trained one. 1 copies it.")
    burn_in_len: Setting[NonNegativeInt] = Setting(0,
        "The number of steps that a recurrent module runs through, without a loss, before each replayed sequence, to "
        "refresh its stored state. 0 uses the stored state as it is.")
    hindsight_ratio: Setting[ZeroToOne] = Setting(0.0,
        "The share of replayed transitions whose goal is replaced by one that their episode achieved (hindsight "
        "experience replay). The usual value is 0.8, and 0 turns it off.")
    hindsight_goal: Setting[Literal["future", "final"]] = Setting("future",
        "The goal that hindsight replay substitutes: `future` is the one achieved at a random later step of the "
        "episode, and `final` the one achieved at its last step.")
    scale_returns_to: Setting[PositiveFloat | None] = Setting(None,
        "Scale replayed rewards so that the largest discounted return so far has this absolute value. "
        "None leaves rewards unscaled.")


@section("training")
class OffPolicyTraining(ReplayTraining, sections.LearningRate):
    """The hyper-parameters of training from a replay with one optimiser."""


@section("training")
class Atoms(Section):
    """A critic that gives a distribution of returns."""

    num_atoms: Setting[PositiveInt] = Setting(1,
        "The number of atoms, or possible returns, of a distributional critic, which is trained by cross-entropy as in "
        "C51. At 1, the critic predicts only the expected return.")
    v_min: Setting[Number] = Setting(-10.0,
        "The lowest return that a distributional critic can predict, with `num_atoms` above 1.")
    v_max: Setting[Number] = Setting(10.0,
        "The highest return that a distributional critic can predict, with `num_atoms` above 1.")
# fmt: on


def atom_options(config: Any) -> dict[str, Any]:
    """What a module needs to know of the `Atoms` section."""
    return {"atoms": [config.v_min, config.v_max, config.num_atoms]} if config.num_atoms > 1 else {}


def check_atoms(config: Any) -> None:
    if config.v_min >= config.v_max:
        raise ValueError(f"v_min is {config.v_min}, and must be below v_max, which is {config.v_max}.")
    require_default(config, "num_atoms above 1", config.num_atoms > 1, "v_min", "v_max")
    require_default(config, "a critic with one atom", config.num_atoms == 1, "td_error_loss_fn")


def require_default(config: Any, needed: str, is_given: Any, *names: str) -> None:
    """Refuse a change to the settings `names` unless what they need is given."""
    for name in () if is_given else names:
        if config[name] != config.declared_settings()[name].default:
            raise ValueError(f"{name} has no effect without {needed}. Set that, or drop {name}.")


class ReplaySettings(AlgorithmConfig):
    """What a config with the section `ReplayTraining` does with it."""

    def validate(self) -> None:
        super().validate()
        require_default(self, "a hindsight_ratio", _uses_hindsight(self), "hindsight_goal")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "replay_buffer_config" and isinstance(value, Mapping):
            value = {**self._all_settings()[name].default, **value}
        super().__setattr__(name, value)


class OffPolicyConfig(ReplaySettings, OffPolicyTraining):
    """Here `train_batch_size_per_learner` is the number of rows that a gradient step draws from the replay."""

    training = unchecked(setter(OffPolicyTraining))

    min_sample_timesteps_per_iteration = 1000


class OffPolicyAlgorithm(Algorithm):
    """Sample a few steps. The learners add them to the replay, and train as long as those steps pay for."""

    def __init__(self, config: AlgorithmConfig) -> None:
        self._judges = ExitStack()
        super().__init__(config)
        if _uses_hindsight(self.config):
            with ExitStack() as on_failure:
                on_failure.callback(self.stop)
                env, options = resolve(self.config.env), self.config.env_config
                self.learner_group.foreach_learner(
                    _give_judge, env=env, options=options, changes=Changes.of(self.config)
                )
                if not self.config.num_learners:  # Those on Ray end with their processes.
                    self._judges.callback(self.learner_group.foreach_learner(lambda own: own.goal_judge.close)[0])
                on_failure.pop_all()

    def training_step(self) -> None:
        batches = self.env_runner_group.sample(self.config.env_steps_per_update)
        self.learner_group.update(batches)
        self.learner_group.broadcast_weights(self.env_runner_group)

    def stop(self) -> None:
        with self._judges:
            super().stop()


def _uses_hindsight(config: Any) -> bool:
    overrides = config.algorithm_config_overrides_per_module.values()
    return bool(config.hindsight_ratio or any(own.get("hindsight_ratio") for own in overrides))


def _give_judge(learner: ReplayLearner, env: Any, options: Mapping[str, Any], changes: Changes) -> None:
    learner.goal_judge = GoalJudge(make_env(env, EnvContext(options), changes))
