"""The episodes of one prompt, from their rewards to what is trained on."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rl.llm.rollout.filters import Filter
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks.task import PromptId
from rl.ops.groups import group_advantages, leave_one_out_advantages, whiten

FAILED, TOO_OLD, NO_TURN = "failed", "too_old", "no_turn"
Estimator = str | Callable[[np.ndarray], Any]


@dataclass(eq=False)
class Group:
    prompt_id: PromptId
    rollouts: list[Rollout]
    # Why each rollout that will not be trained on was dropped: FAILED, TOO_OLD, NO_TURN or a filter's name.
    dropped: dict[Rollout, str] = field(default_factory=dict)

    @property
    def kept(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if rollout not in self.dropped]

    @property
    def size(self) -> int:
        """The places that it fills in a batch. A few failures are not worth waiting for another group."""
        return len(self.kept) + Counter(self.dropped.values())[FAILED] if self.kept else 0

    def score(self, estimator: Estimator, divide_by_std: bool, filters: Mapping[str, Filter]) -> None:
        """Failed episodes are left out of the baseline. Filtered ones count in it, and every filter sees each."""
        self.dropped |= {rollout: FAILED for rollout in self.rollouts if rollout.failed}
        self.dropped |= {rollout: NO_TURN for rollout in self.kept if rollout.seat is not None and not rollout.turns}
        for seat in dict.fromkeys(rollout.seat for rollout in self.kept):
            rivals = [rollout for rollout in self.kept if rollout.seat == seat]
            rewards = np.array([rollout.reward for rollout in rivals])
            for rollout, advantage in zip(rivals, advantages(rewards, estimator, divide_by_std).tolist()):
                rollout.advantage = advantage
        for rollout in self.kept:
            rollout.flags = [name for name, each in filters.items() if each.check(rollout)]
        self.enforce(filters, "before")

    def enforce(self, filters: Mapping[str, Filter], stage: str) -> None:
        for rollout in self.kept:
            for name in rollout.flags:
                if (filters[name].mode, filters[name].stage) == ("enforce", stage):
                    self.dropped.setdefault(rollout, name)

    def drop_older_than(self, version: int) -> None:
        for rollout in self.kept:
            if rollout.oldest_version is not None and rollout.oldest_version < version:
                self.dropped[rollout] = TOO_OLD


def advantages(rewards: np.ndarray, estimator: Estimator, divide_by_std: bool) -> np.ndarray:
    if not (callable(estimator) and len(rewards)):
        return leave_one_out_advantages(rewards) if estimator == "rloo" else group_advantages(rewards, divide_by_std)
    values = np.asarray(given := estimator(rewards))
    if values.shape != rewards.shape or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise ValueError(
            f"adv_estimator returned {given!r:.80} for the rewards {rewards.tolist()!r:.80}. "
            "Return a finite number for each."
        )
    return values.astype(np.float64)


def whiten_per_task(rollouts: Sequence[Rollout]) -> None:
    """Bring each task's advantages to mean 0 and variance 1 over its sampled tokens."""
    for task in {rollout.task for rollout in rollouts}:
        own = [rollout for rollout in rollouts if rollout.task == task]
        values = whiten(np.array([r.advantage for r in own]), np.array([r.num_sampled for r in own]))
        for rollout, value in zip(own, values.tolist()):
            rollout.advantage = value


def why_nothing_is_left(groups: Sequence[Group]) -> str:
    """The causes among groups that were dropped whole, and the cure for the commonest."""
    causes = Counter(cause for group in groups for cause in group.dropped.values())
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    commonest = causes.most_common(1)[0][0]
    if commonest == FAILED:
        cure = f"Mend the task. Its last failure: {next(r.error for r in reversed(rollouts) if r.failed)}"
    elif commonest == TOO_OLD:
        cure = "Raise max_off_policy_steps, or lower max_lag."
    elif commonest == NO_TURN:
        cure = "Games end before each player has moved. If the model forfeits at once, warm it up with SFT."
    elif commonest == "zero_advantage":
        mean = np.mean([rollout.reward for rollout in rollouts if not rollout.failed])
        cure = (
            f"Each prompt's episodes all got the same reward (the mean is {mean:.3g}), so there is nothing to learn. "
            "If the task is solved, stop, or add harder prompts. If it is too hard, warm the model up with SFT, give "
            "partial rewards, or raise group_size or temperature. To go on regardless, set "
            "filters={'zero_advantage': 'monitor'}."
        )
    else:
        cure = f"Loosen the filter {commonest!r}, or set its mode to 'monitor'."
    return f"Episodes dropped: {', '.join(f'{count} {cause}' for cause, count in causes.most_common())}. {cure}"
