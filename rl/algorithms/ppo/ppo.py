"""PPO: its loss, its settings and its step."""

from typing import Any

import numpy as np
from torch import Tensor

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.common.actor_critic import (
    ActorCriticConfig,
    ActorCriticTraining,
    KLPenaltyLearner,
    KLPenaltySettings,
    Terms,
    gae_columns,
)
from rl.config import Setting, section, setter
from rl.config.types import PositiveFloat, ZeroToOne
from rl.core.learner.minibatches import DeviceBatch
from rl.core.rl_module.rl_module import Columnar
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.ops.losses import clipped_surrogate, squared_error


class PPOLearner(KLPenaltyLearner):
    """The clipped surrogate, a clamped value loss, an entropy bonus and an adaptive KL penalty."""

    standardized_columns = (Columns.ADVANTAGES,)

    def prepare_batch(self, *, module_id: str, config: Any, batch: Batch, data: DeviceBatch) -> dict[str, np.ndarray]:
        if Columns.ADVANTAGES in batch and Columns.VALUE_TARGETS in batch:
            return {}
        return gae_columns(self.module[module_id], config, batch, data)

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        module = self.module[module_id]
        policy = module.get_train_action_dist_cls().from_logits(fwd_out[Columns.ACTION_DIST_INPUTS])
        ratio = (policy.logp(batch[Columns.ACTIONS]) - batch[Columns.ACTION_LOGP]).exp()
        values = module.compute_values(batch, embeddings=fwd_out.get(Columns.EMBEDDINGS))
        error = squared_error(values, batch[Columns.VALUE_TARGETS])
        terms: Terms = {
            "policy_loss": (clipped_surrogate(ratio, batch[Columns.ADVANTAGES], config.clip_param), 1),
            "vf_loss": (
                error.clamp(max=config.vf_clip_param) if config.vf_clip_param else error,
                config.vf_loss_coeff,
            ),
            "vf_loss_unclipped": (error, 0),
        }
        if config.use_kl_loss:
            sampler = module.get_exploration_action_dist_cls().from_logits(batch[Columns.ACTION_DIST_INPUTS])
            terms["mean_kl_loss"] = sampler.kl(policy), self._kl_coeff(module_id)
        return self.combine(module_id, batch, terms, policy, values)


# fmt: off
@section("training")
class PPOTraining(ActorCriticTraining, KLPenaltySettings):
    """PPO's hyper-parameters."""

    lambda_: Setting[ZeroToOne] = Setting(0.95,
        "GAE's trade of bias, at 0, against variance, at 1.")
    clip_param: Setting[PositiveFloat] = Setting(0.2,
        "How far the probability ratio may leave 1 and still pay.")
    vf_clip_param: Setting[PositiveFloat | None] = Setting(None,
        "A cap on each row's squared value error.")
# fmt: on


class PPOConfig(ActorCriticConfig, PPOTraining):
    """PPO's settings."""

    default_algo = "PPO"
    default_learner_class = PPOLearner
    training = setter(PPOTraining)

    minibatch_size = 256
    num_epochs = 10
    use_kl_loss = True


class PPO(Algorithm):
    """Sample a batch, train on it for some epochs, and send out the new weights."""

    config_class = PPOConfig

    def training_step(self) -> None:
        batches = self.env_runner_group.sample(self.config.total_train_batch_size)
        self.learner_group.update(batches)
        self.learner_group.broadcast_weights(self.env_runner_group)
