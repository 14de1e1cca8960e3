"""IMPALA: its loss, its settings and its step."""

from typing import Any

import numpy as np
from torch import Tensor

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.common.actor_critic import (
    ActorCriticConfig,
    ActorCriticLearner,
    ActorCriticTraining,
    Terms,
    checked_values,
)
from rl.config import Setting, section, setter
from rl.config.types import (
    PositiveFloat,
)
from rl.core.learner.minibatches import DeviceBatch
from rl.core.rl_module.rl_module import Columnar
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.ops.losses import squared_error
from rl.ops.vtrace import vtrace


class IMPALALearner(ActorCriticLearner):
    """A policy gradient with V-trace advantages, which are computed once, at the start of an update."""

    def prepare_batch(self, *, module_id: str, config: Any, batch: Batch, data: DeviceBatch) -> dict[str, np.ndarray]:
        module = self.module[module_id]

        def evaluate(columns: Columnar) -> tuple[Tensor, Tensor]:
            output = module.forward_train(columns)
            policy = module.get_train_action_dist_cls().from_logits(output[Columns.ACTION_DIST_INPUTS])
            values = module.compute_values(columns, embeddings=output.get(Columns.EMBEDDINGS))
            return policy.logp(columns[Columns.ACTIONS]), values

        log_probs, values = data.per_row(evaluate)
        return vtrace_columns(config, batch, log_probs, checked_values(module, values), data.bootstrap_values(module))

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        module = self.module[module_id]
        policy = module.get_train_action_dist_cls().from_logits(fwd_out[Columns.ACTION_DIST_INPUTS])
        values = module.compute_values(batch, embeddings=fwd_out.get(Columns.EMBEDDINGS))
        terms: Terms = {
            "policy_loss": (-policy.logp(batch[Columns.ACTIONS]) * batch[Columns.ADVANTAGES], 1),
            "vf_loss": (0.5 * squared_error(values, batch[Columns.VALUE_TARGETS]), config.vf_loss_coeff),
        }
        return self.combine(module_id, batch, terms, policy, values)


def vtrace_columns(
    config: Any, batch: Batch, log_probs: np.ndarray, values: np.ndarray, bootstrap: np.ndarray
) -> dict[str, np.ndarray]:
    """Value targets and advantages for the policy that gives the batch's actions these `log_probs`."""
    targets, advantages = vtrace(
        log_probs - batch[Columns.ACTION_LOGP],
        batch[Columns.REWARDS],
        values,
        batch.ends,
        bootstrap,
        config.gamma,
        config.vtrace_clip_rho_threshold,
        config.vtrace_clip_pg_rho_threshold,
    )
    return {Columns.VF_PREDS: values, Columns.VALUE_TARGETS: targets, Columns.ADVANTAGES: advantages}


# fmt: off
@section("training")
class IMPALATraining(ActorCriticTraining):
    """IMPALA's hyper-parameters."""

    vtrace_clip_rho_threshold: Setting[PositiveFloat] = Setting(1.0,
        "The cap on the importance weights in V-trace's value targets.")
    vtrace_clip_pg_rho_threshold: Setting[PositiveFloat] = Setting(1.0,
        "The cap on the importance weights in V-trace's advantages, which the policy gradient uses.")
# fmt: on


class IMPALAConfig(ActorCriticConfig, IMPALATraining):
    """IMPALA's settings."""

    default_algo = "IMPALA"
    default_learner_class = IMPALALearner
    training = setter(IMPALATraining)

    max_lag = "auto"
    train_batch_size_per_learner = 512
    min_sample_timesteps_per_iteration = 4096
    grad_clip = 40.0
    vf_loss_coeff = 0.5


class IMPALA(Algorithm):
    """Train on each batch once, while the runners sample up to `max_lag` batches ahead."""

    config_class = IMPALAConfig

    def training_step(self) -> None:
        batches = self.env_runner_group.sample(self.config.total_train_batch_size)
        self.learner_group.update(batches)
        self.learner_group.broadcast_weights(self.env_runner_group)
