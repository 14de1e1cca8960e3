"""APPO: its loss, its settings and its step."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.common.actor_critic import KLPenaltyLearner, KLPenaltySettings, Terms, predicted_values
from rl.algorithms.impala.impala import IMPALAConfig, IMPALATraining, vtrace_columns
from rl.checkpoint.encoding import is_plain
from rl.config import Setting, section, setter
from rl.config.types import (
    PositiveFloat,
    PositiveInt,
    ZeroToOne,
)
from rl.core.learner.minibatches import DeviceBatch
from rl.core.learner.targets import TargetLearner
from rl.core.rl_module.rl_module import Columnar
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.samples import Samples
from rl.ops.losses import clipped_surrogate, squared_error
from rl.ops.seeding import derive_seed
from rl.ops.vtrace import capped_ratios

TARGET_DIST_INPUTS, IMPORTANCE = "target_network_action_dist_inputs", "importance"


class APPOLearner(KLPenaltyLearner, TargetLearner):
    """PPO's clipped surrogate around a slowly moving target network, with V-trace advantages."""

    def build(self) -> None:
        self._updates: Counter[str] = Counter()
        super().build()

    def prepare_batch(self, *, module_id: str, config: Any, batch: Batch, data: DeviceBatch) -> dict[str, np.ndarray]:
        target = self.target(module_id).module

        def evaluate(columns: Columnar) -> tuple[Tensor, Tensor]:
            logits = target.forward_train(columns)[Columns.ACTION_DIST_INPUTS]
            return logits, target.get_train_action_dist_cls().from_logits(logits).logp(columns[Columns.ACTIONS])

        logits, log_probs = data.per_row(evaluate)
        return {
            **vtrace_columns(config, batch, log_probs, *predicted_values(self.module[module_id], data)),
            TARGET_DIST_INPUTS: logits,
            IMPORTANCE: capped_ratios(batch[Columns.ACTION_LOGP] - log_probs, config.target_worker_clipping),
        }

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        module = self.module[module_id]
        distribution = module.get_train_action_dist_cls()
        policy = distribution.from_logits(fwd_out[Columns.ACTION_DIST_INPUTS])
        ratio = batch[IMPORTANCE] * (policy.logp(batch[Columns.ACTIONS]) - batch[Columns.ACTION_LOGP]).exp()
        values = module.compute_values(batch, embeddings=fwd_out.get(Columns.EMBEDDINGS))
        terms: Terms = {
            "policy_loss": (clipped_surrogate(ratio, batch[Columns.ADVANTAGES], config.clip_param), 1),
            "vf_loss": (0.5 * squared_error(values, batch[Columns.VALUE_TARGETS]), config.vf_loss_coeff),
        }
        if config.use_kl_loss:
            target = distribution.from_logits(batch[TARGET_DIST_INPUTS])
            terms["mean_kl_loss"] = target.kl(policy), self._kl_coeff(module_id)
        return self.combine(module_id, batch, terms, policy, values)

    def before_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        super().before_gradient_based_update(timesteps=timesteps)
        for module_id in self.updated:
            self.target(module_id)  # Also on a learner whose shard is empty, before the weights move.

    def after_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        self._updates.update(self.updated.keys())
        for module_id in self.updated:
            config = self.module_configs[module_id]
            buffer_updates = config.circular_buffer_num_batches * config.circular_buffer_iterations_per_batch
            syncs, since = divmod(self._updates[module_id], config.target_network_update_freq * buffer_updates)
            if not since:
                self.target(module_id).follow(config.tau)
            self.metrics.log_value((module_id, "num_target_updates"), syncs, reduce="item")

    def remove_module(self, module_id: str) -> None:
        super().remove_module(module_id)
        del self._updates[module_id]

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "updates": dict(self._updates)}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._updates = Counter(state.get("updates", {}))


# fmt: off
@section("training")
class APPOTraining(IMPALATraining, KLPenaltySettings):
    """APPO's hyper-parameters."""

    clip_param: Setting[PositiveFloat] = Setting(0.4,
        "The clipping range of the surrogate loss: the probability ratio to the target network is clipped to 1 ± this.")
    target_worker_clipping: Setting[PositiveFloat] = Setting(2.0,
        "The cap on the importance weight of an action: its probability under the sampling policy, divided by that "
        "under the target network.")
    target_network_update_freq: Setting[PositiveInt] = Setting(1,
        "How often the target network is updated: once in this × `circular_buffer_num_batches` × "
        "`circular_buffer_iterations_per_batch` updates of the module.")
    tau: Setting[ZeroToOne] = Setting(1.0,
        "The share of the way that each target update moves the target network towards the trained one. 1 copies it.")
    circular_buffer_num_batches: Setting[PositiveInt] = Setting(2,
        "The number of recent batches that the circular buffer holds, to train on them again.", per_module=False)
    circular_buffer_iterations_per_batch: Setting[PositiveInt] = Setting(2,
        "The number of times that each sampled batch is trained on.", per_module=False)
# fmt: on


class APPOConfig(IMPALAConfig, APPOTraining):
    """APPO's settings."""

    default_algo = "APPO"
    default_learner_class = APPOLearner  # type: ignore[assignment]
    training = setter(APPOTraining)

    kl_coeff = 1.0


class APPO(Algorithm):
    """Train on each new batch, then again on held ones, while the runners sample ahead."""

    config_class = APPOConfig

    def setup(self, config: Any) -> None:
        self._reuses: list[Samples] = []
        self._rng = np.random.default_rng(derive_seed(config.seed, "reuse"))

    def training_step(self) -> None:
        config = self.config
        batches = self.env_runner_group.sample(config.total_train_batch_size)
        self.learner_group.update(batches)
        reuses = config.circular_buffer_iterations_per_batch - 1
        self._reuses += [batches] * reuses
        while len(self._reuses) > (config.circular_buffer_num_batches - 1) * reuses:
            self.learner_group.update(self._reuses.pop(self._rng.integers(len(self._reuses))))
        self.learner_group.broadcast_weights(self.env_runner_group)

    def get_state(self) -> dict[str, Any]:
        """Batches on remote runners are left out, like all work in flight."""
        held = [] if self.config.num_env_runners else self._reuses
        reuses = [({key: batch.get_state() for key, batch in own.items()}, own.env_steps) for own in held]
        return {**super().get_state(), "reuses": list(filter(is_plain, reuses)), "rng": self._rng.bit_generator.state}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        modules, self._rng.bit_generator.state = self.learner_group.blueprints, state["rng"]
        self._reuses = [
            Samples({key: Batch(**batch) for key, batch in batches.items() if key in modules}, env_steps)
            for batches, env_steps in state["reuses"]
        ]
