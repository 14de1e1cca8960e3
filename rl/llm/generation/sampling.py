"""What a generator is asked and what it answers, and how a token is drawn."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Request:
    """One reply to sample. Temperature 0 is greedy. A `held` request uses the version that the generator holds.

    It ends with the token that completes one of the `stop` strings, or with one of `end_ids` or the model's own.
    """

    prompt: Sequence[int]
    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int | None = None
    seed: int | None = None
    top_logprobs: int = 0
    held: bool = False
    stop: Sequence[str] = ()
    end_ids: Collection[int] = ()


@dataclass
class Completion:
    """The sampled ids, any end token included, and per token its log-prob and its weights' version.

    Log-probs are after the temperature (1 if greedy) and before top-p and top-k, as the trainer computes them.
    """

    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    versions: list[int] = field(default_factory=list)
    finish: str = "stop"


def draw(
    logits: Tensor, requests: Sequence[Request], uniforms: Sequence[float]
) -> list[tuple[int, float, list[tuple[int, float]]]]:
    """For each row: a token, its log-prob, and the `top_logprobs` likeliest tokens with theirs.

    Each request brings its own uniform number, so its reply does not depend on who shares the batch.
    """
    if not requests:
        return []
    temperatures = logits.new_tensor(
        [max(request.temperature, 1e-6) if request.temperature else 1 for request in requests]
    )
    log_probs = (logits / temperatures[:, None]).log_softmax(-1)
    weights = log_probs.exp()
    if not weights.sum().isfinite():
        raise FloatingPointError("The model's logits are not finite. Lower lr, and resume from a checkpoint.")
    for row, request in zip(weights, requests):
        if not request.temperature or request.top_k or request.top_p < 1:
            _truncate(row, request.top_k if request.temperature else 1, request.top_p)
    totals = weights.cumsum(-1, dtype=torch.float64)
    tokens = torch.searchsorted(totals, totals[:, -1:] * totals.new_tensor(uniforms)[:, None], right=True)
    tokens = tokens.clamp(max=logits.shape[1] - 1)
    tops: list[list[tuple[int, float]]] = [[] for _ in requests]
    for index, request in enumerate(requests):
        if request.top_logprobs:
            values, ids = log_probs[index].topk(request.top_logprobs)
            tops[index] = list(zip(ids.tolist(), values.tolist()))
    return list(zip(tokens[:, 0].tolist(), log_probs.gather(1, tokens)[:, 0].tolist(), tops))


def _truncate(weights: Tensor, top_k: int | None, top_p: float) -> None:
    """Zero all but the `top_k` largest, and of those all but the fewest that hold `top_p` of their mass."""
    values, ids = weights.topk(min(top_k or len(weights), len(weights)))
    keep = values.cumsum(0) - values < top_p * values.sum()
    keep[0] = True
    weights.zero_()[ids[keep]] = values[keep]
