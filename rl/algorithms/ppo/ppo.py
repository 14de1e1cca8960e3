"""PPO: its loss, its settings and its step."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Lt
from gymnasium import spaces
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
from rl.config import Setting, section, sections, setter
from rl.config.types import Points, PositiveFloat, Schedule, ZeroToOne
from rl.core.learner.adam import Adam
from rl.core.learner.minibatches import DeviceBatch
from rl.core.learner.settings import Settings
from rl.core.rl_module.distributions import ILLEGAL
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.spec import Blueprint
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.ops.barrier import kl_from_uniform
from rl.ops.losses import clipped_surrogate, squared_error
from rl.runtime import Runtime

KL_MARGIN = 1.5  # As in Stable-Baselines3, so that its values of `target_kl` carry over.


class PPOLearner(KLPenaltyLearner):
    """The clipped surrogate, a clamped value loss, an entropy bonus and an adaptive KL penalty."""

    standardized_columns = (Columns.ADVANTAGES,)

    def configure_optimizers_for_module(self, module_id: str, config: Any) -> None:
        optimizer = Adam(self.get_parameters(self.module[module_id]), betas=(float(config.adam_beta1), 0.999))
        self.register_optimizer(module_id=module_id, optimizer=optimizer, lr_or_lr_schedule=config.lr)

    def add_module(self, module_id: str, blueprint: Blueprint, config: Settings) -> None:
        if config.log_barrier_coeff and not isinstance(space := blueprint.action_space, spaces.Discrete):
            raise ValueError(f"log_barrier_coeff is for Discrete actions, and {module_id!r} has {space}. Drop it.")
        super().add_module(module_id, blueprint, config)

    def prepare_batch(self, *, module_id: str, config: Any, batch: Batch, data: DeviceBatch) -> dict[str, np.ndarray]:
        if Columns.ADVANTAGES in batch and Columns.VALUE_TARGETS in batch:
            return {}
        return gae_columns(self.module[module_id], config, batch, data)

    def columns_to_standardize(self, config: Any) -> Sequence[str]:
        return [name for name in self.standardized_columns if config.normalize_advantage or name != Columns.ADVANTAGES]

    def should_stop_epochs(self, module_id: str, data: DeviceBatch | None, epochs: int) -> bool:
        if (target := self.module_configs[module_id].target_kl) is None:
            return False
        module = self.module[module_id]

        def estimate(batch: Columnar) -> Tensor:
            inputs = module.forward_train(batch)[Columns.ACTION_DIST_INPUTS]
            policy = module.get_train_action_dist_cls().from_logits(inputs)
            log_ratio = policy.logp(batch[Columns.ACTIONS]) - batch[Columns.ACTION_LOGP]
            return log_ratio.expm1() - log_ratio

        per_row = data.per_row(estimate) if data else np.zeros(0)
        kl = self.peers.mean(float(per_row.sum()) / max(1, len(per_row)), len(per_row))
        self.metrics.log_dict({"approx_kl": kl, "num_epochs_trained": epochs}, key=module_id, window=1)
        return kl > KL_MARGIN * target

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        module = self.module[module_id]
        policy = module.get_train_action_dist_cls().from_logits(fwd_out[Columns.ACTION_DIST_INPUTS])
        ratio = (policy.logp(batch[Columns.ACTIONS]) - batch[Columns.ACTION_LOGP]).exp()
        values = module.compute_values(batch, embeddings=fwd_out.get(Columns.EMBEDDINGS))
        error = squared_error(values, batch[Columns.VALUE_TARGETS])
        clip = self.scheduled(config.clip_param)
        terms: Terms = {
            "policy_loss": (clipped_surrogate(ratio, batch[Columns.ADVANTAGES], clip), 1),
            "vf_loss": (
                error.clamp(max=config.vf_clip_param) if config.vf_clip_param else error,
                config.vf_loss_coeff,
            ),
            "vf_loss_unclipped": (error, 0),
        }
        if config.use_kl_loss:
            sampler = module.get_exploration_action_dist_cls().from_logits(batch[Columns.ACTION_DIST_INPUTS])
            terms["mean_kl_loss"] = sampler.kl(policy), self._kl_coeff(module_id)
        if config.log_barrier_coeff:
            logits = fwd_out[Columns.ACTION_DIST_INPUTS]
            terms["log_barrier"] = kl_from_uniform(logits, logits > ILLEGAL), self.scheduled(config.log_barrier_coeff)
        return self.combine(module_id, batch, terms, policy, values)


# fmt: off
@section("training")
class PPOTraining(ActorCriticTraining, KLPenaltySettings):
    """PPO's hyper-parameters."""

    lambda_: Setting[ZeroToOne] = Setting(0.95,
        "The λ of generalised advantage estimation (GAE). 0 gives the least variance, and 1 the least bias.")
    clip_param: Setting[PositiveFloat | Points] = Setting(0.2,
        "The clipping range of the surrogate loss, or its schedule over env steps: the probability ratio of the new "
        "policy to the sampling one is clipped to 1 ± this.")
    target_kl: Setting[PositiveFloat | None] = Setting(None,
        "End an update early, after the epoch in which the KL divergence from the sampling policy passes 1.5 times "
        "this. None always runs all epochs.")
    normalize_advantage: Setting[bool] = Setting(True,
        "Standardise each batch's advantages to mean 0 and variance 1.")
    log_barrier_coeff: Setting[Schedule] = Setting(0.0,
        "The weight of the penalty KL(uniform ‖ policy), which keeps every legal action's probability above 0, or its "
        "schedule over env steps. 0 turns it off.")
    adam_beta1: Setting[Annotated[float, Ge(0), Lt(1)]] = Setting(0.9,
        "The momentum, β1, of the Adam optimiser. In self-play, it makes the policy circle around an equilibrium.")
    vf_clip_param: Setting[PositiveFloat | None] = Setting(None,
        "The cap on each step's squared error in the value loss. None sets no cap.")


@section("reporting")
class PPOReporting(sections.Reporting):
    """What one result covers."""

    report_exploitability: Setting[bool] = Setting(False,
        "In an OpenSpiel game, report [what a best response wins](games.md#exploitability) against the policy.")
# fmt: on


class PPOConfig(ActorCriticConfig, PPOTraining, PPOReporting):
    """PPO's settings."""

    default_algo = "PPO"
    default_learner_class = PPOLearner
    training = setter(PPOTraining)
    reporting = setter(PPOReporting)

    minibatch_size = 256
    num_epochs = 10
    use_kl_loss = True


class PPO(Algorithm):
    """Sample a batch, train on it for some epochs, and send out the new weights."""

    config_class = PPOConfig
    _meter: Any = None

    def training_step(self) -> None:
        batches = self.env_runner_group.sample(self.config.total_train_batch_size)
        self.learner_group.update(batches)
        self.learner_group.broadcast_weights(self.env_runner_group)

    def end_iteration(self, evaluates: bool) -> dict[str, Any]:
        result = super().end_iteration(evaluates)
        if self._meter:
            result |= self._meter.measure(self.learner_group, self.env_runner_group.mapping_fn, self.iteration)
        return result

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> Any:
        if self.config.report_exploitability and not in_evaluation:
            from rl.algorithms.ppo.best_response import ExploitabilityMeter  # It imports OpenSpiel.

            self._meter = ExploitabilityMeter(self.config)
        return super().make_env_runner_group(runtime, in_evaluation)
