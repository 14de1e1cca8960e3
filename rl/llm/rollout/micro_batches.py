"""Cutting token columns into minibatches and micro-batches, always between sequences."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.data.tensors import to_torch
from rl.llm.model.attention import sorted_by_prefix
from rl.llm.model.columns import POSITIONS, TOKENS
from rl.llm.rollout.rollout import Rollout, to_batch

KEYS_PER_TOKEN = 16  # A key costs a small part of the memory of a token that is computed.


def minibatches(columns: Columnar, count: int, rng: np.random.Generator | None) -> Iterator[tuple[Columnar, int]]:
    """`count` of them, each with its number of sampled tokens, which may be 0 at the end."""
    spans = _spans(columns)
    order = np.arange(len(spans)) if rng is None or count == 1 else rng.permutation(len(spans))
    for picks in np.array_split(order, count):
        part = _take(columns, [spans[pick] for pick in picks]) if len(picks) else {}
        yield part, int(part[Columns.LOSS_MASK].sum()) if part else 0


def by_budget(columns: Columnar, budget: int, shares_prefixes: bool = False) -> list[Columnar]:
    """Pieces of at most `budget` tokens. A prefix counts once if the model `shares_prefixes`; else padding counts."""
    tokens, spans = columns[TOKENS].cpu().numpy(), _spans(columns)
    if not shares_prefixes:
        pieces = list[list[range]]()
        for span in sorted(spans, key=len):
            if not pieces or (len(pieces[-1]) + 1) * len(span) > budget:
                pieces.append([])
            pieces[-1].append(span)
        return [_take(columns, own) for own in pieces]
    families = list[_Piece]()
    for index, shared in sorted_by_prefix([tokens[span.start : span.stop] for span in spans]):
        span = spans[index]
        alone, added = _Piece([span], len(span), len(span)), _Piece([span], len(span) - shared, len(span))
        # A prompt that fills the budget alone would else be computed again for each of its replies.
        if not (2 * shared >= len(span) and families[-1].take(added, max(budget, shared + budget // 2))):
            families.append(alone)
    packed = families[:1]
    for family in families[1:]:
        if not packed[-1].take(family, budget):
            packed.append(family)
    return [_take(columns, piece.spans) for piece in packed]


@dataclass
class _Piece:
    """`computed` tokens go through the model, and `attended` ones are gathered as keys."""

    spans: list[range]
    computed: int
    attended: int

    def take(self, other: "_Piece", limit: int) -> bool:
        computed, attended = self.computed + other.computed, self.attended + other.attended
        if fits := computed <= limit and attended <= KEYS_PER_TOKEN * limit:
            self.spans += other.spans
            self.computed, self.attended = computed, attended
        return fits


def blank(device: torch.device) -> Columnar:
    """The smallest micro-batch there is."""
    rollout = Rollout("blank")
    rollout.add_turn([0], [0], [0.0], [0])
    columns: Columnar = to_torch(to_batch([rollout]).columns, device)
    return columns


def _spans(columns: Columnar) -> list[range]:
    starts = np.flatnonzero(columns[POSITIONS].cpu().numpy() == 0).tolist()
    return [range(start, stop) for start, stop in zip(starts, [*starts[1:], len(columns[POSITIONS])])]


def _take(columns: Columnar, spans: list[range]) -> Columnar:
    rows = torch.cat([torch.arange(span.start, span.stop) for span in spans]).to(columns[TOKENS].device)
    return {name: column[rows] for name, column in columns.items()}
