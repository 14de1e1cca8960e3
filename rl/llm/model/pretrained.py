"""Loading a Hugging Face model and what goes with it, from a hub name or a folder."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download, is_offline_mode, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError
from safetensors import safe_open

from rl.llm.model.progress_bars import quietly
from rl.llm.model.tiny import TINY, default_tiny_model


class TrustRemoteCode:
    """In a `model_config`, it lets a model's own code run. A checkpoint can hold True without being trusted."""


@dataclass(frozen=True)
class ModelSource:
    """Where a model is. `tokenizer` is another place for that, and `setting` is what errors call the name."""

    name: str
    revision: str | None = None
    trust_remote_code: bool = False
    tokenizer: str | None = None
    setting: str = "model"

    @staticmethod
    def of(options: "str | ModelSource | Mapping[str, Any]") -> "ModelSource":
        """From a name alone, or from a module's `model_config`."""
        if not isinstance(options, Mapping):
            return ModelSource(options) if isinstance(options, str) else options
        trusted = options.get("trust_remote_code") is TrustRemoteCode
        return ModelSource(options["model"], options.get("revision"), trusted, options.get("tokenizer"))


def load_model(source: str | ModelSource, dtype: torch.dtype | str) -> Any:
    """The causal LM, or the multimodal model that holds one. A LoRA adapter is merged into its base model.

    It has no dropout, which would make the trainer's log-probs differ from the sampler's.
    """
    if base := adapter_base(source := ModelSource.of(source)):
        from peft import PeftModel

        adapted = PeftModel.from_pretrained(
            load_model(base, torch.float32), _located(source.name), revision=source.revision
        )
        merged = adapted.merge_and_unload().requires_grad_()
        for parameter in merged.parameters() if isinstance(dtype, torch.dtype) else ():
            parameter.data = parameter.data.to(dtype)
        return merged
    config = load_config(source)
    for part in (config, config.get_text_config()):
        for key, value in part.to_dict().items():
            if re.search("dropout|pdrop", key) and isinstance(value, float):
                setattr(part, key, 0.0)
    is_text = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    has_text = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    kind = transformers.AutoModelForImageTextToText if has_text and not is_text else transformers.AutoModelForCausalLM
    # PyTorch's attention cannot cap its logits, and transformers then leaves the cap out without a word.
    capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    with quietly():
        return _load(kind, source, config=config, dtype=dtype, **({"attn_implementation": "eager"} if capped else {}))


def load_classifier(source: ModelSource) -> Any:
    with quietly():
        model, report = _load(transformers.AutoModelForSequenceClassification, source, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise ValueError(
            f"{source.setting} names {source.name!r}, which has no weights for {missing[0]}, so its scores would be "
            "random. Give a trained sequence classifier."
        )
    return model


def load_config(source: str | ModelSource) -> Any:
    return _load(transformers.AutoConfig, adapter_base(source) or ModelSource.of(source))


def load_tokenizer(source: str | ModelSource) -> Any:
    if (source := ModelSource.of(source)).tokenizer:
        source = ModelSource(source.tokenizer, None, source.trust_remote_code, setting="tokenizer")
    elif (base := adapter_base(source)) and _read_json(source, "tokenizer_config.json") is None:
        source = base
    tokenizer = _load(transformers.AutoTokenizer, source)
    if not tokenizer.chat_template:  # A multimodal model may keep it among its processor's files.
        tokenizer.chat_template = (_read_json(source, "chat_template.json") or {}).get("chat_template")
    return tokenizer


def end_ids(source: str | ModelSource, tokenizer: Any) -> frozenset[int]:
    """Every token that ends a reply. The tokenizer knows one, and the generation config may know others."""
    config = _read_json(source := ModelSource.of(source), "generation_config.json")
    if config is None and (base := adapter_base(source)):
        config = _read_json(base, "generation_config.json")
    listed = (config or {}).get("eos_token_id")
    return frozenset([tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])]) - {None}


def adapter_base(source: str | ModelSource) -> ModelSource | None:
    """The base model, if `source` is a peft adapter."""
    config = _read_json(source := ModelSource.of(source), "adapter_config.json")
    return (
        None
        if config is None
        else replace(source, name=config["base_model_name_or_path"], revision=config.get("revision"))
    )


def fingerprint(source: ModelSource) -> str | None:
    """It tells models apart by a few values of each tensor, wherever they lie. None if there are no safetensors."""
    folder, base = Path(_located(source.name)), adapter_base(source)
    if not folder.is_dir():
        cached = try_to_load_from_cache(
            source.name, "adapter_config.json" if base else "config.json", revision=source.revision
        )
        if not isinstance(cached, str):
            return None
        folder = Path(cached).parent
    samples: dict[str, Any] = {}
    for path in folder.glob("adapter_model.safetensors" if base else "model*.safetensors"):
        with safe_open(path, "pt") as file:
            samples |= {name: file.get_tensor(name).flatten()[:16].float().tolist() for name in file.keys()}  # noqa: SIM118
    described = json.dumps([base and fingerprint(base), samples], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest() if samples else None


def _located(name: str) -> str:
    return default_tiny_model().name if name == TINY else str(Path(name).expanduser()) if name[:1] == "~" else name


def _read_json(source: ModelSource, filename: str) -> Any:
    """The content of a file that a model may lack, or None if it does. One that cannot be read is an error."""
    with _refusing(source, f"Reading its {filename} failed"):
        if (folder := Path(_located(source.name))).is_dir():
            path = folder / filename if os.path.lexists(folder / filename) else None  # A broken link is there.
        else:
            path = _from_the_hub(source.name, filename, source.revision)
        return json.loads(path.read_bytes()) if path else None


def _from_the_hub(name: str, filename: str, revision: str | None) -> Path | None:
    version: dict[str, Any] = {"revision": revision} if revision else {}
    try:
        return Path(hf_hub_download(name, filename, **version))
    except RemoteEntryNotFoundError:
        return None
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        # The hub did not say whether there is such a file. A model that is in the cache loads all the same.
        if not any(
            isinstance(try_to_load_from_cache(name, f, **version), str) for f in ("config.json", "adapter_config.json")
        ):
            raise
        if try_to_load_from_cache(name, filename, **version) is None and not is_offline_mode():
            warnings.warn(
                f"The hub did not say whether {name!r} has the file {filename} ({type(error).__name__}), so the "
                "cached model is used without it. If the cache has the whole model, set HF_HUB_OFFLINE=1.",
                stacklevel=1,
            )
        return None


def _load(auto_class: Any, source: ModelSource, **options: Any) -> Any:
    if source.revision and Path(_located(source.name)).is_dir():
        raise ValueError(
            f"revision={source.revision!r} names a version on the hub, but the model is a folder. Drop it."
        )
    options |= {"revision": source.revision} if source.revision else {}
    with _refusing(source, "transformers says"):
        return auto_class.from_pretrained(_located(source.name), trust_remote_code=source.trust_remote_code, **options)


@contextmanager
def _refusing(source: ModelSource, teller: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split()) or repr(error)
        cure = f"Give the hub name or the folder of a causal LM, or {TINY!r}."
        if source.setting != "model":
            cure = "Give its hub name or its folder."
        elif "trust_remote_code" in cause:
            cure = "It has code of its own. If you trust that, set rl_module(trust_remote_code=True)."
        raise ValueError(f"{source.setting}={source.name!r} cannot be loaded. {cure} {teller}: {cause:.400}") from error
