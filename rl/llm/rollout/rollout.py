"""One episode of text, and episodes as a `Batch` with a row per token."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.llm.model.columns import EPISODE_TOKENS, POSITIONS, TOKENS


@dataclass
class TokenSequence:
    """Tokens as the sampler saw them. `mask` marks the sampled ones; the others' `logprobs` and `versions` are 0."""

    tokens: list[int] = field(default_factory=list)
    mask: list[bool] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    versions: list[int] = field(default_factory=list)


@dataclass(eq=False)
class Rollout:
    """One episode. It has several `sequences` if the chat template rewrote earlier turns.

    `status` is "completed"; "incomplete", if it met a limit before the env ended it; or "failed", with an `error`.
    It is `truncated` if a token limit cut a reply or the conversation. `flags` names the filters that it tripped.
    """

    task: str
    row: Any = None
    messages: list[dict[str, Any]] = field(default_factory=list)
    sequences: list[TokenSequence] = field(default_factory=list)
    reward: float = 0.0
    advantage: float = 0.0
    status: str = "incomplete"
    error: str | None = None
    truncated: bool = False
    turns: int = 0
    stale_turns: int = 0
    oldest_version: int | None = None  # Of the fresh pool's turns: the stale pool's are old on purpose.
    metrics: dict[str, float] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    seat: int | None = None  # In a game. Each seat of a group has its own baseline.
    info: dict[str, Any] = field(default_factory=dict)  # For the records: its group, its opponent, and so on.
    unscored: dict[str, Any] | None = None  # What the task's reward functions get of it, until they have scored it.

    def add_turn(
        self, prompt: Sequence[int], tokens: Sequence[int], logprobs: Sequence[float], versions: Sequence[int]
    ) -> None:
        """Extend the last sequence if the prompt does, token for token. Otherwise start another."""
        if not self.sequences or list(prompt[: len(self.sequences[-1].tokens)]) != self.sequences[-1].tokens:
            self.sequences.append(TokenSequence())
        sequence = self.sequences[-1]
        given = len(prompt) - len(sequence.tokens)
        sequence.tokens += [*prompt[len(sequence.tokens) :], *tokens]
        sequence.mask += [False] * given + [True] * len(tokens)
        sequence.logprobs += [0.0] * given + list(logprobs)
        sequence.versions += [0] * given + list(versions)
        self.turns += 1

    @property
    def failed(self) -> bool:
        """Whether its env, a tool or a reward function failed. It is then never trained on."""
        return self.status == "failed"

    @property
    def num_sampled(self) -> int:
        """The number of tokens that the model sampled."""
        return sum(sum(sequence.mask) for sequence in self.sequences)

    def sampled(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids that the model sampled, and their log-probs."""
        tokens, logprobs, mask = (_joined(self.sequences, name) for name in ("tokens", "logprobs", "mask"))
        return tokens[mask], logprobs[mask]


def to_batch(rollouts: Sequence[Rollout]) -> Batch:
    """A segment per sequence."""
    owners = np.array([number for number, rollout in enumerate(rollouts) for _ in rollout.sequences])
    sequences = [sequence for rollout in rollouts for sequence in rollout.sequences]
    lengths = [len(sequence.tokens) for sequence in sequences]
    owner = np.repeat(owners, lengths)
    columns = {
        TOKENS: _joined(sequences, "tokens"),
        POSITIONS: np.concatenate([np.arange(length) for length in lengths]),
        Columns.LOSS_MASK: _joined(sequences, "mask"),
        Columns.ACTION_LOGP: _joined(sequences, "logprobs"),
        Columns.WEIGHTS_VERSION: _joined(sequences, "versions"),
        Columns.ADVANTAGES: np.array([rollout.advantage for rollout in rollouts], np.float32)[owner],
        EPISODE_TOKENS: np.array([rollout.num_sampled for rollout in rollouts])[owner],
    }
    return Batch(columns, offsets=np.cumsum([0, *lengths]), episode_ids=owners)


def _joined(sequences: Sequence[TokenSequence], name: str) -> np.ndarray:
    dtype = {"mask": np.bool_, "logprobs": np.float32}.get(name, np.int64)
    return np.array([value for sequence in sequences for value in getattr(sequence, name)], dtype)
