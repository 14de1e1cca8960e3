"""DPO's settings and its step."""

# Its setters take other keywords than those that they replace.
# mypy: disable-error-code="assignment"

from typing import Annotated, Any, Literal

from annotated_types import Ge, Lt

from rl.algorithms.common.llm.algorithm import LLMAlgorithm
from rl.algorithms.common.llm.config import LLMConfig, LLMEnvironment, LLMTraining
from rl.algorithms.dpo.learner import DPOLearner
from rl.config import Setting, section, setter
from rl.config.types import PositiveFloat
from rl.llm.rollout.preference_data import PreferenceData
from rl.ops.seeding import derive_seed
from rl.runtime import Runtime


# fmt: off
@section("environment")
class DPOEnvironment(LLMEnvironment):
    """The preference pairs."""

    data: Setting[Any] = Setting(None,
        "Rows with `prompt`, `chosen` and `rejected`, each text or messages: a list, or the path of a table.",
        checked_later=True)


@section("training", per_module=False)
class DPOTraining(LLMTraining):
    """DPO's hyper-parameters."""

    loss: Setting[Literal["sigmoid", "robust", "hinge", "ipo"]] = Setting("sigmoid",
        "The loss on a pair's margin, named as in TRL.")
    beta: Setting[PositiveFloat] = Setting(0.1,
        "Scales the margin. A higher value keeps the model closer to the one that was loaded.")
    label_smoothing: Setting[Annotated[float, Ge(0), Lt(0.5)]] = Setting(0.0,
        "For the loss `robust`, the share of pairs that are labelled the wrong way round.")
# fmt: on


class DPOConfig(LLMConfig, DPOEnvironment, DPOTraining):
    """The settings of direct preference optimisation."""

    default_algo = "DPO"
    default_learner_class = DPOLearner
    driver_only = ("data",)
    environment = setter(DPOEnvironment)
    training = setter(DPOTraining)

    def validate(self) -> None:
        super().validate()
        self.refuse_idle(self.loss != "robust", "loss is 'robust'", "label_smoothing")
        self.refuse_idle(True, "the algorithm has a loss per token, as GRPO and SFT do", "loss_reduce_mode")


class DPO(LLMAlgorithm):
    """Train a language model to prefer each pair's chosen reply, more than it did when it was loaded."""

    config_class = DPOConfig

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> PreferenceData:
        config = self.config
        return PreferenceData(config.make_chat(), config.data, config.max_total_len, derive_seed(config.seed, "data"))

    def training_step(self) -> None:
        self.learn(self.env_runner_group.sample(self.config.prompts_per_batch))

    def evaluate(self) -> dict[str, Any]:
        raise ValueError("DPO has no rewards to evaluate. Export the model, and evaluate that with GRPOConfig's tasks.")
