"""A setting that is a number, or `[[step, value], ...]`."""

from collections.abc import Sequence

import numpy as np

Schedule = float | Sequence[Sequence[float]]


def value_at(schedule: Schedule, step: int) -> float:
    """Linear between the given points, and constant after the last."""
    if not isinstance(schedule, Sequence):
        return float(schedule)
    steps, values = zip(*schedule)
    return float(np.interp(step, steps, values))
