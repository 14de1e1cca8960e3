"""What PPO, IMPALA and APPO share: the value and entropy terms, and the adaptive KL penalty."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.config import Section, Setting, section, sections, setter
from rl.config.types import (
    NonNegativeFloat,
    PositiveFloat,
    Schedule,
)
from rl.core.learner import Learner
from rl.core.learner.capture.recorder import changing
from rl.core.learner.minibatches import DeviceBatch
from rl.core.learner.settings import Settings
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.spec import Blueprint
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.ops.losses import adapt_kl_coeff, explained_variance, masked_mean
from rl.ops.returns import generalized_advantages
from rl.ops.schedules import value_at

# By result key: a per-row loss term, and its weight in the loss.
Terms = dict[str, tuple[Tensor, float | Tensor]]


# fmt: off
@section("training")
class ActorCriticTraining(sections.Training):
    """The hyper-parameters of a policy that is trained with a critic."""

    vf_loss_coeff: Setting[NonNegativeFloat] = Setting(1.0,
        "The weight of the value loss.")
    # Until a first reward is found, advantages are noise; without the bonus the policy drifts and stops exploring.
    entropy_coeff: Setting[Schedule] = Setting(0.01,
        "The weight of the entropy bonus, or its schedule over env steps.")


@section("training")
class KLPenaltySettings(Section):
    """The adaptive KL penalty."""

    use_kl_loss: Setting[bool] = Setting(False,
        "Add an adaptive penalty on the KL divergence from the old policy to the new one. "
        "The old one is the sampling policy in PPO, and the target network in APPO.")
    kl_coeff: Setting[NonNegativeFloat] = Setting(0.2,
        "The initial weight of the KL penalty of `use_kl_loss`. The weight then adapts to meet `kl_target`.")
    kl_target: Setting[PositiveFloat] = Setting(0.01,
        "The KL divergence per update that the adaptive penalty of `use_kl_loss` aims for.")
# fmt: on


class ActorCriticConfig(AlgorithmConfig, ActorCriticTraining):
    training = setter(ActorCriticTraining)


class ActorCriticLearner(Learner):
    def scheduled(self, schedule: Schedule) -> Any:
        """The present value of a setting that may be a schedule, for use in a loss."""
        if isinstance(schedule, Sequence):
            return changing(lambda: value_at(schedule, self.timestep))
        return float(schedule)

    def combine(self, module_id: str, batch: Columnar, terms: Terms, policy: Any, values: Tensor) -> Tensor:
        """The mean of the weighted terms, less the entropy bonus. Reports them all after the last minibatch."""
        mask = batch.get(Columns.LOSS_MASK)
        schedule = self.module_configs[module_id].entropy_coeff
        entropy_coeff = self.scheduled(schedule)
        if schedule or self.is_last_minibatch:
            terms = {**terms, "entropy": (policy.entropy(), -entropy_coeff)}
        (total, weight), *others = terms.values()
        assert weight == 1
        for term, weight in others:
            if isinstance(weight, Tensor):
                total = total + weight * term
            elif weight:
                total = torch.add(total, term, alpha=weight)
        if self.is_last_minibatch:
            report: dict[str, Any] = {name: masked_mean(term, mask) for name, (term, _) in terms.items()}
            report["vf_explained_var"] = explained_variance(batch[Columns.VALUE_TARGETS], values, mask)
            self.metrics.log_dict({**report, "curr_entropy_coeff": entropy_coeff}, key=module_id, window=1)
        return masked_mean(total, mask)


class KLPenaltyLearner(ActorCriticLearner):
    """Adapts each module's KL weight to the `mean_kl_loss` that its loss reports."""

    def build(self) -> None:
        self.curr_kl_coeffs_per_module: dict[str, float] = {}
        super().build()

    def add_module(self, module_id: str, blueprint: Blueprint, config: Settings) -> None:
        super().add_module(module_id, blueprint, config)
        self.curr_kl_coeffs_per_module[module_id] = config.kl_coeff

    def remove_module(self, module_id: str) -> None:
        super().remove_module(module_id)
        self.curr_kl_coeffs_per_module.pop(module_id, None)

    def _kl_coeff(self, module_id: str) -> float | Tensor:
        """The KL penalty's present weight, for use in a loss."""
        return changing(lambda: self.curr_kl_coeffs_per_module[module_id])

    def after_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        coeffs = self.curr_kl_coeffs_per_module
        for module_id, rows in self.updated.items():
            config = self.module_configs[module_id]
            if config.use_kl_loss:
                kl = self.peers.mean(self.metrics.peek((module_id, "mean_kl_loss"), config.kl_target), rows)
                coeffs[module_id] = adapt_kl_coeff(coeffs[module_id], kl, config.kl_target)
            else:
                self.metrics.log_value((module_id, "mean_kl_loss"), 0.0, window=1)
            self.metrics.log_value((module_id, "curr_kl_coeff"), coeffs[module_id] * config.use_kl_loss, reduce="item")

    def get_state(self) -> dict[str, Any]:
        coeffs = {key: (self.module_configs[key].kl_coeff, now) for key, now in self.curr_kl_coeffs_per_module.items()}
        return {**super().get_state(), "kl_coeffs": coeffs}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        for module_id, (first, now) in state.get("kl_coeffs", {}).items():
            configured = self.module_configs[module_id].kl_coeff  # A changed setting wins over the saved weight.
            self.curr_kl_coeffs_per_module[module_id] = now if configured == first else configured


def checked_values(module: Any, values: np.ndarray) -> np.ndarray:
    if values.ndim != 1:  # [N, 1] would broadcast against the targets without any error.
        raise ValueError(f"{type(module).__name__}.compute_values() must give one number per row. Add .squeeze(-1).")
    return values


def predicted_values(module: Any, data: DeviceBatch) -> tuple[np.ndarray, np.ndarray]:
    """The critic's value of each row, and of what follows each segment."""
    return checked_values(module, data.per_row(module.compute_values)), data.bootstrap_values(module)


def gae_columns(module: Any, config: Any, batch: Batch, data: DeviceBatch) -> dict[str, np.ndarray]:
    values, bootstrap = predicted_values(module, data)
    advantages = generalized_advantages(
        batch[Columns.REWARDS], values, batch.ends, bootstrap, config.gamma, config.lambda_
    )
    return {Columns.VF_PREDS: values, Columns.ADVANTAGES: advantages, Columns.VALUE_TARGETS: advantages + values}
