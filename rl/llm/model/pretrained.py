"""Loading a Hugging Face model and what goes with it, from a hub name or a folder. No code of theirs is run."""

import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import cached_file

from rl.llm.model.progress_bars import quietly
from rl.llm.model.tiny import TINY, default_tiny_model


def load_model(name: str, dtype: torch.dtype) -> Any:
    """The causal LM, without dropout, which would make the trainer's log-probs differ from the sampler's.

    A LoRA adapter is merged into its base model.
    """
    if base := adapter_base(name):
        from peft import PeftModel

        return PeftModel.from_pretrained(load_model(base, dtype), _located(name)).merge_and_unload().requires_grad_()
    config = load_config(name)
    for key, value in config.to_dict().items():
        if re.search("dropout|pdrop", key) and isinstance(value, float):
            setattr(config, key, 0.0)
    with quietly():
        return _load(transformers.AutoModelForCausalLM, name, config=config, dtype=dtype)


def load_config(name: str) -> Any:
    return _load(transformers.AutoConfig, adapter_base(name) or name)


def load_tokenizer(name: str) -> Any:
    base = adapter_base(name)
    return _load(transformers.AutoTokenizer, base if base and not _file(name, "tokenizer_config.json") else name)


def end_ids(name: str, tokenizer: Any) -> frozenset[int]:
    """Every token that ends a reply. The tokenizer knows one, and the generation config may know others."""
    file = _file(name, "generation_config.json") or _file(adapter_base(name) or name, "generation_config.json")
    listed = json.loads(Path(file).read_bytes()).get("eos_token_id") if file else None
    return frozenset([tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]) - {None}


def adapter_base(name: str) -> str | None:
    """The base model, if `name` is a peft adapter."""
    file = _file(name, "adapter_config.json")
    return json.loads(Path(file).read_bytes())["base_model_name_or_path"] if file else None


def _located(name: str) -> str:
    return default_tiny_model().name if name == TINY else str(Path(name).expanduser()) if name[:1] == "~" else name


def _file(name: str, filename: str) -> str | None:
    try:
        return cached_file(_located(name), filename)
    except (OSError, ValueError):
        return None


def _load(auto_class: Any, name: str, **options: Any) -> Any:
    try:
        return auto_class.from_pretrained(_located(name), trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"model={name!r} cannot be loaded. Give the hub name or the folder of a causal LM, or {TINY!r}. "
            f"transformers says: {str(error).splitlines()[0]}"
        ) from error
