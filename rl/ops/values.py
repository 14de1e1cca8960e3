"""The maths of action values: distributions over fixed atoms, and expectiles."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor


def project(values: Tensor, probs: Tensor, atoms: Tensor) -> Tensor:
    """The distribution on the evenly spaced `atoms` [A] that is nearest to `probs` on `values`, both [..., K].

    Each value's mass goes to the two atoms around it, which keeps the mean (Bellemare et al. 2017, algorithm 1).
    """
    last = len(atoms) - 1
    places = ((values - atoms[0]) / (atoms[-1] - atoms[0]) * last).clamp(0, last)
    below = torch.where(places >= 0, places, 0).floor().clamp(max=last - 1)  # A NaN must not become an index.
    upper = probs * (places - below)
    blank = probs.new_zeros((*probs.shape[:-1], len(atoms)))
    return blank.scatter_add(-1, below.long(), probs - upper).scatter_add(-1, below.long() + 1, upper)


def expected(logits: Tensor, atoms: Tensor) -> Tensor:
    """The mean of the distribution on `atoms` [A] that has these `logits` [..., A]."""
    return (logits.softmax(-1) * atoms).sum(-1)


def joint_value(values: Sequence[Tensor], pessimism: float) -> Tensor:
    """Of one critic or two: their mean at a `pessimism` of 0, and the lower at 1."""
    lower = reduce(torch.minimum, values)
    return lower if pessimism == 1 else torch.lerp((values[0] + values[-1]) / 2, lower, pessimism)


def joint_distribution(logits: Sequence[Tensor], atoms: Tensor, pessimism: float) -> Tensor:
    """The mixture of one or two critics' distributions whose mean is their `joint_value`."""

    def lower_of(first: Tensor, second: Tensor) -> Tensor:
        return torch.where((expected(first, atoms) <= expected(second, atoms))[..., None], first, second)

    lower = reduce(lower_of, logits).softmax(-1)
    return (
        lower if pessimism == 1 else torch.lerp((logits[0].softmax(-1) + logits[-1].softmax(-1)) / 2, lower, pessimism)
    )


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """Squared errors, weighted by `expectile` where they are positive (Kostrikov et al. 2022, eq. 5)."""
    return torch.where(errors > 0, expectile, 1 - expectile) * errors.square()


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    """From `values` [..., actions] or [..., actions, atoms], those of each row's action."""
    if values.ndim == actions.ndim + 1:
        return values.gather(-1, actions.long().unsqueeze(-1)).squeeze(-1)
    chosen = torch.arange(values.shape[-2], device=values.device) == actions.unsqueeze(-1)
    return torch.where(chosen.unsqueeze(-1), values, 0).sum(-2)
