"""Cutting token columns into minibatches and micro-batches, always between sequences."""

from collections.abc import Iterator

import numpy as np
import torch

from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.data.tensors import to_torch
from rl.llm.model.columns import POSITIONS, TOKENS
from rl.llm.rollout.rollout import Rollout, to_batch


def minibatches(columns: Columnar, count: int, rng: np.random.Generator | None) -> Iterator[tuple[Columnar, int]]:
    """`count` of them, each with its number of sampled tokens, which may be 0 at the end."""
    spans = _spans(columns)
    order = np.arange(len(spans)) if rng is None or count == 1 else rng.permutation(len(spans))
    for picks in np.array_split(order, count):
        part = _take(columns, [spans[pick] for pick in picks]) if len(picks) else {}
        yield part, int(part[Columns.LOSS_MASK].sum()) if part else 0


def by_budget(columns: Columnar, budget: int) -> list[Columnar]:
    """Pieces of at most `budget` tokens with padding. Sequences that start alike stay together, to share the work."""
    tokens, pieces = columns[TOKENS].tolist(), list[list[range]]()
    for span in sorted(_spans(columns), key=lambda span: tokens[span.start : span.stop]):
        if not pieces or (len(pieces[-1]) + 1) * max(map(len, [*pieces[-1], span])) > budget:
            pieces.append([])
        pieces[-1].append(span)
    return [_take(columns, spans) for spans in pieces]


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
