"""Per-row loss terms. Tensors are [N], or [B, T] for sequences."""

import torch
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float, clip_high: float | None = None) -> Tensor:
    """PPO's per-row loss, -min(ratio × A, clipped ratio × A) (Schulman et al. 2017, eq. 7)."""
    costs = -advantages
    return torch.maximum(ratio * costs, ratio.clamp(1 - clip, 1 + (clip if clip_high is None else clip_high)) * costs)


def squared_error(predictions: Tensor, targets: Tensor) -> Tensor:
    """Per row, and not halved."""
    return torch.nn.functional.mse_loss(predictions, targets, reduction="none")


def masked_mean(values: Tensor, mask: Tensor | None) -> Tensor:
    """The mean over the rows that are not padding."""
    return values.mean() if mask is None else torch.where(mask, values, 0).sum() / mask.sum()


def td_loss(values: Tensor, targets: Tensor, kind: str, weights: Tensor | None, mask: Tensor | None) -> Tensor:
    """The weighted mean of the squared errors or, if `kind` is "huber", of their Huber losses."""
    loss = torch.nn.functional.huber_loss if kind == "huber" else torch.nn.functional.mse_loss
    if weights is None and mask is None:
        return loss(values, targets)
    per_row = loss(values, targets, reduction="none")
    return masked_mean(per_row if weights is None else per_row * weights, mask)


def explained_variance(targets: Tensor, predictions: Tensor, mask: Tensor | None = None) -> Tensor:
    """1 for a perfect critic and 0 for a constant one, floored at -1."""

    def variance(values: Tensor) -> Tensor:
        return masked_mean((values - masked_mean(values, mask)).square(), mask)

    return (1 - variance(targets - predictions) / (variance(targets) + 1e-6)).clamp(min=-1)


def adapt_kl_coeff(coeff: float, kl: float, target: float) -> float:
    """Raise the KL penalty when the policy moved too far, and lower it when it hardly moved."""
    return coeff * (1.5 if kl > 2 * target else 0.5 if kl < target / 2 else 1.0)
