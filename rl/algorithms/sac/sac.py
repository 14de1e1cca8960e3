"""SAC: its losses and its settings."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from rl.algorithms.common.off_policy import (
    Atoms,
    Number,
    OffPolicyAlgorithm,
    atom_options,
    check_atoms,
    require_default,
)
from rl.algorithms.common.q_policy import CRITIC_LOSSES, QPolicyConfig, QPolicyLearner, QPolicyTraining
from rl.config import Section, Setting, section, setter
from rl.config.types import NonNegativeFloat, PositiveFloat, Schedule, ZeroToOne
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.sac_module import SACModule
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.ops.losses import masked_mean
from rl.ops.values import joint_distribution, joint_value

# For discrete actions, the automatic target as a share of the entropy of a uniform choice among the legal ones.
DISCRETE_ENTROPY_SHARE = 0.3
TINY = 1e-12
OBS_CHANGE = "obs_change"  # The column that the critics predict, with `dynamics_loss_coeff`.


class SACLearner(QPolicyLearner):
    """The critics', the policy's and the temperature's losses."""

    module_class = SACModule

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        module: Any = self.module[module_id]
        target, following, mask = self.target(module_id).module, batch[Columns.NEXT], batch.get(Columns.LOSS_MASK)
        noise, next_noise = (None, None) if module.is_discrete else batch[Columns.NOISE].unbind(-2)[:2]
        features, alpha = module.critic_features(batch, fwd_out[Columns.EMBEDDINGS]), module.log_alpha.detach().exp()

        with torch.no_grad():
            logits = module.forward_train(following)[Columns.ACTION_DIST_INPUTS]
            backup_alpha, pessimism = self._backup_alpha(config, alpha), self._pessimism(config)
            then = target, target.critic_features(following), logits, backup_alpha, next_noise, pessimism
        changes: list[Tensor] = []
        if getattr(module, "dynamics", None):
            outputs, changes = module.outputs_and_changes(features, batch[Columns.ACTIONS])
        else:
            forward = module.q_values if module.atoms is None else module.critic_outputs
            outputs = forward(features, batch[Columns.ACTIONS])
        predictions = dict(zip(CRITIC_LOSSES, outputs))
        if module.atoms is None:
            with torch.no_grad():
                next_values, _ = soft_values(*then)
            critic_losses = self.critic_losses(module_id, batch, predictions, next_values)
        else:
            critic_losses = self.distribution_losses(module_id, batch, predictions, module.atoms, *soft_returns(*then))
        if changes:
            critic_losses = self._with_dynamics(module_id, batch, critic_losses, changes)

        with self.frozen_critics(module_id):
            logits = fwd_out[Columns.ACTION_DIST_INPUTS]
            values, log_probs = soft_values(module, features.detach(), logits, alpha, noise, pessimism)
        values = self._policy_objective(module_id, batch, logits, values, log_probs)
        policy_loss, log_probs = -masked_mean(values, mask), log_probs.detach()
        target_entropy = _target_entropy(module, config, batch)
        alpha_loss = module.log_alpha * -masked_mean(log_probs + target_entropy, mask)

        if self.is_last_minibatch:
            report = {"policy_loss": policy_loss, "alpha_loss": alpha_loss, "alpha_value": alpha}
            report |= {
                "entropy": -masked_mean(log_probs, mask),
                "target_entropy": torch.as_tensor(target_entropy).mean(),
            }
            self.metrics.log_dict(report, key=module_id, window=1)
        return sum(critic_losses, policy_loss + alpha_loss)

    def other_networks(self, module: Any, config: Any) -> dict[str, tuple[list[Tensor], Any]]:
        return {**super().other_networks(module, config), "alpha": ([module.log_alpha], config.alpha_lr)}

    def draw_noise(self, module_id: str, rows: tuple[int, ...], rng: np.random.Generator) -> np.ndarray | None:
        module: Any = self.module[module_id]
        return None if module.is_discrete else rng.standard_normal((*rows, 2, module.action_head.size // 2), np.float32)

    def _derived_columns(self, module_id: str, batch: Batch) -> dict[str, np.ndarray]:
        module: Any = self.module[module_id]
        return {OBS_CHANGE: module.note_changes(batch)} if getattr(module, "dynamics", None) else {}

    def _with_dynamics(
        self, module_id: str, batch: Columnar, losses: list[Tensor], changes: list[Tensor]
    ) -> list[Tensor]:
        """The logarithms of the critics' losses and of their predictions' errors, so that neither's units matter."""
        module: Any = self.module[module_id]
        actual = module.change_scaler(batch[OBS_CHANGE])
        error = torch.stack([(own - actual).square().mean() for own in changes]).mean()
        if self.is_last_minibatch:
            self.metrics.log_value((module_id, "dynamics_loss"), error, window=1)
        coeff = self.module_configs[module_id].dynamics_loss_coeff
        return [(torch.stack(losses).sum() + TINY).log(), coeff * (error + TINY).log()]

    def _pessimism(self, config: Any) -> float:
        return config.pessimism

    def _backup_alpha(self, config: Any, alpha: Tensor) -> Tensor:
        """The weight of the entropy in the critics' targets."""
        return alpha

    def _policy_objective(
        self, module_id: str, batch: Columnar, logits: Tensor, values: Tensor, log_probs: Tensor
    ) -> Tensor:
        """What the policy maximises in each row."""
        return values


def soft_values(
    module: Any, features: Tensor, logits: Tensor, alpha: Tensor, noise: Any, pessimism: float
) -> tuple[Tensor, Tensor]:
    """The critics' joint value less alpha × the log-prob, and the log-prob, under the policy that `logits` give.

    Both are expectations for discrete actions, and those of one sample for continuous ones.
    """
    policy = module.action_head.from_logits(logits)
    if module.is_discrete:
        values = (logits.softmax(-1) * joint_value(module.q_values(features), pessimism)).sum(-1)
        log_probs = -policy.entropy()
    else:
        actions, log_probs = policy.from_noise(noise)
        values = joint_value(module.q_values(features, actions), pessimism)
    return torch.addcmul(values, log_probs, alpha, value=-1), log_probs


@torch.no_grad()
def soft_returns(
    module: Any, features: Tensor, logits: Tensor, alpha: Tensor, noise: Any, pessimism: float
) -> tuple[Tensor, Tensor]:
    """The distribution whose mean is the soft value: its returns and their chances."""
    policy = module.action_head.from_logits(logits)
    actions, log_probs = (None, -policy.entropy()) if module.is_discrete else policy.from_noise(noise)
    probs = joint_distribution(module.critic_outputs(features, actions), module.atoms, pessimism)
    if module.is_discrete:
        probs = (logits.softmax(-1).unsqueeze(-1) * probs).sum(-2)
    return module.atoms - (alpha * log_probs).unsqueeze(-1), probs


def _target_entropy(module: Any, config: Any, batch: Columnar) -> Any:
    if not isinstance(config.target_entropy, str):
        return float(config.target_entropy)
    share = 0.5 if config.target_entropy == "half" else 1.0
    if not module.is_discrete:
        return -share * module.action_head.size / 2
    if Columns.ACTION_MASK in batch:
        return share * DISCRETE_ENTROPY_SHARE * batch[Columns.ACTION_MASK].sum(-1).log()
    return share * DISCRETE_ENTROPY_SHARE * math.log(module.action_head.size)


# fmt: off
@section("training")
class Temperature(Section):
    """The weight of the policy's entropy."""

    alpha_lr: Setting[Schedule] = Setting(1e-3,
        "The learning rate of the entropy temperature's optimiser, `alpha`, or its schedule over env steps. "
        "At 0, the temperature stays at `initial_alpha`.")
    initial_alpha: Setting[PositiveFloat] = Setting(1.0,
        "The initial entropy temperature α, which is the weight of the policy's entropy beside the rewards.")
    target_entropy: Setting[Literal["auto", "half"] | Number] = Setting("auto",
        "The policy's entropy, in nats, that the temperature is tuned to reach. `auto` is −1 per dimension of a "
        "continuous action, or 0.3 × ln(number of legal actions) for discrete ones. `half` is half of that.")


@section("training")
class SACTraining(QPolicyTraining, Temperature, Atoms):
    """SAC's hyper-parameters."""

    pessimism: Setting[ZeroToOne] = Setting(1.0,
        "How the two critics' values are joined, in their targets and for the policy: 1 takes the lower, and 0 the "
        "mean. Less pessimism explores more boldly, and overestimates more.")
    dynamics_loss_coeff: Setting[NonNegativeFloat] = Setting(0.0,
        "The weight of a second task for the critics, which is to predict how the action changes the observation. "
        "At 1, halving its error counts as much as halving the critics' loss. At 0, there is no such task.")
# fmt: on


class SACConfig(QPolicyConfig, SACTraining):
    """SAC's settings."""

    default_algo = "SAC"
    default_learner_class = SACLearner
    default_module_class = SACModule
    training = setter(SACTraining)

    def module_options(self) -> Mapping[str, Any]:
        dynamics = {"predicts_dynamics": True} if self.dynamics_loss_coeff else {}
        return {**super().module_options(), "initial_alpha": self.initial_alpha, **atom_options(self), **dynamics}

    def validate(self) -> None:
        super().validate()
        check_atoms(self)
        require_default(self, "twin_q", self.twin_q, "pessimism")


class SAC(OffPolicyAlgorithm):
    """Learn, from a replay, a policy that earns much and stays as random as it can."""

    config_class = SACConfig
