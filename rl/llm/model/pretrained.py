"""Loading a Hugging Face model and what goes with it, from a hub name or a folder. No code of theirs is run."""

import json
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download, is_offline_mode, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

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
    if base and _read_json(name, "tokenizer_config.json") is None:
        name = base
    return _load(transformers.AutoTokenizer, name)


def end_ids(name: str, tokenizer: Any) -> frozenset[int]:
    """Every token that ends a reply. The tokenizer knows one, and the generation config may know others."""
    config = _read_json(name, "generation_config.json")
    if config is None and (base := adapter_base(name)):
        config = _read_json(base, "generation_config.json")
    listed = (config or {}).get("eos_token_id")
    return frozenset([tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]) - {None}


def adapter_base(name: str) -> str | None:
    """The base model, if `name` is a peft adapter."""
    config = _read_json(name, "adapter_config.json")
    return None if config is None else config["base_model_name_or_path"]


def _located(name: str) -> str:
    return default_tiny_model().name if name == TINY else str(Path(name).expanduser()) if name[:1] == "~" else name


def _read_json(name: str, filename: str) -> Any:
    """The content of a file that a model may lack, or None if it does. One that cannot be read is an error."""
    with _refusing(name, f"Reading its {filename} failed"):
        if (folder := Path(_located(name))).is_dir():
            path = folder / filename if os.path.lexists(folder / filename) else None  # A broken link is there.
        else:
            path = _from_the_hub(name, filename)
        return json.loads(path.read_bytes()) if path else None


def _from_the_hub(name: str, filename: str) -> Path | None:
    try:
        return Path(hf_hub_download(name, filename))
    except RemoteEntryNotFoundError:
        return None
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        # The hub did not say whether there is such a file. A model that is in the cache loads all the same.
        if not any(isinstance(try_to_load_from_cache(name, f), str) for f in ("config.json", "adapter_config.json")):
            raise
        if try_to_load_from_cache(name, filename) is None and not is_offline_mode():
            warnings.warn(
                f"The hub did not say whether {name!r} has the file {filename} ({type(error).__name__}), so the "
                "cached model is used without it. If the cache has the whole model, set HF_HUB_OFFLINE=1.",
                stacklevel=1,
            )
        return None


def _load(auto_class: Any, name: str, **options: Any) -> Any:
    with _refusing(name, "transformers says"):
        return auto_class.from_pretrained(_located(name), trust_remote_code=False, **options)


@contextmanager
def _refusing(name: str, source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split()) or repr(error)
        raise ValueError(
            f"model={name!r} cannot be loaded. Give the hub name or the folder of a causal LM, or {TINY!r}. "
            f"{source}: {cause:.400}"
        ) from error
