"""A sequence classifier as a reward function."""

import os
import threading
from typing import Any

import torch

from rl.llm.model import pretrained
from rl.llm.model.pretrained import ModelSource


class RewardModel:
    """Scores each prompt with its completion by the one logit of `model`: a hub name, a folder or a loaded model."""

    def __init__(self, model: Any) -> None:
        is_loaded = isinstance(model, torch.nn.Module)
        source = ModelSource(model.name_or_path if is_loaded else os.fspath(model), setting="reward_funcs")
        self._model = (model if is_loaded else pretrained.load_classifier(source)).eval()
        self._tokenizer, self._lock = pretrained.load_tokenizer(source), threading.Lock()
        self.__name__ = os.path.basename(source.name.rstrip("/"))
        if self._model.config.num_labels != 1:
            raise ValueError(
                f"The reward model {source.name!r} has {self._model.config.num_labels} labels. Give one that has 1."
            )

    def __call__(self, prompts: list[Any], completions: list[Any]) -> list[float]:
        """Each goes through alone, since many such models have no padding token."""
        with self._lock, torch.inference_mode():
            inputs = [torch.tensor([self._ids(*pair)], device=self._model.device) for pair in zip(prompts, completions)]
            return [self._model(input_ids=ids).logits[0, 0].item() for ids in inputs]

    def _ids(self, prompt: Any, completion: Any) -> list[int]:
        if isinstance(prompt, str):
            return list(self._tokenizer.encode(prompt + completion))
        text = self._tokenizer.apply_chat_template([*prompt, *completion], tokenize=False)
        return list(self._tokenizer.encode(text, add_special_tokens=False))
