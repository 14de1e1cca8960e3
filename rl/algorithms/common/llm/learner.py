"""The learner of a language model: micro-batches, the reductions, and FSDP2 over several learners."""

import contextlib
import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rl.algorithms.common.llm.saved import SHARDS, weights_prefix
from rl.core.learner import Learner, calls
from rl.core.learner.minibatches import DeviceBatch
from rl.core.learner.norms import Norm
from rl.core.learner.settings import Settings
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.spec import Blueprint
from rl.data import tree
from rl.data.columns import Columns
from rl.llm.model import shard_files
from rl.llm.model.columns import EPISODE_TOKENS
from rl.llm.model.module import CausalLMModule
from rl.llm.model.sharding import placed_like, whole
from rl.llm.rollout import micro_batches
from rl.runtime.process_group import GroupPlace
from rl.weights.layout import is_sharded

logger = logging.getLogger(__name__)
# Set while a rank that torchrun has started builds its learner, which then joins the others before it has weights.
TORCHRUN_PLACE = ContextVar[GroupPlace | None]("torchrun_place", default=None)


class LLMLearner(Learner):
    """An algorithm subclasses it and defines `token_losses`. A batch has a row per token, as `to_batch` makes it."""

    module: dict[str, CausalLMModule]  # type: ignore[assignment]

    def token_losses(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> dict[str, Tensor]:
        """By result key, a value per sampled token of a micro-batch. `total_loss` is the one that is minimised.

        `batch` and `fwd_out` hold the sampled tokens alone. Keys that end in `_loss` are reported under the loss's
        reduction, and the others as means over the tokens.
        """
        raise NotImplementedError(f"{type(self).__name__} must define token_losses().")

    def forward(self, module_id: str, micro_batch: Columnar) -> Columnar:
        """The `fwd_out` of `token_losses`, from whole sequences."""
        return self.module[module_id].forward_train(micro_batch)

    def needs_reference(self, config: Any) -> bool:
        """Whether the loss calls `reference_logp`."""
        return False

    def reference_logp(self, module_id: str, micro_batch: Columnar, temperature: float = 1.0) -> Tensor:
        """Of the sampled tokens under the model as it was loaded: with LoRA the base model, and else a frozen copy."""
        module, frozen = self.module[module_id], self.references.get(module_id)
        with torch.no_grad(), contextlib.nullcontext() if frozen else module.without_adapters():
            logp: Tensor = (frozen or module).forward_train(micro_batch, temperature=temperature)[Columns.ACTION_LOGP]
        return logp

    def frozen_model(self, blueprint: Blueprint) -> CausalLMModule:
        """Another model, such as a teacher, whole on this learner's device."""
        module = blueprint.build()
        assert isinstance(module, CausalLMModule)
        return module.for_inference().requires_grad_(False).to(self.device)

    def build(self) -> None:
        self.references: dict[str, CausalLMModule] = {}
        self._shards_are_saved, place = False, TORCHRUN_PLACE.get()
        self._will_shard = self.config.num_learners > 1 or place is not None
        super().build()
        if place:
            calls.join(self, place)

    def add_module(self, module_id: str, blueprint: Blueprint, config: Settings) -> None:
        if type(self).compute_loss_for_module is not Learner.compute_loss_for_module:
            raise TypeError(f"{type(self).__name__} never calls compute_loss_for_module. Override token_losses.")
        if deferred := self._will_shard and self.peers.size == 1:
            blueprint = replace(blueprint, model_config={**blueprint.model_config, "deferred": True})
        super().add_module(module_id, blueprint, config)
        module = self.module[module_id]
        if self.needs_reference(config) and not module.adapters_can_vanish:
            reference: Any = blueprint.build(0) if deferred else module.twin()
            self.references[module_id] = reference.requires_grad_(False)
        if config.gradient_checkpointing:
            module.model.activation_checkpointing_enable()
        if module.why_plain:
            logger.warning(
                "model=%r runs on transformers' own forward pass, which is slower than on flat tokens: %s.",
                module.source.name,
                module.why_plain,
            )

    def configure_optimizers_for_module(self, module_id: str, config: Any) -> None:
        trained = [parameter for parameter in self.get_parameters(self.module[module_id]) if parameter.requires_grad]
        optimizer = torch.optim.AdamW(trained, weight_decay=config.weight_decay, fused=True)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, lr_or_lr_schedule=config.lr)

    def after_peers_joined(self) -> None:
        for module_id, module in self.module.items():
            module.shard(self.device)
            self.optimizers[module_id] = {}  # They held the weights from before the sharding.
            self.configure_optimizers_for_module(module_id=module_id, config=self.module_configs[module_id])
        for reference in self.references.values():
            reference.shard(self.device)

    def num_minibatches(self, config: Any, rows: int) -> int:
        return int(config.num_minibatches)

    def minibatches(self, config: Any, data: DeviceBatch, count: int) -> Iterator[tuple[Columnar, int]]:
        return micro_batches.minibatches(data.columns, count, self._rng if config.shuffle_batch_per_epoch else None)

    def accumulate_gradients(self, module_id: str, minibatch: Columnar) -> None:
        """The reduction covers the minibatch on all learners, so the gradient does not depend on how it is cut."""
        config, sums = self.module_configs[module_id], Counter[str]()
        budget, is_flat = config.max_tokens_per_micro_batch, self.module[module_id].is_flat
        pieces = micro_batches.by_budget(minibatch, budget, is_flat) if minibatch else []
        shares = [1 / piece[EPISODE_TOKENS][piece[Columns.LOSS_MASK]].double() for piece in pieces]
        own = [len(pieces) * (rank == self.peers.rank) for rank in range(self.peers.size)]
        tokens, episodes, *counts = self.peers.sum(sum(map(len, shares)), sum(s.sum().item() for s in shares), *own)
        length = config.fixed_length or vars(config).get("max_new_tokens", config.max_total_len)
        divisor = {"token-mean": tokens, "seq-mean": episodes, "fixed-length": episodes * length}
        for index in range(int(max(counts))):
            # Sharded layers are gathered by all learners together, so one that has run out passes a blank through.
            piece = pieces[index] if index < len(pieces) else micro_batches.blank(self.device)
            sampled = {name: column[piece[Columns.LOSS_MASK]] for name, column in piece.items()}
            fwd_out = self.forward(module_id, piece)
            terms = self.token_losses(module_id=module_id, config=config, batch=sampled, fwd_out=fwd_out)
            weights = 1 / sampled[EPISODE_TOKENS] if config.loss_reduce_mode == "seq-mean" else 1.0
            weights = weights * (index < len(pieces)) / divisor[config.loss_reduce_mode]
            ((terms["total_loss"] * weights).sum() * self.peers.size).backward()  # FSDP averages over the learners.
            for name, term in terms.items():
                share = weights if name.endswith("_loss") else (index < len(pieces)) / tokens
                sums[name] += (term.detach() * share).sum()  # type: ignore[assignment]
        for name, value in zip(sums, self.peers.sum(*map(float, sums.values()))):
            self.metrics.log_value((module_id, name), value, reduce="mean")

    def step_optimizers(self, module_id: str, parameters: Sequence[Tensor], rows: int) -> list[Norm]:
        if not rows:
            self.accumulate_gradients(module_id, {})
        norms = self.clip_and_step(module_id)
        for parameter in parameters:  # They are as large as the model, and of no use while it samples.
            parameter.grad = None
        return norms

    def weights_to_publish(self, module_id: str) -> Mapping[str, Tensor] | None:
        """Each learner's shards. Learners that torchrun started have no driver to join those, so each gives all."""
        module = self.module[module_id]
        return module.get_state() if self.peers.size > max(self.config.num_learners, 1) else module.state_dict()

    def save_shards(self, folder: Path) -> None:
        """Write this learner's part of the weights and of the optimisers."""
        if self.peers.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)
        self.peers.sum(0)  # The others wait for that.
        shard_files.save(self._large_tensors(), folder)

    def leave_out_shards(self) -> None:
        """Of the next `get_state`."""
        self._shards_are_saved = True

    def get_state(self) -> dict[str, Any]:
        if self._shards_are_saved:
            self._shards_are_saved = False
            with self._without_large_tensors():
                return super().get_state()
        state = super().get_state()
        for own in state["optimizers"].values():
            for saved in own.values():
                saved["state"] = tree.tree_map(lambda tensor: whole(tensor).cpu(), saved["state"])
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        if SHARDS in state:
            return self._load_shards(state, Path(state[SHARDS]["path"]))

        def sharded(saved: Mapping[str, Any], like: Sequence[Tensor]) -> dict[str, Any]:
            by_index = {i: {k: placed_like(v, like[i]) for k, v in own.items()} for i, own in saved["state"].items()}
            return {**saved, "state": by_index}

        optimizers = {
            key: {
                name: sharded(own[name], self.optimizers[key][name].parameters)
                for name in own.keys() & self.optimizers[key]
            }
            for key, own in state["optimizers"].items()
        }
        super().set_state({**state, "optimizers": optimizers})

    def _load_shards(self, state: Mapping[str, Any], folder: Path) -> None:
        super().set_state({**state, "modules": {}})
        for key, own in self.optimizers.items():
            for name, managed in own.items():
                if name in state["optimizers"][key]:
                    managed.set_state(state["optimizers"][key][name])
                managed.follow_schedule(self.timestep)
                for place in shard_files.outlines(folder, f"{key}/optimizers/{name}/"):
                    index, _, kind = place.partition("/")
                    parameter = managed.parameters[int(index)]
                    managed.optimizer.state[parameter][kind] = torch.zeros_like(parameter)
        shard_files.load(self._large_tensors(), folder)

    def _large_tensors(self) -> dict[str, Tensor]:
        """The trained weights, and what the optimisers keep for each of their entries."""
        found = {weights_prefix(key) + n: own for key, m in self.module.items() for n, own in m.state_dict().items()}
        for key, own in self.optimizers.items():
            for name, managed in own.items():
                for index, parameter in enumerate(managed.parameters):
                    for kind, value in managed.optimizer.state.get(parameter, {}).items():
                        if is_sharded(value) or (self.peers.size == 1 and getattr(value, "ndim", 0) > 0):
                            found[f"{key}/optimizers/{name}/{index}/{kind}"] = value
        return found

    @contextlib.contextmanager
    def _without_large_tensors(self) -> Iterator[None]:
        """So that the usual state neither gathers nor copies them."""
        optimizers = [managed.optimizer for own in self.optimizers.values() for managed in own.values()]
        modules, states = self.module, [optimizer.state for optimizer in optimizers]
        self.module = {}
        for optimizer, state in zip(optimizers, states):
            optimizer.state = {p: {k: v for k, v in own.items() if not is_sharded(v)} for p, own in state.items()}  # type: ignore[assignment]
        try:
            yield
        finally:
            self.module = modules
            for optimizer, state in zip(optimizers, states):
                optimizer.state = state
