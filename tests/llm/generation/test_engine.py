"""The generator and the trainer's forward pass, held equal to an ordinary one."""

import collections
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from rl.data.tensors import to_torch
from rl.llm import Rollout
from rl.llm.generation import engine
from rl.llm.generation.sampling import Request, draw
from rl.llm.model import cpu_linear
from rl.llm.model.attention import SharedPrefixes
from rl.llm.rollout.rollout import to_batch
from rl.ops import onednn
from rl.weights import WeightStore
from tests.llm.helpers import engine_for, grpo, plain_logprobs, run_engine

prompts = st.lists(st.lists(st.integers(5, 7), min_size=1, max_size=9), min_size=1, max_size=6)
CPU = torch.device("cpu")


@cache
def tiny():
    module = grpo().blueprint().build()
    return module, module.to_transformers()


def assert_as_plain(model, requests, replies):
    for request, reply in zip(requests, replies):
        expected = plain_logprobs(model, [*request.prompt, *(t.token for t in reply)], request.temperature)
        assert [t.logprob for t in reply] == pytest.approx(expected[-len(reply) :].tolist(), abs=1e-4)


def trainer_logprobs(module, requests, replies):
    rollouts = [Rollout("t") for _ in requests]
    for rollout, request, reply in zip(rollouts, requests, replies):
        rollout.add_turn(request.prompt, *zip(*[(t.token, t.logprob, t.version) for t in reply]))
    batch = to_torch(to_batch(rollouts).columns, CPU)
    return module.forward_train(batch, temperature=requests[0].temperature)["action_logp"]


def changed(module, scale=0.3):
    """A handle to other weights, which `module` then has."""
    for weight in module.state_dict().values():
        weight += scale * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    store = WeightStore()
    store.put_state_dict("m", module.state_dict())
    return store.handle("m")


@given(prompts)
def test_each_distinct_prefix_is_held_once(sequences):
    layout = SharedPrefixes([np.array(sequence) for sequence in sequences], CPU)
    assert len(layout.tokens) == len({tuple(s[: n + 1]) for s in sequences for n in range(len(s))})
    for sequence, rows in zip(sequences, layout.rows):
        assert layout.tokens[rows].tolist() == sequence
        assert layout.positions[rows].tolist() == list(range(len(sequence)))


@settings(max_examples=8)
@given(prompts, st.sampled_from([12, 4096]), st.sampled_from([3, 2048]))
def test_cached_sampling_equals_a_plain_forward_pass(sequences, cache_tokens, tokens_per_step):
    requests = [Request(prompt=prompt, max_tokens=1 + n % 3, seed=n) for n, prompt in enumerate(sequences)]
    sampler = engine_for(grpo(), kv_cache_tokens=cache_tokens)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "PROMPT_TOKENS_PER_STEP", tokens_per_step)
        for _ in range(2):  # The second round finds the first one's cache.
            assert_as_plain(tiny()[1], requests, run_engine(sampler, requests))
    assert len(sampler._current.cache) <= cache_tokens


@pytest.mark.parametrize(
    "options", [{"temperature": 0.6}, {}, {"temperature": 1.5}, {"top_p": 0.5}, {"top_k": 3, "temperature": 0.6}]
)
def test_ratios_are_one_at_unchanged_weights(options):
    requests = [Request(prompt=[5, 6, 7 + n % 2], max_tokens=6, seed=n, **options) for n in range(4)]
    replies = run_engine(engine_for(grpo()), requests)
    sampled = torch.tensor([token.logprob for reply in replies for token in reply])
    assert ((trainer_logprobs(tiny()[0], requests, replies) - sampled).exp() - 1).abs().max() < 1e-4


SIZES = {"vocab_size": 300, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "eos_token_id": 0}
DECODER = {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}


def saved(folder, kind, **options):
    config = transformers.AutoConfig.for_model(kind, **SIZES, **options)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return grpo(model=str(folder))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gpt2", {"resid_pdrop": 0.5, "bos_token_id": 0}),
        ("mistral", {"sliding_window": 3, **DECODER}),
        ("qwen3", DECODER),
    ],
)
def test_other_architectures_run_the_same(tmp_path, kind, options):
    config = saved(tmp_path, kind, **options)
    requests = [Request(prompt=[5, 6, 7, 8, 9 + n % 2], max_tokens=4, seed=n) for n in range(3)]
    replies = run_engine(engine_for(config), requests)
    assert_as_plain(transformers.AutoModelForCausalLM.from_pretrained(tmp_path), requests, replies)
    trained = trainer_logprobs(config.blueprint().build().train(), requests, replies)
    assert trained.tolist() == pytest.approx([token.logprob for reply in replies for token in reply], abs=1e-4)


