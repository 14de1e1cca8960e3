"""A Hugging Face causal LM as an `RLModule`."""

import copy
import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from rl.core.rl_module.rl_module import Columnar, RLModule
from rl.core.rl_module.spec import Blueprint
from rl.data.columns import Columns
from rl.llm.model import adapters, pretrained, sharding
from rl.llm.model.architectures import RopeSwitches, why_not_flat
from rl.llm.model.attention import IMPLEMENTATION, Layout, SharedPrefixes, flat_attention, padded
from rl.llm.model.columns import POSITIONS, TOKENS
from rl.llm.model.cpu_linear import use_onednn
from rl.llm.model.head import AfterHead, hidden_states
from rl.llm.model.log_probs import PerChunk, token_statistics
from rl.llm.model.progress_bars import quietly

# The module learns its vocabulary from the model, so its spaces say nothing.
NO_SPACE: gym.Space = gym.spaces.Discrete(1)
ENTROPY, PER_CHUNK = "entropy", "per_chunk"
PROBE = [[5, 6, 7, 8], [5, 9, 10, 11]]


class CausalLMModule(RLModule):
    """Its `model_config` has `model`, and may have the other settings of `rl_module` and `max_total_len`.

    Its weights are the trained ones alone: with LoRA, the adapters. They stay float32 whatever the `dtype` of the
    arithmetic, because bfloat16 would round small updates away. With `deferred`, it has none until `shard`.

    A model that `is_flat` computes a shared prefix once. Any other runs as it does in transformers, and
    `why_plain` says why.
    """

    def setup(self) -> None:
        options = self.model_config
        self.source, self.dtype = pretrained.ModelSource.of(options), getattr(torch, options.get("dtype", "float32"))
        self.has_lora = bool(options.get("lora_rank") or options.get("peft_config"))
        dtype = self.dtype if self.has_lora else torch.float32
        # Converting would read all weights. In the type of their files, they stay there until they are used.
        converts_later = options.get("deferred") and dtype == torch.float32
        self.model: Any = pretrained.load_model(self.source, "auto" if converts_later else dtype)
        self.why_plain = why_not_flat(self.model, options.get("max_total_len", math.inf))
        self.rope_switches, self._own_attention = (
            RopeSwitches.of(self.model.config),
            self.model.config._attn_implementation,
        )
        self._arguments = set(inspect.signature(self.model.forward).parameters)
        if self.has_lora:
            self.model = adapters.with_adapters(self.model, options)
        self.adapters_can_vanish = self.has_lora and adapters.can_vanish(self.model)
        use_onednn(self.model.eval())
        self._trained = {name for name, parameter in self.model.named_parameters() if parameter.requires_grad}
        self._is_sharded, self._deferred = False, None
        if options.get("deferred"):
            self._deferred = sharding.Deferred(self, dtype if converts_later else None)
        else:
            self._probe()

    @property
    def is_flat(self) -> bool:
        return self.why_plain is None

    def shard(self, device: torch.device) -> None:
        """Keep only this learner's part of the weights. All learners must call it."""
        sharding.shard(self, device)
        self._is_sharded, deferred, self._deferred = True, self._deferred, None
        if deferred:
            deferred.fill(self, device)
            self(self._probe)

    def forward(self, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run `work`. A sharded module has its embeddings and its head only within this call."""
        return work(*args, **kwargs)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        return self if self._deferred else super().to(*args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        """Only gradient checkpointing is told. Dropout and a router's noise would make log-probs random."""
        self.training = mode
        for layer in self.model.modules():
            layer.training = mode and getattr(layer, "gradient_checkpointing", False) is True
        return self

    def flat_logits(self, layout: Layout, rows: Tensor) -> Tensor:
        """The float32 logits that follow the layout's tokens at `rows`. No others are computed."""
        logits: Tensor = self.model(**_flat_inputs(layout, rows)).logits[0]
        return logits.float()

    def plain_step(self, ids: Tensor, start: int, **cache: Any) -> Any:
        """The model's output for `ids`, which stand from position `start` on, with at least the last logits."""
        positions = torch.arange(start, start + ids.shape[1], device=ids.device).expand_as(ids)
        wanted = {"position_ids": positions, "logits_to_keep": 1}
        return self.model(input_ids=ids, **cache, **{k: v for k, v in wanted.items() if k in self._arguments})

    def agree(self, logits: Tensor, expected: Tensor) -> bool:
        """Whether only rounding lies between them."""
        is_exact = all(parameter.dtype == torch.float32 for parameter in self.parameters())
        return bool((logits - expected).norm() <= (1e-3 if is_exact else 0.1) * expected.norm())

    def _forward_train(self, batch: Columnar, temperature: float = 1.0, **kwargs: Any) -> Columnar:
        """The log-prob and the entropy at each of the batch's sampled tokens, in their order.

        With `per_chunk`, a `PerChunk` of the logits after the temperature, also its value at each.
        """
        how = temperature, kwargs.get("entropy_gradient", False), kwargs.get(PER_CHUNK)
        return dict(zip((Columns.ACTION_LOGP, ENTROPY, PER_CHUNK), self(self._statistics, batch, *how)))

    def logits_of(self, batch: Columnar) -> Callable[[Tensor], Tensor]:
        """For a teacher that is not sharded: from indices of the batch's sampled tokens to the logits before them."""
        with torch.no_grad():
            hidden, row_of = self._hidden(batch)
        return torch.no_grad()(lambda which: self._logits(hidden[row_of[which]]))

    def state_dict(self, *args: Any, keep_vars: bool = False, **kwargs: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return {
            name: p if keep_vars else p.detach() for name, p in self.model.named_parameters() if name in self._trained
        }

    def get_state(self) -> dict[str, Tensor]:
        return {name: sharding.whole(value).to("cpu", copy=True) for name, value in self.state_dict().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, own in self.state_dict().items():
            own.copy_(sharding.placed_like(torch.as_tensor(state[name]), own))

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
        """A copy as an ordinary float32 transformers model, with any LoRA adapters merged in."""
        return self._ordinary(copy.deepcopy(self.model))

    def export(self, folder: Path, end_ids: Collection[int] = ()) -> None:
        """Write what `from_pretrained` loads, to stop at `end_ids` too. The module cannot be used afterwards."""
        with quietly():
            if self.has_lora and not pretrained.adapter_base(self.source):
                lora = self.model.peft_config["default"]
                lora.base_model_name_or_path, lora.revision = self.source.name, self.source.revision
                self.model.save_pretrained(folder / "adapter", save_embedding_layers=False)
            model = self._ordinary(self.model)
            listed = model.generation_config.eos_token_id
            listed = listed if isinstance(listed, list) else [] if listed is None else [listed]
            if missing := sorted(set(end_ids) - set(listed)):
                model.generation_config.eos_token_id = [*listed, *missing]
            model.save_pretrained(folder)

    def _statistics(
        self, batch: Columnar, temperature: float, entropy_gradient: bool, per_chunk: PerChunk | None
    ) -> list[Tensor]:
        def to_logits(hidden: Tensor) -> Tensor:
            logits = self._logits(hidden)
            return logits if temperature == 1 else logits / temperature

        hidden, row_of = self._hidden(batch)
        vocabulary = self._after_head.width if self._after_head else hidden.shape[1]
        sampled = batch[TOKENS][batch[Columns.LOSS_MASK]]
        return token_statistics(to_logits, vocabulary, hidden, row_of, sampled, entropy_gradient, per_chunk)

    def _hidden(self, batch: Columnar) -> tuple[Tensor, Tensor]:
        """The distinct states that precede the sampled tokens, and each token's row among them."""
        device = batch[TOKENS].device
        tokens, positions, mask = (batch[name].cpu().numpy() for name in (TOKENS, POSITIONS, Columns.LOSS_MASK))
        starts = np.flatnonzero(positions == 0)[1:]
        with self._precision(device):
            if not self.is_flat:
                return self._plain_hidden(np.split(tokens, starts), np.split(mask, starts), device)
            layout = SharedPrefixes(np.split(tokens, starts), device)
            before = np.concatenate(layout.rows)[np.flatnonzero(mask) - 1]
            rows, row_of = (torch.from_numpy(array).to(device) for array in np.unique(before, return_inverse=True))
            return self._up_to_head(**_flat_inputs(layout, rows))[0], row_of

    def _plain_hidden(
        self, sequences: Sequence[np.ndarray], masks: Sequence[np.ndarray], device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """A token is computed in a pass that treats its context as the sampler did. Padding comes last, unseen."""
        passes = defaultdict[float, dict[int, list[tuple[int, int]]]](dict)
        owners = [(number, at) for number, mask in enumerate(masks) for at in np.flatnonzero(mask).tolist()]
        for index, (number, at) in enumerate(owners):
            passes[self.rope_switches.regime(at)].setdefault(number, []).append((index, at))
        states, order = [], list[int]()
        for _, wanted in sorted(passes.items()):
            ids = torch.from_numpy(padded([sequences[number][: own[-1][1]] for number, own in wanted.items()])).to(
                device
            )
            rows = [row * ids.shape[1] + at - 1 for row, own in enumerate(wanted.values()) for _, at in own]
            hidden = self._up_to_head(input_ids=ids, use_cache=False).flatten(0, 1)
            states.append(hidden.index_select(0, torch.tensor(rows, device=device)))
            order += [index for own in wanted.values() for index, _ in own]
        if self._is_sharded and self.rope_switches != RopeSwitches():  # All learners gather a layer together.
            for _ in range(sharding.most_of_any_learner(len(passes)) - len(passes)):
                states.append(self._up_to_head(input_ids=ids[:1, :1], use_cache=False)[0, :0])
        return torch.cat(states), torch.tensor(order, device=device).argsort()

    def _up_to_head(self, **inputs: Any) -> Tensor:
        """A model that cannot be cut at its head gives its logits."""
        return hidden_states(self.model, **inputs) if self._after_head else self.model(**inputs).logits

    def _logits(self, hidden: Tensor) -> Tensor:
        if not self._after_head:
            return hidden.float()
        with self._precision(hidden.device):
            return self._after_head(self.model.get_output_embeddings()(hidden[None]).squeeze(0))

    def _precision(self, device: torch.device) -> Any:
        return torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32)

    @torch.no_grad()
    def _probe(self) -> None:
        """Find what follows the head, and switch to flat attention if a few tokens confirm that it changes nothing."""
        ids = torch.tensor(PROBE[1:], device=self.model.device)
        self._after_head = AfterHead.of(self.model, ids)
        if not self.is_flat:
            return
        AttentionInterface.register(IMPLEMENTATION, flat_attention)
        plain = self.model(input_ids=ids, use_cache=False).logits[0].float()
        layout = SharedPrefixes(list(np.array(PROBE)), ids.device)
        self.model.set_attn_implementation(IMPLEMENTATION)
        try:
            if not self.agree(self.flat_logits(layout, torch.from_numpy(layout.rows[1]).to(ids.device)), plain):
                self.why_plain = "it gives other logits there"
        except (ValueError, TypeError, RuntimeError) as error:
            self.why_plain = str(error)
        if not self.is_flat:
            self.model.set_attn_implementation(self._own_attention)

    def _ordinary(self, model: Any) -> Any:
        model = model.float().merge_and_unload() if self.has_lora else model  # Bfloat16 would round the update away.
        if self.is_flat:
            model.set_attn_implementation(self._own_attention)
        use_onednn(model, False)
        return model.eval()


def export_model(blueprint: Blueprint, weights: Any, folder: Path, end_ids: Collection[int] = ()) -> None:
    """Write the model in float32, with a version's weights. It takes the memory of one more model.

    The learner's own would not do: it may be sharded or on another machine, and merging adapters uses a model up.
    """
    module = replace(blueprint, model_config={**blueprint.model_config, "dtype": "float32"}).build()
    assert isinstance(module, CausalLMModule)
    weights.load(into=module.state_dict())
    module.export(folder, end_ids)


def _flat_inputs(layout: Layout, rows: Tensor) -> dict[str, Any]:
    inputs = {"input_ids": layout.tokens[None], "position_ids": layout.positions[None]}
    return {**inputs, "layout": layout, "logits_to_keep": rows, "use_cache": False}
