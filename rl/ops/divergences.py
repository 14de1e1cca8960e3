"""Divergences between two models' next-token distributions."""

import math

import torch
from torch import Tensor


def generalized_jsd(student_logits: Tensor, teacher_logits: Tensor, beta: float) -> Tensor:
    """Agarwal et al. 2024, from [tokens, vocabulary] to [tokens].

    At `beta` 0 it is KL(teacher ‖ student), and at 1 KL(student ‖ teacher). Between them, both are compared with the
    mixture that has `beta` of the teacher.
    """
    student, teacher = student_logits.log_softmax(-1), teacher_logits.log_softmax(-1)
    if beta in (0, 1):
        return _kl(student, teacher) if beta else _kl(teacher, student)
    mixture = torch.logaddexp(student + math.log1p(-beta), teacher + math.log(beta))
    return beta * _kl(teacher, mixture) + (1 - beta) * _kl(student, mixture)


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(-1)