def test_a_model_that_fails_the_probe_leaves_the_flat_path_whatever_its_type(tmp_path, monkeypatch):
    monkeypatch.setattr("rl.llm.model.module.why_not_flat", lambda *_: None)
    config = saved(tmp_path, "lfm2", layer_types=["conv", "full_attention"], **DECODER)
    assert config.blueprint().build().why_plain == "it gives other logits there"


@pytest.mark.parametrize("beats_mkl", [False, True])
def test_layers_through_onednn_give_plain_log_probs_and_gradients(monkeypatch, beats_mkl):
    monkeypatch.setattr(cpu_linear, "MIN_WEIGHTS", 1)
    monkeypatch.setattr(onednn, "BEATS_MKL", beats_mkl)
    module, sampler = grpo().blueprint().build(), engine_for(grpo())
    sampler.hold(True)
    sampler.load(changed(module, 0.05), 1)
    plain, requests = module.to_transformers(), [Request(prompt=[5, 6, 7], max_tokens=4, seed=n) for n in range(3)]
    assert_as_plain(plain, requests, replies := run_engine(sampler, requests))
    assert type(plain.lm_head) is torch.nn.Linear
    trainer_logprobs(module, requests, replies).sum().backward()
    sum(plain_logprobs(plain, [5, 6, 7, *(t.token for t in reply)])[2:].sum() for reply in replies).backward()
    for ours, theirs in zip(module.parameters(), plain.parameters(), strict=True):
        assert torch.allclose(ours.grad, theirs.grad, atol=1e-4)


def test_a_groups_prompt_is_computed_once_and_a_later_turn_only_from_where_it_differs():
    sampler, prompt = engine_for(grpo(), end_ids=()), list(range(5, 45))
    replies = run_engine(sampler, [Request(prompt=prompt, max_tokens=2, seed=n) for n in range(8)])
    assert sampler.tokens_computed == 40 + len({reply[0].token for reply in replies})
    before = sampler.tokens_computed
    run_engine(sampler, [Request(prompt=[*prompt, *(t.token for t in replies[0]), 7, 7], max_tokens=1)])
    assert sampler.tokens_computed - before == 3


def test_a_short_request_that_comes_late_does_not_wait_for_a_long_one():
    sampler = engine_for(grpo(), end_ids=())
    sampler.step([(0, Request(prompt=[5], max_tokens=100))], ())
    tokens = sampler.step([(1, Request(prompt=[6, 7], max_tokens=1))], ())
    assert [(token.request_id, token.finish) for token in tokens] == [(0, None), (1, "length")]
    assert sampler.step([], {0}) == []


@pytest.mark.parametrize("lora_rank", [None, 4])
def test_no_cache_survives_new_weights_and_a_held_request_keeps_the_old(lora_rank):
    config = grpo(lora_rank=lora_rank)
    module, sampler = config.blueprint().build(), engine_for(config, end_ids=())
    old, handle = module.to_transformers(), changed(module)
    requests = [Request(prompt=[5, 6, 7], max_tokens=6, seed=0, held=held) for held in (False, True)]
    sampler.hold(True)
    running, held = run_engine(sampler, requests, lambda step: step == 1 and sampler.load(handle, 7))
    assert [token.version for token in running] == [0, 0, 7, 7, 7, 7] and {token.version for token in held} == {0}
    sequence = [5, 6, 7, *(token.token for token in running)]
    expected = [*plain_logprobs(old, sequence)[2:4].tolist(), *plain_logprobs(module, sequence)[4:].tolist()]
    assert [token.logprob for token in running] == pytest.approx(expected, abs=1e-4)
    assert (plain_logprobs(old, sequence) - plain_logprobs(module, sequence)).abs().max() > 0.1
    assert_as_plain(old, requests[1:], [held])


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.1, 0.5, 0.15, 0.25]),
        ({"top_k": 2}, [0, 2 / 3, 0, 1 / 3]),
        ({"top_p": 0.8}, [0, 5 / 9, 1.5 / 9, 2.5 / 9]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, np.array([1, 25, 2.25, 6.25]) / 34.5),
    ],
)
def test_tokens_are_drawn_in_proportion(options, shares):
    logits, requests = torch.tensor([[0.1, 0.5, 0.15, 0.25]] * 200).log(), [Request(prompt=[], max_tokens=1, **options)]
    counts = collections.Counter(token for token, *_ in draw(logits, requests * 200, np.arange(200) / 200))
    assert [counts[token] / 200 for token in range(4)] == pytest.approx(list(shares), abs=0.011)
