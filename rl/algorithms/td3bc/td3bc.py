"""TD3+BC: its policy's loss and its settings."""

from typing import Any

from torch import Tensor

from rl.algorithms.common.offline_q import OfflineQAlgorithm, OfflineQConfig, OfflineQLearner, OfflineQTraining
from rl.algorithms.td3.td3 import TD3Learner, TD3Module, TD3Noise
from rl.config import Setting, section, setter
from rl.config.types import NonNegativeFloat
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.ops.losses import masked_mean


class TD3BCLearner(OfflineQLearner, TD3Learner):
    """The policy's loss adds the squared distance to the recorded action, and its values are scaled to a size of 1."""

    def policy_loss(self, config: Any, batch: Columnar, actions: Tensor, values: Tensor) -> Tensor:
        mask, recorded = batch.get(Columns.LOSS_MASK), batch[Columns.ACTIONS].clamp(-1, 1).reshape(actions.shape)
        weight = config.q_weight / (masked_mean(values.detach().abs(), mask) + 1e-8)
        return masked_mean((actions - recorded).square().mean(-1) - weight * values, mask)


# fmt: off
@section("training")
class TD3BCTraining(OfflineQTraining, TD3Noise):
    """TD3+BC's hyper-parameters."""

    q_weight: Setting[NonNegativeFloat] = Setting(2.5,
        "The weight of the Q-value in the policy's loss, beside the squared distance to the recorded action. "
        "It is the paper's α. At 0 the policy does plain behaviour cloning.")
# fmt: on


class TD3BCConfig(OfflineQConfig, TD3BCTraining):
    """TD3+BC's settings."""

    default_algo = "TD3BC"
    default_learner_class = TD3BCLearner
    default_module_class = TD3Module
    training = setter(TD3BCTraining)

    policy_delay = 2
    exploration_noise = 0.1


class TD3BC(OfflineQAlgorithm):
    """Learn a deterministic policy for continuous actions from recordings. The module is TD3's."""

    config_class = TD3BCConfig
