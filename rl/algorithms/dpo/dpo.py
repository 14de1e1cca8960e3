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
        "The preference pairs to train on, as a list of rows or the path of a table. "
        "A row has `prompt`, `chosen` and `rejected`, each as text or as messages.", checked_later=True)


@section("training", per_module=False)
class DPOTraining(LLMTraining):
    """DPO's hyper-parameters."""

    loss: Setting[Literal["sigmoid", "robust", "hinge", "ipo"]] = Setting("sigmoid",
        "The preference loss, named as in TRL: `sigmoid` is DPO's own, `robust` allows for wrong labels, `hinge` is "
        "SLiC's, and `ipo` is IPO's.")
    beta: Setting[PositiveFloat] = Setting(0.1,
        "DPO's β, which scales the margin between the chosen and the rejected reply's log-ratios. "
        "A higher value keeps the model closer to the one that was loaded.")
    label_smoothing: Setting[Annotated[float, Ge(0), Lt(0.5)]] = Setting(0.0,
        "The share of pairs that the `robust` loss assumes to be labelled the wrong way round.")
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
