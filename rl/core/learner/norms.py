"""Gradient norms, as floats or as tensors."""

import math
from collections.abc import Sequence

from torch import Tensor

Norm = float | Tensor  # A GPU's stays there, since reading it would wait for the device.


def any_not_finite(norms: Sequence[Norm]) -> bool | Tensor:
    total = sum(norms)
    return ~total.isfinite() if isinstance(total, Tensor) else not math.isfinite(total)
