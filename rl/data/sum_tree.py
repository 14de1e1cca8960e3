"""Drawing indices in proportion to weights that keep changing."""

import numpy as np

FAN_OUT = 32  # A wide tree takes few NumPy calls, which cost more than the arithmetic.


class SumTree:
    """Sums are computed anew from their parts, so they never drift, and `values` is the whole state."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros((size, FAN_OUT)))
        self.values = self._levels[0].reshape(-1)

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[indices] = values
            indices = indices // FAN_OUT
            values = level.take(indices, 0).sum(1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws. An index of weight 0 is never among them."""
        indices = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            sums = level.take(indices, 0).cumsum(1)
            indices = indices * FAN_OUT + (sums > rng.random((count, 1)) * sums[:, -1:]).argmax(1)
        return indices
