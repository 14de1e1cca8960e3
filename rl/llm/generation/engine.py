"""Continuous batching: each step is one forward pass over whatever the running requests need next."""

import random
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from rl.core.rl_module.spec import Blueprint
from rl.llm.generation.cohorts import Cohorts, cache_argument
from rl.llm.generation.kv_cache import ROOT, CachedStep, KVCache
from rl.llm.generation.sampling import Request, draw
from rl.llm.model import pretrained
from rl.llm.model.cpu_linear import pack_weights
from rl.llm.model.module import CausalLMModule

PROMPT_TOKENS_PER_STEP = 2048  # A longer prompt is read over several steps, while the other requests go on.


class Weights(Protocol):
    """A version of a module's trained weights, such as a `WeightsHandle`."""

    def load(self, into: Mapping[str, Tensor]) -> Any: ...


class Token(NamedTuple):
    """One sampled token. `finish` is "stop" or "length" on a request's last one."""

    request_id: int
    token: int
    logprob: float
    version: int
    finish: str | None
    top: list[tuple[int, float]]


@dataclass(eq=False)
class _Running:
    number: int
    request: Request
    tokens: list[int]
    rng: random.Random
    slots: list[int] = field(default_factory=list)

    @property
    def most_tokens(self) -> int:
        return len(self.request.prompt) + self.request.max_tokens


@dataclass(eq=False)
class _Version:
    module: CausalLMModule
    number: int
    cache: KVCache = field(default_factory=KVCache)
    cohorts: Cohorts | None = None  # In place of the cache, for a model that is not flat.


