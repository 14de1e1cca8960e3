"""A model or a tokenizer that the user has loaded, as a folder: generators and learners each load their own copy."""

import atexit
import copy
import os
import shutil
import tempfile
from typing import Any

from rl.llm.model import pretrained
from rl.llm.model.progress_bars import quietly


def is_loaded(value: Any) -> bool:
    return hasattr(value, "save_pretrained")


def as_folder(model: Any, tokenizer: Any, trust_remote_code: bool) -> str:
    """It lasts as long as the process. Adapters are merged in. The default tokenizer is at the model's origin."""
    if not is_loaded(tokenizer):
        if not (origin := tokenizer or model.name_or_path):
            raise ValueError(
                "The model was not loaded from anywhere, so its tokenizer is unknown. Set rl_module(tokenizer=...)."
            )
        source = pretrained.ModelSource(os.fspath(origin), None, trust_remote_code, setting="tokenizer")
        tokenizer = pretrained.load_tokenizer(source)
    folder = tokenizer_folder(tokenizer)
    with quietly():
        is_adapted = hasattr(model, "merge_and_unload")
        (copy.deepcopy(model).float().merge_and_unload() if is_adapted else model).save_pretrained(folder)
    return folder


def tokenizer_folder(tokenizer: Any) -> str:
    folder = tempfile.mkdtemp(prefix="rl-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    tokenizer.save_pretrained(folder)
    return folder
