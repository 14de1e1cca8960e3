"""BC: its loss and its settings."""

from typing import Any

from torch import Tensor

from rl.algorithms.common.offline import OfflineAlgorithm, OfflineConfig
from rl.config import section, sections, setter
from rl.core.learner import Learner
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.ops.losses import masked_mean


class BCLearner(Learner):
    """The negative log-likelihood of the recorded actions."""

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        policy = self.module[module_id].get_train_action_dist_cls().from_logits(fwd_out[Columns.ACTION_DIST_INPUTS])
        loss = -masked_mean(policy.logp(batch[Columns.ACTIONS]), batch.get(Columns.LOSS_MASK))
        if self.is_last_minibatch:
            self.metrics.log_value((module_id, "policy_loss"), loss, window=1)
        return loss


@section("training")
class BCTraining(sections.Updates, sections.Minibatches, sections.LearningRate):
    """BC's hyper-parameters."""


class BCConfig(OfflineConfig):
    """BC's settings."""

    default_algo = "BC"
    default_learner_class = BCLearner
    training = setter(BCTraining)


class BC(OfflineAlgorithm):
    """Learn to take the recorded actions. The module is PPO's, which can go on from it."""

    config_class = BCConfig