class Engine:
    """A model and its cache, in one process. An `EmbeddedGenerator` drives it."""

    def __init__(self, blueprint: Blueprint, end_ids: Collection[int], device: str, kv_cache_tokens: int) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise ValueError("The generator is to run on a GPU, but torch finds no CUDA device. Ask for no GPUs.")
        module = blueprint.build()
        assert isinstance(module, CausalLMModule)
        self._device, self._end_ids, self._capacity = torch.device(device), end_ids, kv_cache_tokens
        self._current = _Version(module.for_inference().to(self._device), 0)
        pack_weights(module)
        self._cache_argument = None if module.is_flat else cache_argument(module)
        self._held: _Version | None = None
        self._waiting: deque[_Running] = deque()
        self._running: list[_Running] = []
        self.tokens_computed = 0

    def load(self, weights: Weights, version: int) -> None:
        """Running requests go on under the new weights. They read their tokens again: no cache survives."""
        module = self._current.module.twin() if self._current is self._held else self._current.module
        weights.load(into=module.state_dict())
        pack_weights(module)
        self._current = _Version(module, version)
        for running in self._running:
            if self._version_for(running) is self._current:
                running.slots = []

    def hold(self, holding: bool) -> None:
        """While holding, requests marked `held` keep today's weights, at the cost of a copy if new ones arrive."""
        for running in self._running:
            if running.request.held:
                running.slots = []
        self._held = self._current if holding else None

    def step(self, added: Sequence[tuple[int, Request]], cancelled: Collection[int]) -> list[Token]:
        """Take new requests, forget cancelled ones, and sample a token for each that has read its prompt."""
        for number, request in added:
            self._waiting.append(_Running(number, request, list(request.prompt), random.Random(request.seed)))
        self._waiting = deque(waiting for waiting in self._waiting if waiting.number not in cancelled)
        self._running = [running for running in self._running if running.number not in cancelled]
        room = self._capacity - sum(running.most_tokens for running in self._running)
        while self._waiting and (self._waiting[0].most_tokens <= room or not self._running):
            room -= self._waiting[0].most_tokens
            self._running.append(self._waiting.popleft())
        sampled: list[Token] = []
        try:
            with torch.inference_mode():
                for version in dict.fromkeys(map(self._version_for, self._running)):
                    sampled += self._advance(version, [r for r in self._running if self._version_for(r) is version])
        except BaseException:  # The cache may have slots that were never filled.
            self._running, self._waiting = [], deque()
            for version in filter(None, (self._current, self._held)):
                version.cache, version.cohorts = KVCache(), None
            raise
        finished = {token.request_id for token in sampled if token.finish}
        self._running = [running for running in self._running if running.number not in finished]
        if not self._running:
            self._current.cohorts = None
        return sampled

    def _version_for(self, running: _Running) -> _Version:
        return self._held if running.request.held and self._held else self._current

    def _advance(self, version: _Version, batch: list[_Running]) -> list[Token]:
        ready, logits = self._flat_pass(version, batch) if version.module.is_flat else self._plain_pass(version, batch)
        sampled = []
        draws = draw(logits, [running.request for running in ready], [running.rng.random() for running in ready])
        for running, (token, logprob, top) in zip(ready, draws):
            running.tokens.append(token)
            sampled.append(Token(running.number, token, logprob, version.number, self._finish(running), top))
        return sampled

    def _plain_pass(self, version: _Version, batch: list[_Running]) -> tuple[list[_Running], Tensor]:
        version.cohorts = version.cohorts or Cohorts(version.module, self._cache_argument)
        logits, computed = version.cohorts.advance({r.number: r.tokens for r in batch}, PROMPT_TOKENS_PER_STEP)
        self.tokens_computed += computed
        return batch, logits

    def _flat_pass(self, version: _Version, batch: list[_Running]) -> tuple[list[_Running], Tensor]:
        """The requests that have now read all their tokens, and the logits of their next."""
        if len(version.cache) + sum(len(r.tokens) - len(r.slots) for r in batch) > self._capacity:
            version.cache.keep_only(running.slots for running in batch)
        row_of: dict[int, int] = {}
        parts = []
        for running in batch:
            if count := self._schedule(running, version.cache, row_of):
                parts.append((running.tokens, running.slots, count))
        ready = [running for running in batch if len(running.slots) == len(running.tokens)]
        rows = torch.tensor([row_of[running.slots[-1]] for running in ready], dtype=torch.long, device=self._device)
        distinct, which = rows.unique(return_inverse=True)
        logits = version.module.flat_logits(CachedStep(version.cache, parts, self._device), distinct)[which]
        self.tokens_computed += len(row_of)
        return ready, logits

    def _finish(self, running: _Running) -> str | None:
        request, tokens = running.request, running.tokens
        if tokens[-1] in self._end_ids or tokens[-1] in request.end_ids:
            return "stop"
        if request.stop:  # A token has at least one byte, so these hold any stop that the last one has completed.
            reach = max(len(stop.encode()) for stop in request.stop) + 1
            tail = tokens[max(len(request.prompt), len(tokens) - reach) :]
            text = self._tokenizer.decode(tail, clean_up_tokenization_spaces=False)
            if any(stop in text for stop in request.stop):
                return "stop"
        return "length" if len(tokens) >= running.most_tokens else None

    @cached_property
    def _tokenizer(self) -> Any:
        return pretrained.load_tokenizer(self._current.module.source)

    @staticmethod
    def _schedule(running: _Running, cache: KVCache, row_of: dict[int, int]) -> int:
        """Find slots for a request's unread tokens, and return how many of them this pass computes for it."""
        tokens, slots, before = running.tokens, running.slots, len(row_of)
        while len(slots) < len(tokens):
            is_last = len(slots) == len(tokens) - 1
            if len(row_of) >= PROMPT_TOKENS_PER_STEP and not is_last:
                break
            slot, is_new = cache.slot_after(slots[-1] if slots else ROOT, tokens[len(slots)])
            slots.append(slot)
            if is_new or (is_last and slot not in row_of):  # The cache keeps no logits.
                row_of[slot] = len(row_of)
        return len(row_of) - before
