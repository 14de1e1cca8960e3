"""Supervised training: its loss, its settings and its step."""

from typing import Any

from torch import Tensor

from rl.algorithms.common.llm.algorithm import LLMAlgorithm
from rl.algorithms.common.llm.config import LLMConfig, LLMEnvironment
from rl.algorithms.common.llm.learner import LLMLearner
from rl.config import Setting, section, setter
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.llm.rollout.chat_data import ChatData
from rl.ops.seeding import derive_seed
from rl.runtime import Runtime


class SFTLearner(LLMLearner):
    """The negative log-likelihood of the assistant's tokens."""

    def token_losses(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> dict[str, Tensor]:
        return {"total_loss": -fwd_out[Columns.ACTION_LOGP]}


# fmt: off
@section("environment")
class SFTEnvironment(LLMEnvironment):
    """The written conversations."""

    data: Setting[Any] = Setting(None,
        "The conversations to train on, as a list of rows or the path of a table. "
        "A row has `messages` and any `tools`, or `prompt` and `completion`.", checked_later=True)
# fmt: on


class SFTConfig(LLMConfig, SFTEnvironment):
    """The settings of supervised training."""

    default_algo = "SFT"
    default_learner_class = SFTLearner
    driver_only = ("data",)
    environment = setter(SFTEnvironment)  # type: ignore[assignment]

    lr = 2e-5


class SFT(LLMAlgorithm):
    """Train on the assistant's turns of written conversations, as a warm-up for GRPO."""

    config_class = SFTConfig

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> ChatData:
        config = self.config
        return ChatData(config.make_chat(), config.data, config.max_total_len, derive_seed(config.seed, "data"))

    def training_step(self) -> None:
        self.learn(self.env_runner_group.sample(self.config.prompts_per_batch))

    def evaluate(self) -> dict[str, Any]:
        raise ValueError("SFT has no rewards to evaluate. Export the model, and evaluate that with GRPOConfig's tasks.")
