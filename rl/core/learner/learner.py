"""Modules, their optimisers, and the loop that trains them on a batch."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.core.learner.adam import Adam
from rl.core.learner.capture.compiler import StepCompiler
from rl.core.learner.epoch import Epoch
from rl.core.learner.minibatches import DeviceBatch
from rl.core.learner.norms import Norm, any_not_finite
from rl.core.learner.optimizers import DEFAULT_OPTIMIZER, ManagedOptimizer, schedulers_for
from rl.core.learner.peers import Peers
from rl.core.learner.settings import Settings
from rl.core.rl_module.rl_module import Columnar, RLModule, multiply_adds
from rl.core.rl_module.spec import Blueprint
from rl.data.batch import Batch
from rl.data.columns import DEFAULT_MODULE_ID
from rl.data.tensors import in_float32
from rl.errors import refuse_unknown_hooks, require_module, suggest
from rl.metrics import MetricsLogger
from rl.ops.schedules import Schedule
from rl.ops.seeding import derive_seed
from rl.runtime.devices import device_for
from rl.runtime.heap import keep_freed_memory
from rl.runtime.threads import threads_for
from rl.weights.flat import state_to_pack

STEPS_SAMPLED = "num_env_steps_sampled_lifetime"
_HOOKS = ("prepare_batch", "minibatches", "accumulate_gradients", "step_optimizers", "compute_loss_for_module")
_RLLIBS_HOOKS = (
    "compute_losses",
    "compute_gradients",
    "postprocess_gradients",
    "apply_gradients",
    "configure_optimizers",
)


class Learner:
    """An algorithm subclasses it and defines `compute_loss_for_module`. The other public steps can be replaced.

    Each module is trained on its own batch with its own optimisers. With several learners, each holds a shard.
    """

    # What a module must be for this learner to train it.
    module_class: type[RLModule] = RLModule
    # Columns that are brought to mean 0 and variance 1, over all learners' rows, after `prepare_batch`.
    standardized_columns: Sequence[str] = ()
    # Whether each of several learners gets all of a batch, and not a shard.
    takes_whole_batches = False
    # A subclass sets it to have its code compiled, and so promises that the code only computes with tensors.
    capturable = False
    # RLlib calls these, and we have other steps in their place.
    foreign_hooks: tuple[str, ...] = _RLLIBS_HOOKS

    def __init__(self, *, config: Settings, blueprints: Mapping[str, Blueprint], rank: int = 0) -> None:
        refuse_unknown_hooks(type(self), Learner, lambda name: name.startswith(self.foreign_hooks) or name in _HOOKS)
        keep_freed_memory()
        self.config, self._blueprints = config, blueprints
        self.device = device_for("num_gpus_per_learner", config.num_gpus_per_learner)
        self.peers, self.metrics = Peers(self.device), MetricsLogger()
        self.module: dict[str, RLModule] = {}
        self.module_configs: dict[str, Settings] = {}
        self.optimizers: dict[str, dict[str, ManagedOptimizer]] = {}
        self.timestep = 0
        self._rng = np.random.default_rng(derive_seed(config.seed, "learner", rank))
        # The modules of the running update, with this learner's rows in the last minibatch of each.
        self.updated: dict[str, int] = {}
        # True during a module's last minibatch, whose loss terms are the ones reported.
        self.is_last_minibatch = True
        self.compiler = StepCompiler(self)

    def build(self) -> None:
        """Make the modules and their optimisers."""
        for module_id, blueprint in self._blueprints.items():
            self.add_module(module_id, blueprint, self.config.get_config_for_module(module_id))

    def add_module(self, module_id: str, blueprint: Blueprint, config: Settings) -> None:
        """Build a module on the device and, if it has weights to train, its optimisers."""
        module = blueprint.build(derive_seed(config.seed, "module", module_id), self.device)
        if name := module.model_config.get("shared_encoder"):
            sharers = [other for other in self.module.values() if other.model_config.get("shared_encoder") == name]
            _share_encoder(module_id, module, sharers)
        self.module[module_id], self.module_configs[module_id], self.optimizers[module_id] = module, config, {}
        if any(parameter.requires_grad for parameter in module.parameters()):
            if not isinstance(module, self.module_class):
                raise TypeError(
                    f"{type(self).__name__} cannot train {module_id!r}, which is a {type(module).__name__}. "
                    f"Make its class a subclass of rl.{self.module_class.__name__}."
                )
            self.configure_optimizers_for_module(module_id=module_id, config=config)
            if config.torch_compile_learner:
                _compile(module, config)

    def remove_module(self, module_id: str) -> None:
        """Forget a module, its optimisers and its metrics."""
        for by_module in (self.module, self.module_configs, self.optimizers):
            by_module.pop(module_id, None)
        self.metrics.delete(module_id)
        self.compiler.forget(module_id)

    def configure_optimizers_for_module(self, module_id: str, config: Any) -> None:
        """Call `register_optimizer` for each of the module's optimisers. The default is one Adam."""
        optimizer = Adam(self.get_parameters(self.module[module_id]))
        self.register_optimizer(module_id=module_id, optimizer=optimizer, lr_or_lr_schedule=config.lr)

    def register_optimizer(
        self,
        *,
        module_id: str,
        optimizer: torch.optim.Optimizer,
        optimizer_name: str = DEFAULT_OPTIMIZER,
        params: Sequence[Tensor] | None = None,
        lr_or_lr_schedule: Schedule | None = None,
    ) -> None:
        """Have `optimizer` stepped after each of the module's minibatches. Without a rate, it keeps its own."""
        owner = f"optimiser {optimizer_name!r} of module {module_id!r}"
        if optimizer_name in self.optimizers[module_id]:
            raise ValueError(f"The {owner} is registered twice. Give the second an optimizer_name of its own.")
        factories = schedulers_for(self.module_configs[module_id].lr_schedulers, module_id, optimizer_name)
        managed = ManagedOptimizer(optimizer, lr_or_lr_schedule, factories, owner)
        if not set(map(id, params or ())) <= set(map(id, managed.parameters)):
            raise ValueError(f"params has tensors that the {owner} does not hold. Give it the same ones.")
        managed.follow_schedule(self.timestep)
        self.optimizers[module_id][optimizer_name] = managed

    def get_optimizer(self, module_id: str = DEFAULT_MODULE_ID, optimizer_name: str = DEFAULT_OPTIMIZER) -> Any:
        """The torch optimiser that was registered under these names."""
        require_module("module_id", module_id, self.module)
        known = self.optimizers[module_id]
        if optimizer_name not in known:
            raise ValueError(
                f"{module_id!r} has no optimiser {optimizer_name!r}.{suggest(optimizer_name, known, 'It has')}"
            )
        return known[optimizer_name].optimizer

    def get_parameters(self, module: RLModule) -> list[Tensor]:
        """The tensors that the default optimiser trains."""
        return list(module.parameters())

    def networks(self, module_id: str) -> list[RLModule]:
        """The module, and any other network that its loss runs."""
        return [self.module[module_id]]

    def trained_parameters(self, module_id: str) -> list[Tensor]:
        """The module's own, and any others that its optimisers hold."""
        held = [parameter for managed in self.optimizers[module_id].values() for parameter in managed.parameters]
        return list(dict.fromkeys([*self.module[module_id].parameters(), *held]))

    def update(self, batches: Mapping[str, Batch | None], timesteps: dict[str, int]) -> None:
        """Train each module on its batch. All learners get the same ids, with None where they have no rows."""
        self.timestep = timesteps.get(STEPS_SAMPLED, self.timestep)
        local = {module_id: len(batch or ()) for module_id, batch in batches.items()}
        total = {key: int(rows) for key, rows in zip(local, self.peers.sum(*local.values())) if rows}
        self.updated = dict.fromkeys(total, 0)
        self.before_gradient_based_update(timesteps=timesteps)
        for key, rows in self.train_modules(batches, total).items():
            self.peers.average_buffers(self.module[key], local[key])
            for managed in self.optimizers[key].values():
                managed.follow_schedule(self.timestep)
            self.metrics.log_value((key, "num_module_steps_trained"), rows, reduce="sum")
        self.after_gradient_based_update(timesteps=timesteps)
        for key in total:
            self.metrics.log_value((key, "compiled"), key in self.compiler.compiled, reduce="item")
            for name, managed in self.optimizers[key].items():
                self.metrics.log_value((key, f"{name}_learning_rate"), managed.lr, reduce="item")

    def train_modules(self, batches: Mapping[str, Batch | None], rows: Mapping[str, int]) -> dict[str, int]:
        """Run the epochs of each module in `rows`, which counts all learners' rows. Returns this learner's."""
        local, configs = {key: len(batches[key] or ()) for key in rows}, self.module_configs
        counts = {key: self.num_minibatches(configs[key], rows[key]) for key in rows}
        with threads_for(max((multiply_adds(self.module[key]) * local[key] / counts[key] for key in rows), default=0)):
            prepared = {key: self._prepare(key, batches[key]) for key in rows}
            stopped: set[str] = set()
            # Modules take turns by epoch, so that none is trained far ahead of one that shares its encoder.
            for epoch in range(max((configs[key].num_epochs for key in rows), default=0)):
                for key, data in prepared.items():
                    config, count = configs[key], counts[key]
                    if epoch < config.num_epochs and key not in stopped:
                        nothing: list[tuple[Columnar, int]] = [({}, 0)] * count
                        minibatches = self.minibatches(config, data, count) if data else nothing
                        last = min(count, data.units if data else 0) - 1
                        self.train_epoch(key, minibatches, last if epoch == config.num_epochs - 1 else None)
                        if self.should_stop_epochs(key, data, epoch + 1) and epoch < config.num_epochs - 1:
                            stopped.add(key)
                            self._end_update_early(key, data, count)
        return local

    def should_stop_epochs(self, module_id: str, data: DeviceBatch | None, epochs: int) -> bool:
        """Asked after each epoch: whether to leave out this update's other ones. All learners must agree."""
        return False

    def columns_to_standardize(self, config: Any) -> Sequence[str]:
        """`standardized_columns`, unless a module's settings have a say."""
        return self.standardized_columns

    def train_epoch(self, module_id: str, minibatches: Iterable[tuple[Columnar, int]], last: int | None) -> None:
        """A gradient step per minibatch, then the schedulers'. `last` indexes the update's last one, if it is here."""
        config, epoch = self.module_configs[module_id], Epoch(last)
        if left := self.compiler.take_steps(module_id, minibatches, epoch):
            self._take_eager_steps(module_id, left, epoch)
        self.compiler.count_steps(module_id, epoch.steps)
        for (name, managed), norm in zip(self.optimizers[module_id].items(), epoch.norms):
            if last is not None or config.lr_scheduler_interval == "epoch":
                managed.step_schedulers()
            self.metrics.log_value((module_id, f"gradients_{name}_global_norm"), norm, window=1)
        if self.peers.rank == 0:
            self.metrics.log_value((module_id, "num_non_finite_gradients_skipped"), epoch.skipped, reduce="sum")

    def prepare_batch(self, *, module_id: str, config: Any, batch: Batch, data: DeviceBatch) -> dict[str, np.ndarray]:
        """New columns that need whole segments, such as advantages. `data` is `batch` on the device."""
        return {}

    def num_minibatches(self, config: Any, rows: int) -> int:
        """Per epoch, given all learners' rows. A remainder is spread over them, and never trained on alone."""
        return max(1, round(rows / (config.minibatch_size * self.peers.size))) if config.minibatch_size else 1

    def minibatches(self, config: Any, data: DeviceBatch, count: int) -> Iterator[tuple[Columnar, int]]:
        """One epoch's `count` minibatches, each with its number of rows."""
        return data.split(count, self._rng if config.shuffle_batch_per_epoch else None)

    def accumulate_gradients(self, module_id: str, minibatch: Columnar) -> None:
        """Leave the gradient of the minibatch's mean loss in the parameters' `grad`."""
        config = self.module_configs[module_id]
        with self.precision():
            fwd_out = self.module[module_id].forward_train(minibatch)
            fwd_out = in_float32(fwd_out) if self.config.mixed_precision else fwd_out
            loss = self.compute_loss_for_module(module_id=module_id, config=config, batch=minibatch, fwd_out=fwd_out)
        loss.backward()
        if self.is_last_minibatch:
            self.metrics.log_value((module_id, "total_loss"), loss, window=1)

    def step_optimizers(self, module_id: str, parameters: Sequence[Tensor], rows: int) -> list[Norm]:
        """Average the gradients over the learners, clip them, and step unless one is not finite.

        Returns each optimiser's gradient norm. All learners call it, those with 0 `rows` in this minibatch too.
        """
        self.peers.average_gradients(parameters, rows)
        return self.clip_and_step(module_id)

    def clip_and_step(self, module_id: str) -> list[Norm]:
        """Clip each optimiser's gradients, and step all unless one is not finite. Returns their norms from before."""
        config, optimizers = self.module_configs[module_id], self.optimizers[module_id].values()
        norms = [managed.clip(config.grad_clip, config.grad_clip_by) for managed in optimizers]
        skip = any_not_finite(norms)
        for managed in optimizers:
            managed.step(skip)
        return norms

    def precision(self) -> AbstractContextManager[Any]:
        """The context of a training pass and its loss: bfloat16 autocast if `mixed_precision` is set."""
        return torch.autocast(self.device.type, torch.bfloat16) if self.config.mixed_precision else nullcontext()

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        """The mean loss of one minibatch. `fwd_out` is the module's `forward_train(batch)`."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_loss_for_module().")

    def before_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        """Called once per update, before any batch is prepared."""

    def after_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        """Called once per update, after the last epoch. `self.updated` lists the modules that were trained."""

    def after_optimizer_step(self, module_id: str) -> None:
        """The last part of each gradient step, in which a target network can follow."""

    def after_peers_joined(self) -> None:
        """Called once, after `build`, when there are several learners and they can reach each other."""

    def weights_to_publish(self, module_id: str) -> Mapping[str, Tensor] | None:
        """This learner's part of a module's next version: all of it on the first, unless the module is sharded."""
        return None if self.peers.rank else state_to_pack(self.module[module_id])

    def get_state(self) -> dict[str, Any]:
        """All learners are asked at once, so it may gather from them. The first one's answer counts."""
        return {
            "modules": {key: module.get_state() for key, module in self.module.items()},
            "optimizers": {key: {n: o.get_state() for n, o in own.items()} for key, own in self.optimizers.items()},
            "timestep": self.timestep,
            "metrics": self.metrics.get_state(),
            "rng": self._rng.bit_generator.state,
            "gradient_steps": dict(self.compiler.steps),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take over what `get_state` gave. The hyper-parameters stay this config's."""
        self.timestep = state["timestep"]
        if self.peers.rank == 0:
            self._rng.bit_generator.state = state["rng"]
            self.metrics.set_state(state.get("metrics", {}))
        for key, weights in state["modules"].items():
            self.module[key].set_state(weights)
            for name, managed in self.optimizers[key].items():
                if name in state["optimizers"][key]:
                    managed.set_state(state["optimizers"][key][name])
                managed.follow_schedule(self.timestep)
        self.compiler.restart(state.get("gradient_steps", {}))

    def _take_eager_steps(self, module_id: str, minibatches: Iterable[tuple[Columnar, int]], epoch: Epoch) -> None:
        module, parameters = self.module[module_id], self.trained_parameters(module_id)
        module.train()
        try:
            for minibatch, rows in minibatches:
                self.is_last_minibatch = epoch.reaches_last(1)
                for parameter in parameters:
                    parameter.grad = None
                if rows:
                    if not self.compiler.accumulate_gradients(module_id, minibatch, rows):
                        self.accumulate_gradients(module_id, minibatch)
                    self.updated[module_id] = rows
                norms = self.step_optimizers(module_id, parameters, rows)
                self.after_optimizer_step(module_id)
                epoch.add(1, norms, any_not_finite(norms))
        finally:
            module.eval()
            self.is_last_minibatch = True

    def _end_update_early(self, module_id: str, data: DeviceBatch | None, count: int) -> None:
        """Do what the last epoch would have done besides training: report a loss, and step the schedulers."""
        if data:
            self.module[module_id].train()
            self.accumulate_gradients(module_id, next(data.split(count, None))[0])
            self.module[module_id].eval()
        if self.module_configs[module_id].lr_scheduler_interval == "update":
            for managed in self.optimizers[module_id].values():
                managed.step_schedulers()

    def _prepare(self, module_id: str, batch: Batch | None) -> DeviceBatch | None:
        data, columns = None, {}
        if batch:
            data = DeviceBatch(batch, self.module[module_id], self.device)
            columns = self.prepare_batch(
                module_id=module_id, config=self.module_configs[module_id], batch=batch, data=data
            )
        for name in self.columns_to_standardize(self.module_configs[module_id]):
            values = np.asarray({**batch.columns, **columns}[name] if batch else (), np.float64)
            rows, total, squares = self.peers.sum(len(values), values.sum(), np.square(values).sum())
            std = math.sqrt(max(squares / rows - (total / rows) ** 2, 0))
            columns[name] = (values - total / rows) / max(std, 1e-4)
        if data:
            data.add(columns)
        return data


def _share_encoder(module_id: str, module: Any, others: Sequence[Any]) -> None:
    def shapes(owner: Any) -> Any:
        return [parameter.shape for parameter in owner.encoder.parameters()]

    if not isinstance(getattr(module, "encoder", None), torch.nn.Module):
        raise ValueError(f"{module_id!r} has a shared_encoder in its model_config, but no attribute `encoder`.")
    if others:
        if shapes(module) != shapes(others[0]):
            raise ValueError(
                f"{module_id!r} cannot use its shared_encoder, whose layers have other sizes. "
                "Give these modules the same observation space and encoder options."
            )
        module.encoder = others[0].encoder


def _compile(module: RLModule, config: Settings) -> None:
    """The networks, and not the loss: its coefficients change during a run, and each change would recompile it."""
    how = {"backend": config.torch_compile_learner_dynamo_backend, "mode": config.torch_compile_learner_dynamo_mode}
    for name in module.training_passes:
        setattr(module, name, torch.compile(getattr(module, name), **how))
