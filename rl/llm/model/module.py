"""A Hugging Face causal LM as an `RLModule`."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from rl.core.rl_module.rl_module import Columnar, RLModule
from rl.core.rl_module.spec import Blueprint
from rl.data.columns import Columns
from rl.llm.model import pretrained
from rl.llm.model.attention import IMPLEMENTATION, Layout, SharedPrefixes, flat_attention
from rl.llm.model.columns import POSITIONS, TOKENS
from rl.llm.model.cpu_linear import use_onednn
from rl.llm.model.log_probs import log_probs_and_entropies
from rl.llm.model.progress_bars import quietly
from rl.llm.model.sharding import placed_like, whole

# The module learns its vocabulary from the model, so its spaces say nothing.
NO_SPACE: gym.Space = gym.spaces.Discrete(1)
ENTROPY = "entropy"


class CausalLMModule(RLModule):
    """Its `model_config` has `model`, and may have `dtype`, `lora_rank`, `lora_alpha` and `lora_targets`.

    Its weights are the trained ones alone: with LoRA, the adapters. They stay float32 whatever the `dtype` of the
    arithmetic, because bfloat16 would round small updates away.
    """

    def setup(self) -> None:
        options = self.model_config
        self.dtype: torch.dtype = getattr(torch, options.get("dtype", "float32"))
        self.has_lora = bool(options.get("lora_rank"))
        self.source = pretrained.ModelSource.of(options)
        self.model: Any = pretrained.load_model(self.source, self.dtype if self.has_lora else torch.float32)
        self._use_flat_attention()
        if self.has_lora:
            from peft import LoraConfig, get_peft_model

            rank, targets = options["lora_rank"], options.get("lora_targets") or "all-linear"
            lora = LoraConfig(r=rank, lora_alpha=options.get("lora_alpha") or 2 * rank, target_modules=targets)
            self.model = get_peft_model(self.model, lora)
        use_onednn(self.model)
        self._trained = {name for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    def forward(self, layout: Layout, rows: Tensor) -> Tensor:
        """The float32 logits that follow the layout's tokens at `rows`. No others are computed."""
        inputs = {"input_ids": layout.tokens[None], "position_ids": layout.positions[None]}
        logits: Tensor = self.model(**inputs, layout=layout, logits_to_keep=rows, use_cache=False).logits[0]
        return logits.float()

    def _forward_train(self, batch: Columnar, temperature: float = 1.0, **kwargs: Any) -> Columnar:
        """The log-prob and the entropy at each of the batch's sampled tokens, in their order."""
        device = batch[TOKENS].device
        tokens, positions, mask = (batch[name].cpu().numpy() for name in (TOKENS, POSITIONS, Columns.LOSS_MASK))
        layout = SharedPrefixes(np.split(tokens, np.flatnonzero(positions == 0)[1:]), device)
        before = np.concatenate(layout.rows)[np.flatnonzero(mask) - 1]
        rows, row_of = (torch.from_numpy(array).to(device) for array in np.unique(before, return_inverse=True))
        with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
            logits = self(layout, rows)
        logits = logits if temperature == 1 else logits / temperature
        chosen = row_of * logits.shape[1] + batch[TOKENS][batch[Columns.LOSS_MASK]]
        logp, entropy = log_probs_and_entropies(logits, chosen, kwargs.get("entropy_gradient", False))
        return {Columns.ACTION_LOGP: logp, ENTROPY: entropy[row_of]}

    def state_dict(self, *args: Any, keep_vars: bool = False, **kwargs: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return {
            name: p if keep_vars else p.detach() for name, p in self.model.named_parameters() if name in self._trained
        }

    def get_state(self) -> dict[str, Tensor]:
        return {name: whole(value).to("cpu", copy=True) for name, value in self.state_dict().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, own in self.state_dict().items():
            own.copy_(placed_like(torch.as_tensor(state[name]), own))

    def for_inference(self) -> "CausalLMModule":
        """Bring the weights themselves to `dtype`, and leave buffers such as rotary frequencies as they are."""
        for parameter in self.parameters():
            parameter.data = parameter.data.to(self.dtype)
        return self.eval()

    def without_adapters(self) -> Any:
        """A context in which the LoRA adapters add nothing. Disabling them would also freeze them, which FSDP minds."""
        from peft.helpers import rescale_adapter_scale

        return rescale_adapter_scale(self.model, 0.0)

    def twin(self) -> "CausalLMModule":
        """A copy that shares the weights that are never trained."""
        return copy.deepcopy(self, {id(p): p for name, p in self.model.named_parameters() if name not in self._trained})

    def to_transformers(self) -> Any:
        """A copy as an ordinary transformers model, with any LoRA adapters merged in."""
        return _plain(copy.deepcopy(self.model))

    def export(self, folder: Path) -> None:
        """Write what `AutoModelForCausalLM.from_pretrained` loads. The module cannot be used afterwards."""
        name = self.model_config["model"]
        with quietly():
            if self.has_lora and not pretrained.adapter_base(self.source):
                self.model.peft_config["default"].base_model_name_or_path = name
                self.model.save_pretrained(folder / "adapter", save_embedding_layers=False)
            _plain(self.model).save_pretrained(folder)

    def _use_flat_attention(self) -> None:
        """Switch to it, and check on a few tokens that this changes nothing: it would in a recurrent layer."""
        AttentionInterface.register(IMPLEMENTATION, flat_attention)
        probe = np.array([[5, 6, 7, 8], [5, 9, 10, 11]])
        layout = SharedPrefixes(list(probe), torch.device("cpu"))
        try:
            with torch.no_grad():
                plain = self.model(input_ids=torch.from_numpy(probe[1:]), use_cache=False).logits[0].float()
                self.model.set_attn_implementation(IMPLEMENTATION)
                flat = self(layout, torch.from_numpy(layout.rows[1]))
            if (flat - plain).norm() > (1e-3 if self.model.dtype == torch.float32 else 0.1) * plain.norm():
                raise ValueError("it mixes tokens outside of attention")
        except (ValueError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"model={self.model_config['model']!r} cannot run on flat tokens: {error}. Choose a model whose "
                "layers are all plain or sliding-window attention, such as Llama, Qwen, Mistral or GPT-2."
            ) from error


def export_model(blueprint: Blueprint, weights: Any, folder: Path) -> None:
    """Write the model with a version's weights. It takes the memory of one more model.

    The learner's own would not do: it may be sharded or on another machine, and merging adapters uses a model up.
    """
    module = blueprint.build()
    assert isinstance(module, CausalLMModule)
    weights.load(into=module.state_dict())
    module.export(folder)


def _plain(model: Any) -> Any:
    model = model.merge_and_unload() if hasattr(model, "merge_and_unload") else model
    model.set_attn_implementation("sdpa")
    use_onednn(model, False)
    return model
