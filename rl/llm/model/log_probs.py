"""Log-probs from logits, which are the largest tensor of an update."""

from typing import Any

import torch
from torch import Tensor

ENTRIES_PER_PIECE = 2**20


def log_probs_and_entropies(logits: Tensor, chosen: Tensor, entropy_gradient: bool) -> tuple[Tensor, Tensor]:
    """The log-probs at `chosen`, which index the flattened [N, V] logits, and each row's entropy."""
    if not entropy_gradient:
        logp, entropies = _Lean.apply(logits, chosen)
        return logp, entropies
    log_probs = logits.log_softmax(-1)
    return log_probs.flatten().index_select(0, chosen), -(log_probs.exp() * log_probs).sum(-1)


class _Lean(torch.autograd.Function):
    """Makes one tensor of the logits' size, their gradient, where autograd would make four."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        totals, entropies = logits.new_empty(len(logits)), logits.new_empty(len(logits))
        rows = max(1, ENTRIES_PER_PIECE // logits.shape[1])
        for piece, total, entropy in zip(logits.split(rows), totals.split(rows), entropies.split(rows)):
            total.copy_(piece.logsumexp(-1))
            entropy.copy_(total - (piece.softmax(-1) * piece).sum(-1))
        ctx.save_for_backward(logits, chosen)
        ctx.mark_non_differentiable(entropies)
        return logits.flatten()[chosen] - totals[chosen // logits.shape[1]], entropies

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        logits, chosen = ctx.saved_tensors
        per_row = grads[0].new_zeros(len(logits)).index_add_(0, chosen // logits.shape[1], grads[0])
        gradient = logits.softmax(-1).mul_(-per_row[:, None])
        gradient.view(-1).index_add_(0, chosen, grads[0])
        return gradient, None
