"""MARWIL: its loss and its settings."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.algorithms.common.actor_critic import gae_columns
from rl.algorithms.common.offline import OfflineAlgorithm, OfflineConfig
from rl.config import Setting, section, sections, setter
from rl.config.types import (
    NonNegativeFloat,
    PositiveFloat,
    ZeroToOne,
)
from rl.core.learner import Learner
from rl.core.learner.minibatches import DeviceBatch
from rl.core.learner.settings import Settings
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.spec import Blueprint
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.ops.losses import explained_variance, masked_mean


class MARWILLearner(Learner):
    """Cloning, with each action weighted by exp(beta × its advantage over the advantages' running size)."""

    def build(self) -> None:
        self.squared_advantages: dict[str, float] = {}
        self._running: dict[str, Tensor] = {}  # The same, as each minibatch of an update moves it.
        super().build()

    def add_module(self, module_id: str, blueprint: Blueprint, config: Settings) -> None:
        super().add_module(module_id, blueprint, config)
        self._running[module_id] = torch.full((), self._average(module_id), dtype=torch.float64, device=self.device)

    def before_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        super().before_gradient_based_update(timesteps=timesteps)
        for module_id in self.updated:
            self._running[module_id].fill_(self._average(module_id))

    def prepare_batch(self, *, module_id: str, config: Any, batch: Batch, data: DeviceBatch) -> dict[str, np.ndarray]:
        return gae_columns(self.module[module_id], config, batch, data)

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        module, mask = self.module[module_id], batch.get(Columns.LOSS_MASK)
        policy = module.get_train_action_dist_cls().from_logits(fwd_out[Columns.ACTION_DIST_INPUTS])
        values = module.compute_values(batch, embeddings=fwd_out.get(Columns.EMBEDDINGS))
        advantages = batch[Columns.VALUE_TARGETS] - values
        squared = masked_mean(advantages.square(), mask)

        average = self._running[module_id]
        moved = average + config.moving_average_sqd_adv_norm_update_rate * (squared.detach().double() - average)
        average.copy_(torch.where(moved.isfinite(), moved, average))
        weights = (advantages.detach() * (config.beta / (1e-8 + average.sqrt()))).exp()
        weights = weights.clamp(max=config.max_advantage_weight or math.inf)
        policy_loss = -masked_mean(weights * policy.logp(batch[Columns.ACTIONS]), mask)

        if self.is_last_minibatch:
            report = {"policy_loss": policy_loss, "vf_loss": squared / 2, "moving_avg_sqd_adv_norm": average}
            report["vf_explained_var"] = explained_variance(batch[Columns.VALUE_TARGETS], values, mask)
            self.metrics.log_dict(report, key=module_id, window=1)
        return policy_loss + config.vf_coeff / 2 * squared

    def after_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        for module_id, rows in self.updated.items():
            self.squared_advantages[module_id] = self.peers.mean(float(self._running[module_id]), rows)

    def remove_module(self, module_id: str) -> None:
        super().remove_module(module_id)
        self.squared_advantages.pop(module_id, None)
        self._running.pop(module_id, None)

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "squared_advantages": dict(self.squared_advantages)}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self.squared_advantages = dict(state.get("squared_advantages", {}))

    def _average(self, module_id: str) -> float:
        return self.squared_advantages.get(module_id, self.module_configs[module_id].moving_average_sqd_adv_norm_start)


# fmt: off
@section("training")
class MARWILTraining(sections.Training):
    """MARWIL's hyper-parameters."""

    lambda_: Setting[ZeroToOne] = Setting(1.0,
        "The λ of generalised advantage estimation (GAE). 0 gives the least variance, and 1 the least bias.")
    beta: Setting[NonNegativeFloat] = Setting(1.0,
        "The inverse temperature of the weight exp(`beta` × advantage) with which each recorded action is imitated. "
        "At 0 the policy does plain behaviour cloning, and the critic is still trained.")
    vf_coeff: Setting[NonNegativeFloat] = Setting(1.0,
        "The weight of the value loss.")
    max_advantage_weight: Setting[PositiveFloat | None] = Setting(20.0,
        "The cap on the weight exp(`beta` × advantage) of a recorded action. None sets no cap.")
    moving_average_sqd_adv_norm_start: Setting[PositiveFloat] = Setting(100.0,
        "The initial value of the running mean of squared advantages, by whose square root advantages are divided.")
    moving_average_sqd_adv_norm_update_rate: Setting[ZeroToOne] = Setting(0.02,
        "The share of the way that each minibatch moves the running mean of squared advantages towards its own mean.")
# fmt: on


class MARWILConfig(OfflineConfig, MARWILTraining):
    """MARWIL's settings."""

    default_algo = "MARWIL"
    default_learner_class = MARWILLearner
    training = setter(MARWILTraining)

    batch_mode = "complete_episodes"

    def needs_rewards(self) -> bool:
        return True


class MARWIL(OfflineAlgorithm):
    """Learn from mixed recordings to take those actions that did better than expected."""

    config_class = MARWILConfig
