"""Per-token losses for language models. Tensors are [N], one entry per sampled token.

`logp` is the trained policy's log-probability of the token, and `logq` the sampler's.
"""

import torch
from torch import Tensor

from rl.ops.losses import clipped_surrogate

LOG_RATIO_LIMIT = 20.0  # Beyond it exp() overflows, and 0 × inf would reach the gradient through a clipped branch.


def probability_ratio(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-LOG_RATIO_LIMIT, LOG_RATIO_LIMIT).exp()


def dual_clip(ratio: Tensor, advantages: Tensor, low: float, high: float, cap: float) -> Tensor:
    """The clipped surrogate, held to at most -A × `cap` where A < 0 (Ye et al. 2020)."""
    loss = clipped_surrogate(ratio, advantages, low, high)
    return torch.where(advantages < 0, torch.minimum(loss, -advantages * cap), loss)


def gspo(log_ratio: Tensor, advantages: Tensor, sequences: Tensor, low: float, high: float) -> Tensor:
    """The clipped surrogate on each sequence's geometric mean ratio (Zheng et al. 2025). `sequences` numbers them."""
    return clipped_surrogate(probability_ratio(sequence_means(log_ratio, sequences)), advantages, low, high)


def sequence_means(values: Tensor, sequences: Tensor) -> Tensor:
    """For each token, the mean over its sequence."""
    counts = torch.bincount(sequences)
    return (values.new_zeros(len(counts)).index_add(0, sequences, values) / counts.clamp(min=1))[sequences]


def cispo(logp: Tensor, ratio: Tensor, advantages: Tensor, cap: float) -> Tensor:
    """REINFORCE with a capped, constant importance weight, so that no token loses its gradient (MiniMax 2025)."""
    return -ratio.clamp(max=cap).detach() * advantages * logp


def masked_importance(logp: Tensor, logq: Tensor, advantages: Tensor, threshold: float, kl_coeff: float) -> Tensor:
    """prime-rl's loss: a token stops paying once its probability has moved `threshold` in its advantage's direction."""
    keep = ~has_moved(logp, logq, advantages, threshold)
    return -(keep * advantages) * probability_ratio(logp - logq) + kl_coeff * (logp - logq).square()


def has_moved(logp: Tensor, logq: Tensor, advantages: Tensor, threshold: float) -> Tensor:
    return (logp.exp() - logq.exp()) * advantages.sign() > threshold


def sampled_kl(log_ratio: Tensor) -> Tensor:
    """exp(d) - d - 1: for d = log p - log q on samples from q, an estimate of KL(q, p) that is never negative."""
    bounded = log_ratio.clamp(-LOG_RATIO_LIMIT, LOG_RATIO_LIMIT)
    return bounded.exp() - bounded - 1


def reference_kl(logp: Tensor, reference_logp: Tensor) -> Tensor:
    return sampled_kl(reference_logp - logp).clamp(max=10)
