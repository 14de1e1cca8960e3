"""How far one module's epoch has come."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class Epoch:
    last: int | None  # The index of the update's last minibatch, if it is in this epoch.
    steps: int = 0
    norms: Sequence[Any] = ()  # Each optimiser's gradient norm in the latest step.
    skipped: Any = 0  # On a GPU it becomes a tensor: nothing in an epoch may wait for the device.

    def reaches_last(self, steps: int) -> bool:
        """Whether the update's last minibatch is among the next `steps`, or before them."""
        return self.last is not None and self.steps + steps > self.last

    def add(self, steps: int, norms: Sequence[Any], skipped: Any) -> None:
        self.steps, self.norms, self.skipped = self.steps + steps, norms, self.skipped + skipped
