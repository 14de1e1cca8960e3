"""Pairs of a chosen and a rejected reply as batches, with a segment per pair."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from rl.data.batch import Batch
from rl.data.columns import DEFAULT_MODULE_ID
from rl.data.samples import Samples
from rl.errors import suggest
from rl.llm.rollout.chat_data import ChatData
from rl.llm.rollout.rollout import to_batch

PAIR, CHOSEN = "pair", "chosen"
SIDES = (CHOSEN, "rejected")


class PreferenceData(ChatData):
    """Learners take whole segments, so a pair is never split between two."""

    def sample(self, conversations: int) -> Samples:
        picked = self._next_rows(conversations)
        rollouts = [self._as_rollout(place, half) for place, row in picked for half in _halves(place, row)]
        lengths = [sum(len(sequence.tokens) for sequence in rollout.sequences) for rollout in rollouts]
        owners = np.repeat(np.arange(len(rollouts)), lengths)
        columns = {**to_batch(rollouts).columns, PAIR: owners // 2, CHOSEN: owners % 2 == 0}
        batch = Batch(columns, offsets=np.cumsum([0, *lengths])[::2], episode_ids=np.arange(len(picked)))
        self.env_steps_lifetime += (turns := sum(rollout.turns for rollout in rollouts))
        return Samples({DEFAULT_MODULE_ID: batch}, turns)

    def _check(self, place: str, row: Any) -> None:
        for half in _halves(place, row):
            super()._check(place, half)


def _halves(place: str, row: Any) -> list[dict[str, Any]]:
    """Each side as a row for supervised training. The messages that both begin with are the prompt."""
    for side in SIDES:
        if not isinstance(row, Mapping) or not isinstance(row.get(side), str | list):
            hint = suggest(side, row, "It has") if isinstance(row, Mapping) and side not in row else ""
            raise ValueError(f"{place} needs {side!r}, as text or a list of messages.{hint}")
    prompt, (chosen, rejected) = row.get("prompt"), (row[side] for side in SIDES)
    if isinstance(chosen, list) and isinstance(rejected, list) and not isinstance(prompt, list):
        shared = [one for one, _ in takewhile(lambda both: both[0] == both[1], zip(chosen[:-1], rejected[:-1]))]
        prompt, chosen, rejected = shared or prompt, chosen[len(shared) :], rejected[len(shared) :]
    if not prompt:
        raise ValueError(f"{place} has no 'prompt'. Add one, or begin both conversations with the same messages.")
    return [{"prompt": prompt, "completion": reply, "tools": row.get("tools")} for reply in (chosen, rejected)]
