"""A small random chat model, for tests and for checking a set-up without a download."""

import os
import tempfile
from collections.abc import Sequence
from functools import cache

TINY = "tiny"
SPECIAL = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]
TOOL_CALL = ['<tool_call>{"name": "', '", "arguments": {', "}}</tool_call>"]
TEMPLATE = (
    "{% if tools %}<|system|>{% for tool in tools %}{{ tool.function.name }} {% endfor %}<|end|>{% endif %}"
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}"
    "{% for call in message.tool_calls or [] %}"
    '<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</tool_call>'
    "{% endfor %}<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def make_tiny_model(
    folder: str | os.PathLike[str], *, words: Sequence[str] = (), width: int = 64, layers: int = 2, seed: int = 0
) -> str:
    """Write an untrained Llama with a chat template into `folder`. Its tokens are the bytes, and `words`."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    from rl.llm.model.progress_bars import quietly

    symbols = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(symbols)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(SPECIAL)
    core.add_tokens([*TOOL_CALL, *words])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token=SPECIAL[0], pad_token=SPECIAL[0])
    tokenizer.chat_template = TEMPLATE
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    ids = {"vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": 0, "pad_token_id": None}
    with torch.random.fork_rng(devices=[]), quietly():
        torch.default_generator.manual_seed(seed)
        # The usual 0.02 suits wide models. A narrow one that starts from it sits on a plateau.
        config = LlamaConfig.from_dict(
            {**sizes, **heads, **ids, "tie_word_embeddings": True, "initializer_range": 0.08}
        )
        LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@cache
def default_tiny_model() -> tempfile.TemporaryDirectory[str]:
    """The model named "tiny". It is the same in every process, and its folder lasts as long as the process."""
    folder = tempfile.TemporaryDirectory(prefix="rl-tiny-")
    make_tiny_model(folder.name)
    return folder
