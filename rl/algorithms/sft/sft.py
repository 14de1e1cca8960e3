"""Supervised training: its loss, its settings and its step."""

from typing import Any

from torch import Tensor

from rl.algorithms.common.llm.algorithm import LLMAlgorithm
from rl.algorithms.common.llm.config import LLMConfig
from rl.algorithms.common.llm.learner import LLMLearner
from rl.config.setting import CHECKED_LATER, setting
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.llm.rollout.chat_data import ChatData
from rl.ops.seeding import derive_seed
from rl.runtime import Runtime


class SFTLearner(LLMLearner):
    """The negative log-likelihood of the assistant's tokens."""

    def token_losses(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> dict[str, Tensor]:
        return {"total_loss": -fwd_out[Columns.ACTION_LOGP]}


class SFTConfig(LLMConfig):
    """The settings of supervised training."""

    default_algo = "SFT"
    default_learner_class = SFTLearner
    driver_only = ("data",)
    not_applicable = (
        *LLMConfig.not_applicable,
        "num_env_runners",
        "num_cpus_per_env_runner",
        "num_gpus_per_env_runner",
        "max_lag",
        "sample_timeout_s",
        "evaluation_interval",
        "evaluation_duration",
    )

    lr = 2e-5
    data: Any = setting(
        "environment",
        None,
        CHECKED_LATER,
        "Rows with `messages` and any `tools`, or with `prompt` and `completion`: a list, or a JSONL or Parquet file.",
    )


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
