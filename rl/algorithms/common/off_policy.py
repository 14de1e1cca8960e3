"""What DQN and SAC share: the replay's settings and the step."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, Len, Predicate
from typing_extensions import TypedDict

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.config import Setting, section, sections, setter
from rl.config.setters import unchecked
from rl.config.types import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Schedule,
    ZeroToOne,
)
from rl.core.learner.replay_learner import is_prioritized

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
        "Env steps that are sampled between two rounds of gradient steps.", per_module=False)
    training_intensity: Setting[PositiveFloat] = Setting(32,
        "The replay ratio: rows trained on per row sampled, whatever the number of envs, runners and learners.")
    num_steps_sampled_before_learning_starts: Setting[NonNegativeInt] = Setting(1000,
        "Rows that a module's replay takes in before the first gradient step.")
    replay_buffer_config: Setting[ReplayConfig] = Setting({"capacity": 100_000},
        "`capacity` in steps per module; `type`, `uniform` or `prioritized`; the priorities' `alpha` and `beta`.")
    store_buffer_in_checkpoints: Setting[bool] = Setting(True,
        "Save the replay too. Without it, a resumed run fills a new one before it trains.", per_module=False)
    n_step: Setting[PositiveInt | StepRange] = Setting(1,
        "Rewards that a target sums before it bootstraps, or a range to draw that number from for each batch.")
    td_error_loss_fn: Setting[Literal["mse", "huber"]] = Setting("mse",
        "The critics' loss.")
    target_network_update_freq: Setting[NonNegativeInt] = Setting(0,
        "Env steps between updates of the target network. At 0, one follows each gradient step.")
    tau: Setting[ZeroToOne] = Setting(0.005,
        "How far each target update moves the target to the module.")


@section("training")
class OffPolicyTraining(ReplayTraining, sections.LearningRate):
    """The hyper-parameters of training from a replay with one optimiser."""
# fmt: on


class OffPolicyConfig(AlgorithmConfig, OffPolicyTraining):
    """Here `train_batch_size_per_learner` is the number of rows that a gradient step draws from the replay."""

    training = unchecked(setter(OffPolicyTraining))

    min_sample_timesteps_per_iteration = 1000

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "replay_buffer_config" and isinstance(value, Mapping):
            value = {**self._all_settings()[name].default, **value}
        super().__setattr__(name, value)


class OffPolicyAlgorithm(Algorithm):
    """Sample a few steps. The learners add them to the replay, and train as long as those steps pay for."""

    def training_step(self) -> None:
        batches = self.env_runner_group.sample(self.config.env_steps_per_update)
        self.learner_group.update(batches)
        self.learner_group.broadcast_weights(self.env_runner_group)
