"""The size of the returns that a module has met, by which its rewards are scaled when they are drawn."""

from dataclasses import dataclass, field

from rl.data.batch import Batch
from rl.data.columns import Columns

MOST_EPISODES = 4096  # Nothing tells of an episode that was cut short, so the oldest sums are dropped.


@dataclass
class ReturnScale:
    """`largest` is the greatest size of a discounted sum of consecutive rewards, as in SimbaV2 (Lee et al. 2025)."""

    largest: float = 0.0
    sums: dict[str, float] = field(default_factory=dict)  # Of the episodes under way, oldest first.

    def add(self, batch: Batch, gamma: float) -> None:
        rewards, offsets = batch[Columns.REWARDS].tolist(), batch.offsets.tolist()
        for segment, (episode, agent) in enumerate(zip(batch.episode_ids.tolist(), batch.agent_ids.tolist())):
            total = self.sums.pop(owner := f"{episode}/{agent}", 0.0)
            for reward in rewards[offsets[segment] : offsets[segment + 1]]:
                total = gamma * total + reward
                self.largest = max(self.largest, abs(total))
            if not batch.terminated[segment]:
                self.sums[owner] = total
        while len(self.sums) > MOST_EPISODES:
            del self.sums[next(iter(self.sums))]
