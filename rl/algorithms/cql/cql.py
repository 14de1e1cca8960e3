"""CQL: its penalty and its settings."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.algorithms.common.offline_q import OfflineQAlgorithm, OfflineQConfig, OfflineQLearner, OfflineQTraining
from rl.algorithms.sac.sac import SACLearner, Temperature
from rl.config import Setting, section, setter
from rl.config.types import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from rl.core.rl_module.distributions import ILLEGAL
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.sac_module import SACModule
from rl.data.columns import Columns
from rl.ops.losses import masked_mean


class CQLLearner(OfflineQLearner, SACLearner):
    """SAC's losses, and a penalty on each critic for valuing other actions above the recorded one."""

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        loss = super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
        module: Any = self.module[module_id]
        features = module.critic_features(batch, fwd_out[Columns.EMBEDDINGS])
        if module.is_discrete:
            legal = batch.get(Columns.ACTION_MASK)
            others = [q if legal is None else torch.where(legal, q, ILLEGAL) for q in module.q_values(features)]
        else:
            actions, log_probs = _proposals(module, batch, fwd_out)
            repeated = features.unsqueeze(-2).expand(*actions.shape[:-1], -1)
            others = [q - log_probs for q in module.q_values(repeated, actions)]
        gaps = [
            config.temperature * (other / config.temperature).logsumexp(-1) - taken
            for other, taken in zip(others, module.q_values(features, batch[Columns.ACTIONS]))
        ]
        penalties = [config.min_q_weight * masked_mean(gap, batch.get(Columns.LOSS_MASK)) for gap in gaps]
        if self.is_last_minibatch:
            self.metrics.log_value((module_id, "cql_loss"), penalties[0], window=1)
        return sum(penalties, loss)

    def draw_noise(self, module_id: str, rows: tuple[int, ...], rng: np.random.Generator) -> np.ndarray | None:
        module: Any = self.module[module_id]
        count = 2 + 3 * self.module_configs[module_id].num_actions  # SAC's own come first.
        return None if module.is_discrete else rng.standard_normal((*rows, count, module.action_size), np.float32)

    def counts_gradient_steps(self, config: Any) -> bool:
        return config.bc_iters > 0 or super().counts_gradient_steps(config)

    def _pessimism(self, config: Any) -> float:
        return 1.0

    def _backup_alpha(self, config: Any, alpha: Tensor) -> Tensor:
        return torch.zeros_like(alpha) if config.deterministic_backup else alpha

    def _policy_objective(
        self, module_id: str, batch: Columnar, logits: Tensor, values: Tensor, log_probs: Tensor
    ) -> Tensor:
        module: Any = self.module[module_id]
        if not (steps := self.module_configs[module_id].bc_iters):
            return values
        recorded = module.action_head.from_logits(logits).logp(batch[Columns.ACTIONS])
        cloning = recorded - module.log_alpha.detach().exp() * log_probs
        return torch.where(self.gradient_steps[module_id] < steps, cloning, values)


@torch.no_grad()
def _proposals(module: Any, batch: Columnar, fwd_out: Columnar) -> tuple[Tensor, Tensor]:
    """Actions `[..., 3 × num_actions, size]` and their log-densities: uniform ones, and the policy's now and next."""
    uniform, *noises = batch[Columns.NOISE][..., 2:, :].chunk(3, -2)
    found = [((uniform / math.sqrt(2)).erf(), torch.full_like(uniform[..., 0], -module.action_size * math.log(2)))]
    for output, noise in zip((fwd_out, module.forward_train(batch[Columns.NEXT])), noises):
        found.append(module.action_head.from_logits(output[Columns.ACTION_DIST_INPUTS].unsqueeze(-2)).from_noise(noise))
    return torch.cat([actions for actions, _ in found], -2), torch.cat([log_probs for _, log_probs in found], -1)


# fmt: off
@section("training")
class CQLTraining(OfflineQTraining, Temperature):
    """CQL's hyper-parameters."""

    min_q_weight: Setting[NonNegativeFloat] = Setting(5.0,
        "The weight of the conservative penalty, which a critic pays for valuing other actions above the recorded one.")
    temperature: Setting[PositiveFloat] = Setting(1.0,
        "The temperature of the log-sum-exp over Q-values in the conservative penalty. Lower is closer to a maximum.")
    num_actions: Setting[PositiveInt] = Setting(10,
        "The number of continuous actions that the conservative penalty draws from each of three sources: a uniform "
        "distribution, and the policy at this and at the next observation. Discrete actions are all counted.")
    deterministic_backup: Setting[bool] = Setting(True,
        "Leave the entropy bonus out of the critics' targets.")
    bc_iters: Setting[NonNegativeInt] = Setting(0,
        "The number of initial gradient steps in which the policy is trained by behaviour cloning, and not on the "
        "critics' values.")
# fmt: on


class CQLConfig(OfflineQConfig, CQLTraining):
    """CQL's settings."""

    default_algo = "CQL"
    default_learner_class = CQLLearner
    default_module_class = SACModule
    training = setter(CQLTraining)

    actor_lr = 1e-4
    alpha_lr = 1e-4

    def module_options(self) -> Mapping[str, Any]:
        return {**super().module_options(), "initial_alpha": self.initial_alpha}


class CQL(OfflineQAlgorithm):
    """Learn from recordings with critics that distrust what the data does not show. The module is SAC's."""

    config_class = CQLConfig
