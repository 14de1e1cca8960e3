"""How far sampling may run ahead of training, and the count of the work that it has started."""

from collections.abc import Mapping
from typing import Generic, TypeVar

Work = TypeVar("Work")


class LagGate(Generic[Work]):
    """Work is in flight from its start until it is delivered or dropped: started = delivered + dropped + in flight.

    Args:
        work_size: What one piece of work counts as: 1 for a fragment, or the number of episodes in a group.
        delivered_key: The name of the delivered count in results and checkpoints.
    """

    def __init__(self, work_size: int = 1, delivered_key: str = "delivered") -> None:
        self._work_size, self._delivered_key = work_size, delivered_key
        self._started = self._delivered = self._dropped = 0
        # The number of batches that have been delivered.
        self.batches = 0
        # Each piece of work, oldest first, with the value of `batches` at its start.
        self.in_flight: dict[Work, int] = {}

    def batches_allowed(self, max_lag: int, version: int) -> int:
        """How many batches' worth of work may be in flight, with weights that were trained on `version` batches."""
        return max_lag + 1 - (self.batches - version)

    def start(self, work: Work) -> None:
        self.in_flight[work] = self.batches
        self._started += self._work_size

    def finish(self, work: Work, dropped: int = 0) -> int:
        """Count `work` as delivered, but for `dropped` of its size. Returns its lag, in batches."""
        self._delivered += self._work_size - dropped
        self._dropped += dropped
        return self.batches - self.in_flight.pop(work)

    def drop(self, *works: Work) -> None:
        for work in works:
            self.finish(work, dropped=self._work_size)

    def deliver_at_once(self) -> None:
        """Count a batch of one piece of work that was never in flight."""
        self._started += self._work_size
        self._delivered += self._work_size
        self.batches += 1

    def counts(self) -> dict[str, int]:
        return {
            "started": self._started,
            self._delivered_key: self._delivered,
            "dropped": self._dropped,
            "in_flight": len(self.in_flight) * self._work_size,
        }

    def get_state(self, will_repeat: bool = False) -> dict[str, int]:
        """The work in flight is saved as dropped, or as not yet started if a restored run `will_repeat` it."""
        counts = self.counts()
        in_flight = counts.pop("in_flight")
        if will_repeat:
            counts["started"] -= in_flight
        else:
            counts["dropped"] += in_flight
        return counts

    def set_state(self, counts: Mapping[str, int]) -> None:
        """Also forgets the work in flight."""
        self._started, self._dropped = counts["started"], counts["dropped"]
        self._delivered, self.in_flight = counts[self._delivered_key], {}
