"""Sampling by transformers' own forward pass and cache, for the models that are not flat."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rl.llm.model.module import PROBE, CausalLMModule

logger = logging.getLogger(__name__)
CACHE_ARGUMENTS = ("past_key_values", "cache_params")


@dataclass
class _Cohort:
    """`cache` has a row for each of the requests in `members`, with its first `length` tokens."""

    members: list[int]
    length: int
    cache: Any


class Cohorts:
    """Requests of one length advance together. None is ever padded, which some layers would count or remember.

    `argument` is the name under which the model takes its cache. Without one, each step reads all tokens again.
    """

    def __init__(self, module: CausalLMModule, argument: str | None) -> None:
        self._module, self._argument, self._cohorts = module, argument, list[_Cohort]()

    def advance(self, sequences: Mapping[int, Sequence[int]], tokens_per_pass: int) -> tuple[Tensor, int]:
        """The logits that follow each sequence, in their order, and how many tokens were computed for them."""
        logits, computed, regime = dict[int, Tensor](), 0, self._module.rope_switches.regime
        cohorts, self._cohorts = self._cohorts, []
        for cohort in cohorts:
            rows = [n for n, member in enumerate(cohort.members) if len(sequences.get(member, ())) == cohort.length + 1]
            if rows and regime(cohort.length) == regime(cohort.length + 1):
                if len(rows) < len(cohort.members):
                    cohort.cache.reorder_cache(self._tensor(rows))
                members = [cohort.members[row] for row in rows]
                last, cache = self._pass([sequences[member][-1:] for member in members], cohort.length, cohort.cache)
                self._cohorts.append(_Cohort(members, cohort.length + 1, cache))
                logits |= zip(members, last)
                computed += len(members)
        unread = defaultdict[int, dict[tuple[int, ...], list[int]]](dict)
        for member, tokens in sequences.items():
            if member not in logits:
                unread[len(tokens)].setdefault(tuple(tokens), []).append(member)
        for length, by_tokens in unread.items():
            distinct, step = list(by_tokens), max(1, tokens_per_pass // length)
            for prompts in (distinct[start : start + step] for start in range(0, len(distinct), step)):
                last, cache = self._pass(prompts, 0, None)
                members = [member for prompt in prompts for member in by_tokens[prompt]]
                copies = self._tensor([row for row, prompt in enumerate(prompts) for _ in by_tokens[prompt]])
                if self._argument:
                    cache.reorder_cache(copies)
                    self._cohorts.append(_Cohort(members, length, cache))
                logits |= zip(members, last[copies])
                computed += len(prompts) * length
        return torch.stack([logits[member] for member in sequences]), computed

    def _pass(self, tokens: Sequence[Sequence[int]], start: int, cache: Any) -> tuple[Tensor, Any]:
        given = {self._argument: cache} if self._argument and start else {}
        output = self._module.plain_step(self._tensor(tokens), start, use_cache=bool(self._argument), **given)
        return output.logits[:, -1].float(), output[self._argument] if self._argument else None

    def _tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, device=self._module.model.device)


@torch.inference_mode()
def cache_argument(module: CausalLMModule) -> str | None:
    """The name under which a cache gives what reading all tokens gives, while requests join and leave."""
    first, second = PROBE
    steps = [{0: first[:2], 1: second[:2], 2: second[:2]}, {1: second[:3], 2: [*second[:2], first[2]]}, {1: second}]
    expected = torch.cat([Cohorts(module, None).advance(step, 64)[0] for step in steps])
    for name in CACHE_ARGUMENTS:
        cohorts = Cohorts(module, name)
        try:
            if module.agree(torch.cat([cohorts.advance(step, 64)[0] for step in steps]), expected):
                return name
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError):
            continue
    logger.warning(
        "The cache of model=%r does not give the logits of a whole pass, so each sampled token reads all before it "
        "again, which is slow. For speed, sample with vLLM or SGLang.",
        module.source.name,
    )
    return None
