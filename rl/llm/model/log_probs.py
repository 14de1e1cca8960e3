"""Log-probs from hidden states. Logits would be the largest tensor of an update, so they exist a chunk at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

ENTRIES_PER_PIECE = 2**20
# Up to so many logits are kept for the gradient. More are computed in chunks, and again for the gradient.
ENTRIES_KEPT, ENTRIES_PER_CHUNK = 2**26, 2**24
# From logits [n, V], and which of the sampled tokens each row is for, to a value per row.
PerChunk = Callable[[Tensor, Tensor], Tensor]


def token_statistics(
    to_logits: Callable[[Tensor], Tensor],
    vocabulary: int,
    hidden: Tensor,
    row_of: Tensor,
    tokens: Tensor,
    entropy_gradient: bool = False,
    per_chunk: PerChunk | None = None,
) -> list[Tensor]:
    """Each token's log-prob, the entropy there, and any `per_chunk` value. Token i follows `hidden[row_of[i]]`."""

    def of_chunk(which: Tensor) -> tuple[Tensor, ...]:
        rows, own_row = row_of[which].unique(return_inverse=True)
        logits = to_logits(hidden.index_select(0, rows))
        logp, entropy = log_probs_and_entropies(logits, own_row * logits.shape[1] + tokens[which], entropy_gradient)
        return logp, entropy[own_row], *([per_chunk(logits.index_select(0, own_row), which)] if per_chunk else [])

    everything = torch.arange(len(tokens), device=tokens.device)
    if len(tokens) * vocabulary <= (ENTRIES_PER_CHUNK if per_chunk else ENTRIES_KEPT):
        return list(of_chunk(everything))
    chunks = everything.split(max(1, ENTRIES_PER_CHUNK // vocabulary))
    parts = [checkpoint(of_chunk, which, use_reentrant=False, preserve_rng_state=False) for which in chunks]
    return [torch.cat(column) for column in zip(*parts)]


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
