"""Losses on pairs of a chosen and a rejected reply."""

import torch.nn.functional as F
from torch import Tensor


def dpo(margin: Tensor, beta: float, label_smoothing: float = 0.0) -> Tensor:
    """Rafailov et al. 2023. `margin` [pairs] is the chosen reply's log-ratio to the reference, less the rejected one's.

    With `label_smoothing`, the share of pairs that are labelled wrongly, it is Chowdhury et al. 2024's unbiased form.
    """
    right, wrong = -F.logsigmoid(beta * margin), -F.logsigmoid(-beta * margin)
    return ((1 - label_smoothing) * right - label_smoothing * wrong) / (1 - 2 * label_smoothing)


def hinge(margin: Tensor, beta: float) -> Tensor:
    """SLiC's loss (Zhao et al. 2023), which stops at a margin of 1 / beta."""
    return (1 - beta * margin).relu()


def ipo(margin: Tensor, beta: float) -> Tensor:
    """Azar et al. 2023. Its `margin` is between log-ratios per token."""
    return (margin - 1 / (2 * beta)) ** 2
