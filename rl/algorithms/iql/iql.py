"""IQL: its module, its losses and its settings."""

from functools import reduce
from typing import Annotated, Any

import torch
from annotated_types import Gt, Lt
from torch import Tensor

from rl.algorithms.common.offline_q import OfflineQAlgorithm, OfflineQConfig, OfflineQLearner, OfflineQTraining
from rl.algorithms.common.q_policy import CRITIC_LOSSES
from rl.config import Setting, section, setter
from rl.config.types import NonNegativeFloat, PositiveFloat, Schedule
from rl.core.rl_module.q_policy_module import QPolicyModule
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.ops.losses import masked_mean
from rl.ops.values import expectile_loss


class IQLModule(QPolicyModule):
    """It also has `vf`, the value of a state."""

    own_options = ()

    def setup(self) -> None:
        super().setup()
        self.vf = self.make_critic(self.critic_size, 1)

    def compute_values(self, batch: Columnar, embeddings: Any = None) -> Tensor:
        return self.vf(self.critic_features(batch, embeddings).detach()).squeeze(-1)


class IQLLearner(OfflineQLearner):
    """No critic is asked about an action that the data lacks. The policy clones the actions that beat the value."""

    module_class = IQLModule

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        module: Any = self.module[module_id]
        target, mask = self.target(module_id).module, batch.get(Columns.LOSS_MASK)
        actions = batch[Columns.ACTIONS] if module.is_discrete else batch[Columns.ACTIONS].clamp(-1, 1)
        with torch.no_grad():
            action_values = reduce(torch.minimum, target.q_values(target.critic_features(batch), actions))
            next_values = module.compute_values(batch[Columns.NEXT])

        advantages = action_values - module.compute_values(batch, fwd_out[Columns.EMBEDDINGS])
        vf_loss = masked_mean(expectile_loss(advantages, config.expectile), mask)
        predictions = module.q_values(module.critic_features(batch, fwd_out[Columns.EMBEDDINGS]), actions)
        critic_losses = self.critic_losses(module_id, batch, dict(zip(CRITIC_LOSSES, predictions)), next_values)

        weights = (config.beta * advantages.detach()).exp().clamp(max=config.max_advantage_weight)
        policy = module.get_train_action_dist_cls().from_logits(fwd_out[Columns.ACTION_DIST_INPUTS])
        policy_loss = -masked_mean(weights * policy.logp(actions), mask)
        if self.is_last_minibatch:
            self.metrics.log_dict({"policy_loss": policy_loss, "vf_loss": vf_loss}, key=module_id, window=1)
        return sum(critic_losses, policy_loss + vf_loss)

    def other_networks(self, module: Any, config: Any) -> dict[str, tuple[list[Tensor], Any]]:
        return {**super().other_networks(module, config), "value": (list(module.vf.parameters()), config.value_lr)}


# fmt: off
@section("training")
class IQLTraining(OfflineQTraining):
    """IQL's hyper-parameters."""

    expectile: Setting[Annotated[float, Gt(0), Lt(1)]] = Setting(0.7,
        "The expectile of the recorded actions' Q-values that the value network learns. "
        "0.5 gives their mean, and values towards 1 approach their maximum.")
    beta: Setting[NonNegativeFloat] = Setting(3.0,
        "The inverse temperature of the weight exp(`beta` × advantage) with which each recorded action is imitated. "
        "At 0 the policy does plain behaviour cloning, and the critic is still trained.")
    max_advantage_weight: Setting[PositiveFloat] = Setting(100.0,
        "The cap on the weight exp(`beta` × advantage) of a recorded action.")
    value_lr: Setting[Schedule] = Setting(3e-4,
        "The learning rate of the value network's optimiser, `value`, or its schedule over env steps.")
# fmt: on


class IQLConfig(OfflineQConfig, IQLTraining):
    """IQL's settings."""

    default_algo = "IQL"
    default_learner_class = IQLLearner
    default_module_class = IQLModule
    training = setter(IQLTraining)


class IQL(OfflineQAlgorithm):
    """Learn from recordings of mixed quality, joining the best parts of different episodes."""

    config_class = IQLConfig
