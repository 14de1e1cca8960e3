"""GRPO's loss: one of five policy losses, the reference KL, the entropy bonus and the divergence from a teacher."""

import os
from dataclasses import replace
from typing import Any

from torch import Tensor

from rl.algorithms.common.llm.learner import LLMLearner
from rl.core.learner.settings import Settings
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.spec import Blueprint
from rl.data.columns import Columns
from rl.llm.model.columns import POSITIONS
from rl.llm.model.module import ENTROPY, PER_CHUNK, CausalLMModule
from rl.ops import token_losses as losses
from rl.ops.divergences import generalized_jsd
from rl.ops.losses import clipped_surrogate

REFERENCE_LOGP, SEQUENCES = "reference_logp", "sequences"


def clip_range(config: Any) -> tuple[float, float]:
    """A sequence's mean ratio stays far closer to 1 than a token's, so GSPO has defaults of its own."""
    low, high = (3e-4, 4e-4) if config.loss == "gspo" else (0.2, 0.2)
    return config.clip_ratio_low or low, config.clip_ratio_high or high


class GRPOLearner(LLMLearner):
    """The reference is the model as it was loaded: with LoRA the base model, and else a frozen copy."""

    def token_losses(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> dict[str, Tensor]:
        logp, logq, advantages = fwd_out[Columns.ACTION_LOGP], batch[Columns.ACTION_LOGP], batch[Columns.ADVANTAGES]
        ratio, (low, high) = losses.probability_ratio(logp - logq), clip_range(config)
        policy_loss = {
            "clipped": lambda: clipped_surrogate(ratio, advantages, low, high),
            "dual_clip": lambda: losses.dual_clip(ratio, advantages, low, high, config.clip_ratio_c),
            "gspo": lambda: losses.gspo(logp - logq, advantages, fwd_out[SEQUENCES], low, high),
            "cispo": lambda: losses.cispo(logp, ratio, advantages, config.cispo_cap),
            "masked": lambda: losses.masked_importance(
                logp, logq, advantages, config.mask_threshold, config.mask_kl_coeff
            ),
        }[config.loss]()
        terms = {
            "total_loss": policy_loss - config.entropy_coeff * fwd_out[ENTROPY],
            "policy_loss": policy_loss,
            "entropy": fwd_out[ENTROPY],
            "mismatch_kl": losses.sampled_kl(logp - logq),
            "clip_fraction": _is_clipped(config, logp.detach(), logq, advantages, fwd_out[SEQUENCES]),
        }
        if config.kl_coeff:
            terms["kl_loss"] = losses.reference_kl(logp, fwd_out[REFERENCE_LOGP])
            terms["total_loss"] = terms["total_loss"] + config.kl_coeff * terms["kl_loss"]
        if config.teacher:
            terms["distill_loss"] = fwd_out[PER_CHUNK]
            terms["total_loss"] = terms["total_loss"] + config.distill_coeff * terms["distill_loss"]
        return terms

    def forward(self, module_id: str, micro_batch: Columnar) -> Columnar:
        config, module = self.module_configs[module_id], self.module[module_id]
        out = {SEQUENCES: ((micro_batch[POSITIONS] == 0).cumsum(0) - 1)[micro_batch[Columns.LOSS_MASK]]}
        if config.kl_coeff:
            out[REFERENCE_LOGP] = self.reference_logp(module_id, micro_batch, config.temperature)
        options = {"temperature": config.temperature, "entropy_gradient": bool(config.entropy_coeff)}
        if config.teacher:
            teacher_logits = self.teachers[module_id].logits_of(micro_batch)

            def divergence(logits: Tensor, rows: Tensor) -> Tensor:
                taught = teacher_logits(rows) / config.temperature
                width = min(logits.shape[1], taught.shape[1])  # Models of one family pad their vocabularies unequally.
                return generalized_jsd(logits[:, :width], taught[:, :width], config.distill_beta)

            options[PER_CHUNK] = divergence
        return out | module.forward_train(micro_batch, **options)

    def build(self) -> None:
        self.teachers: dict[str, CausalLMModule] = {}
        super().build()

    def add_module(self, module_id: str, blueprint: Blueprint, config: Settings) -> None:
        super().add_module(module_id, blueprint, config)
        if config.teacher:
            options = {"model": os.fspath(config.teacher), "dtype": config.dtype, "max_total_len": config.max_total_len}
            self.teachers[module_id] = self.frozen_model(replace(blueprint, model_config=options))

    def needs_reference(self, config: Any) -> bool:
        return bool(config.kl_coeff)


def _is_clipped(config: Any, logp: Tensor, logq: Tensor, advantages: Tensor, sequences: Tensor) -> Tensor:
    """The tokens on which the chosen loss's limit acts."""
    if config.loss == "masked":
        return losses.has_moved(logp, logq, advantages, config.mask_threshold)
    ratio = losses.probability_ratio(
        losses.sequence_means(logp - logq, sequences) if config.loss == "gspo" else logp - logq
    )
    if config.loss == "cispo":
        return ratio > config.cispo_cap
    low, high = clip_range(config)
    capped = (ratio > config.clip_ratio_c) & (config.loss == "dual_clip")
    return ((advantages > 0) & (ratio > 1 + high)) | ((advantages < 0) & ((ratio < 1 - low) | capped))
