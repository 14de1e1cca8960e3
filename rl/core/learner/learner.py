"""Modules, their optimisers, and the loop that trains them on a batch."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from rl.core.learner.capture.compiler import StepCompiler
from rl.core.learner.epoch import Epoch
from rl.core.learner.minibatches import DeviceBatch
from rl.core.learner.module_holder import ModuleHolder
from rl.core.learner.optimizers import Norm, any_not_finite
from rl.core.learner.settings import Settings
from rl.core.rl_module.rl_module import Columnar, multiply_adds
from rl.core.rl_module.spec import Blueprint
from rl.data.batch import Batch
from rl.data.tensors import in_float32
from rl.errors import refuse_unknown_hooks
from rl.runtime.heap import keep_freed_memory
from rl.runtime.threads import threads_for

STEPS_SAMPLED = "num_env_steps_sampled_lifetime"
_HOOKS = ("prepare_batch", "minibatches", "accumulate_gradients", "step_optimizers", "compute_loss_for_module")
_RLLIBS_HOOKS = (
    "compute_losses",
    "compute_gradients",
    "postprocess_gradients",
    "apply_gradients",
    "configure_optimizers",
)


class Learner(ModuleHolder):
    """An algorithm subclasses it and defines `compute_loss_for_module`. The other public steps can be replaced.

    Each module is trained on its own batch with its own optimisers. With several learners, each holds a shard.
    """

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
        super().__init__(config, blueprints, rank)
        # The modules of the running update, with this learner's rows in the last minibatch of each.
        self.updated: dict[str, int] = {}
        # True during a module's last minibatch, whose loss terms are the ones reported.
        self.is_last_minibatch = True
        self.compiler = StepCompiler(self)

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
            # Modules take turns by epoch, so that none is trained far ahead of one that shares its encoder.
            for epoch in range(max((configs[key].num_epochs for key in rows), default=0)):
                for key, data in prepared.items():
                    config, count = configs[key], counts[key]
                    if epoch < config.num_epochs:
                        nothing: list[tuple[Columnar, int]] = [({}, 0)] * count
                        minibatches = self.minibatches(config, data, count) if data else nothing
                        last = min(count, data.units if data else 0) - 1
                        self.train_epoch(key, minibatches, last if epoch == config.num_epochs - 1 else None)
        return local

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

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Columnar, fwd_out: Columnar) -> Tensor:
        """The mean loss of one minibatch. `fwd_out` is the module's `forward_train(batch)`."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_loss_for_module().")

    def before_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        """Called once per update, before any batch is prepared."""

    def after_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        """Called once per update, after the last epoch. `self.updated` lists the modules that were trained."""

    def after_optimizer_step(self, module_id: str) -> None:
        """The last part of each gradient step, in which a target network can follow."""

    def remove_module(self, module_id: str) -> None:
        super().remove_module(module_id)
        self.compiler.forget(module_id)

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "gradient_steps": dict(self.compiler.steps)}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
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

    def _prepare(self, module_id: str, batch: Batch | None) -> DeviceBatch | None:
        data, columns = None, {}
        if batch:
            data = DeviceBatch(batch, self.module[module_id], self.device)
            columns = self.prepare_batch(
                module_id=module_id, config=self.module_configs[module_id], batch=batch, data=data
            )
        for name in self.standardized_columns:
            values = np.asarray({**batch.columns, **columns}[name] if batch else (), np.float64)
            rows, total, squares = self.peers.sum(len(values), values.sum(), np.square(values).sum())
            std = math.sqrt(max(squares / rows - (total / rows) ** 2, 0))
            columns[name] = (values - total / rows) / max(std, 1e-4)
        if data:
            data.add(columns)
        return data
