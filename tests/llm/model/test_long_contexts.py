"""Logits a chunk at a time, and a long prompt once for its group."""

import numpy as np
import pytest
import torch

from rl.data.tensors import to_torch
from rl.llm import Rollout
from rl.llm.model import log_probs
from rl.llm.model.attention import SharedPrefixes
from rl.llm.rollout.micro_batches import by_budget
from rl.llm.rollout.rollout import to_batch
from tests.llm.helpers import grpo, made_up_batch

CPU = torch.device("cpu")


@pytest.mark.parametrize("entropy_gradient", [False, True])
def test_chunks_change_no_value_and_no_gradient(monkeypatch, entropy_gradient):
    student, teacher = grpo().blueprint().build(), grpo().blueprint().build()
    teacher.model.lm_head.weight.data.mul_(2)
    batch, rows_seen = to_torch(made_up_batch().columns, CPU), []
    student.model.lm_head.register_forward_hook(lambda _, inputs, logits: rows_seen.append(logits.shape[1]))
    teacher_logits = teacher.logits_of(batch)

    def divergence(logits, which):
        return (logits.softmax(-1) * (logits.log_softmax(-1) - teacher_logits(which).log_softmax(-1))).sum(-1)

    def outcome():
        out = student.forward_train(batch, temperature=0.7, entropy_gradient=entropy_gradient, per_chunk=divergence)
        values = torch.cat(list(out.values()))
        return values, *torch.autograd.grad(values.sum(), list(student.parameters()))

    whole = outcome()
    monkeypatch.setattr(log_probs, "ENTRIES_PER_CHUNK", 4 * student.model.config.vocab_size)
    assert all(torch.allclose(ours, theirs, atol=1e-3) for ours, theirs in zip(outcome(), whole))
    assert rows_seen[0] > 4 >= max(rows_seen[1:]) and whole[0][-1] > 0


@pytest.mark.parametrize("length", [2100, 6000])
def test_a_long_prompt_is_computed_once_for_its_group(length):
    rng, rollouts = np.random.default_rng(0), []
    for prompt in rng.integers(5, 200, (3, length)).tolist():
        for _ in range(8):
            rollouts.append(Rollout("t"))
            rollouts[-1].add_turn(prompt, rng.integers(5, 200, 24).tolist(), [0.0] * 24, [0] * 24)
    pieces = by_budget(to_torch(to_batch(rollouts).columns, CPU), 4096, shares_prefixes=True)
    layouts = [SharedPrefixes(np.split(piece["tokens"].numpy(), 8), CPU) for piece in pieces]
    assert len(layouts) == 3 and all(length < len(layout.tokens) <= length + 8 * 24 for layout in layouts)
    assert all(sum(block._queries.numel() for block in layout._blocks) <= length + 8 * 24 for layout in layouts)
