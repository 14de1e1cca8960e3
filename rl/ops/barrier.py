"""The log barrier, which keeps a policy from giving up an action (Agarwal et al. 2021, section 5.2)."""

import torch
from torch import Tensor


def kl_from_uniform(logits: Tensor, legal: Tensor) -> Tensor:
    """KL(uniform || policy) over the legal actions, per row. Both arguments are `[..., actions]`.

    Unlike the entropy's, its gradient does not vanish as an action's probability does.
    """
    count = legal.to(logits.dtype).sum(-1)
    return -torch.where(legal, logits.log_softmax(-1), 0).sum(-1) / count - count.log()
