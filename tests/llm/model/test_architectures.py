"""Sampler and learner against plain transformers on tiny models of many kinds, past every window, chunk and switch."""

import pytest
import torch
import transformers

from rl.data.tensors import to_torch
from rl.llm import Rollout
from rl.llm.generation.sampling import Request
from rl.llm.model import attention, log_probs
from rl.llm.model.architectures import FLAT_TYPES
from rl.llm.rollout.rollout import to_batch
from tests.llm.helpers import engine_for, grpo, run_engine

SIZES = {
    **{"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 64},
    **{"bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0},
}
WINDOW = {"sliding_window": 5}
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
QWEN_WINDOW = {**WINDOW, "use_sliding_window": True, "max_window_layers": 1}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
LOCAL, QWEN_EXPERTS = {**EXPERTS, "num_local_experts": 4}, {**EXPERTS, "num_experts": 4}
ROUTED = {**EXPERTS, "n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
LINEAR = {
    **{"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8, "linear_value_head_dim": 8},
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},
}
LONG = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [2.0, 4.0, 6.0, 8.0]}
SWITCH = {"rope_parameters": LONG | {"original_max_position_embeddings": 12}, "original_max_position_embeddings": 12}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 8}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION |= {"image_size": 8, "patch_size": 4}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}

FLAT = {
    **{kind: {} for kind in FLAT_TYPES},
    **dict.fromkeys(("mistral", "phi3", "starcoder2"), WINDOW),
    **dict.fromkeys(("cohere2", "exaone4", "ministral", "olmo3"), MIXED),
    **dict.fromkeys(("qwen2", "qwen3"), QWEN_WINDOW),
    "gemma3_text": {**MIXED, "final_logit_softcapping": 3.0},
    "glm4_moe": ROUTED,
    "granite": {"logits_scaling": 4.0, "attention_multiplier": 0.3},
    "granitemoe": LOCAL,
    "llama yarn": {"rope_parameters": YARN},
    "llama dynamic": {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}},
    "mixtral": {**LOCAL, **WINDOW, "router_jitter_noise": 0.5},
    "olmoe": QWEN_EXPERTS,
    "qwen3_moe": {**QWEN_EXPERTS, **QWEN_WINDOW},
    "smollm3": {**MIXED, "use_sliding_window": True, "no_rope_layers": [1, 0]},
}
PLAIN = {
    "bloom": {},
    "deepseek_v3": {
        **{**ROUTED, "q_lora_rank": 8, "kv_lora_rank": 8, "num_key_value_heads": 4},
        **{"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8},
    },
    "gemma2": {**MIXED, "attn_logit_softcapping": 0.2, "final_logit_softcapping": 3.0},
    "gemma4_text": {**MIXED, "vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 8, "global_head_dim": 8},
    "gpt_oss": {**MIXED, **LOCAL},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "llama4_text": {
        **{"num_local_experts": 2, "intermediate_size_mlp": 32, "attention_chunk_size": 6},
        **{"no_rope_layers": [1, 0], "floor_scale": 4, "attn_scale": 0.5},
    },
    "mamba": {"state_size": 4},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 32},
    "phi3 longrope": SWITCH,
    "phimoe": {**LOCAL, **WINDOW},
    "qwen2_moe": {**QWEN_EXPERTS, **QWEN_WINDOW, "shared_expert_intermediate_size": 16},
    "qwen3_5_text": LINEAR,
    "qwen3_next": {**LINEAR, **QWEN_EXPERTS, "shared_expert_intermediate_size": 16},
    "gemma3": {"text_config": SIZES | MIXED, "vision_config": VISION, "mm_tokens_per_image": 4},
    "llava": {"text_config": SIZES | {"model_type": "llama"}, "vision_config": VISION},
    "qwen2_5_vl": {"text_config": SIZES | MROPE, "vision_config": QWEN_VISION},
    "qwen3_5": {"text_config": SIZES | LINEAR, "vision_config": QWEN_VISION},
}


def saved(folder, name):
    """The model as transformers runs it, with the attention that leaves nothing out."""
    options = (FLAT | PLAIN)[name]
    is_multimodal = "text_config" in options
    config = transformers.AutoConfig.for_model(name.split()[0], **(options if is_multimodal else SIZES | options))
    kind = transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = kind.from_config(config, attn_implementation="eager").eval()
    model.save_pretrained(folder)
    return model


def expected_logprobs(model, prompt, reply, one_by_one):
    """`one_by_one`, each token gets a pass over its context alone, since the length of a pass changes the model."""
    ids = torch.tensor([[*prompt, *reply]])
    if one_by_one:
        logits = torch.stack([model(input_ids=ids[:, :at]).logits[0, -1] for at in range(len(prompt), ids.shape[1])])
    else:
        logits = model(input_ids=ids).logits[0, len(prompt) - 1 : -1]
    return (logits / 0.8).log_softmax(-1)[range(len(reply)), reply]


@pytest.mark.parametrize("name", sorted(FLAT | PLAIN))
def test_sampler_and_learner_agree_with_transformers(tmp_path, monkeypatch, name):
    monkeypatch.setattr(attention, "LONG_PREFIX", 8)
    monkeypatch.setattr(attention, "QUERIES_PER_MASK", 7)
    monkeypatch.setattr(log_probs, "ENTRIES_KEPT", 500)
    monkeypatch.setattr(log_probs, "ENTRIES_PER_CHUNK", 500)
    model, config = saved(tmp_path, name), grpo(model=str(tmp_path), max_total_len=64)
    long, short = list(range(5, 24)), list(range(30, 39))
    asked = [(long, 4), (long, 2), (long, 5), (short, 6), (short[::-1], 2), ([7], 2)]
    requests = [Request(prompt=p, max_tokens=most, temperature=0.8, seed=n) for n, (p, most) in enumerate(asked)]
    sampler = engine_for(config, end_ids=())
    rollouts, expected = [], []
    for request, reply in zip(requests, run_engine(sampler, requests)):
        rollouts.append(Rollout("t"))
        rollouts[-1].add_turn(request.prompt, *zip(*[(t.token, t.logprob, t.version) for t in reply]))
        expected.append(expected_logprobs(model, request.prompt, [t.token for t in reply], "longrope" in name))
    batch, expected = to_torch(to_batch(rollouts).columns, torch.device("cpu")), torch.cat(expected)
    module = config.blueprint().build().train()
    assert module.is_flat == (name in FLAT)
    assert sampler.tokens_computed < 3 * len(long) + 2 * len(short)  # The cache is in use, and a prompt is read once.
    assert torch.allclose(batch["action_logp"][batch["loss_mask"]], expected, atol=2e-4)
    trained = module.forward_train(batch, temperature=0.8)["action_logp"]
    assert torch.allclose(trained, expected, atol=2e-4)
    trained.sum().backward(), expected.sum().backward()
    for part in "get_input_embeddings", "get_output_embeddings":
        ours, theirs = (getattr(each, part)().weight.grad for each in (module.model, model))
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_a_model_is_flat_below_its_switch(tmp_path):
    saved(tmp_path, "phi3 longrope")
    assert [grpo(model=str(tmp_path), max_total_len=n).blueprint().build().is_flat for n in (12, 13)] == [True, False]


@pytest.mark.parametrize("name", ["qwen3_5", "gpt_oss", "llava"])
def test_a_plain_model_trains_and_is_exported(tmp_path, name, monkeypatch):
    monkeypatch.setitem(SIZES, "vocab_size", 270)
    if "text_config" in PLAIN[name]:
        monkeypatch.setitem(PLAIN[name]["text_config"], "vocab_size", 270)
    saved(tmp_path / "base", name)
    settings = {"tokenizer": "tiny", "lora_rank": 2, "kl_coeff": 0.1, "gradient_checkpointing": True}
    with grpo(model=tmp_path / "base", **settings).build() as algo:
        results = [algo.train()["learners"]["default_policy"] for _ in range(2)]
        assert results[1]["kl_loss"] > 0 and all(result["mismatch_kl"] < 1e-7 for result in results)
        assert grpo(model=algo.export(tmp_path / "out")).blueprint().build().why_plain
