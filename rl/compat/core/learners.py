"""Our learners, which also call RLlib's hooks when a subclass overrides them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor

from rl.algorithms import appo, bc, cql, dqn, impala, iql, marwil, ppo, sac
from rl.compat.core.modules import Columns, MultiRLModule
from rl.compat.env.pipelines import LearnerPipeline, load_states, states_of
from rl.compat.metrics import MetricsLogger
from rl.compat.names import CONSTANTS
from rl.compat.refusals import missing_attribute
from rl.core import learner as core
from rl.core.learner.minibatches import DeviceBatch
from rl.core.learner.norms import Norm, any_not_finite
from rl.core.rl_module import DefaultRLModule
from rl.core.rl_module.rl_module import Columnar
from rl.data.batch import Batch
from rl.data.tensors import in_float32
from rl.ops.schedules import value_at

ALL_MODULES = CONSTANTS["ALL_MODULES"]
# By parameter, which is its own reference.
Gradients = dict[Tensor, Any]


class Learner(core.Learner):
    """Modules are trained one after another, so the hooks that take all modules get one at a time."""

    foreign_hooks = ("update_from_", "additional_update", "_uncompiled_update", "_update_module_kl", "_make_module")
    framework = "torch"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.module, self.metrics, self._device = MultiRLModule(), MetricsLogger(), self.device
        self._pipelines: dict[str, LearnerPipeline] = {}
        self._old_models: dict[str, Any] = {}  # The TorchModelV2 of each module that has one.
        self._stepping: Sequence[str] = ()
        self._waits_for_all_modules = self._overrides("configure_optimizers")
        self._has_own_losses = self._overrides("compute_losses", "compute_gradients")
        self._has_own_step = self._overrides(*_STEP_HOOKS)
        self._is_users = type(self).__module__ != __name__

    @property
    def entropy_coeff_schedulers_per_module(self) -> dict[str, Any]:
        def scheduler(config: Any) -> Any:
            return SimpleNamespace(get_current_value=lambda: value_at(config.entropy_coeff, self.timestep))

        return {module_id: scheduler(config) for module_id, config in self.module_configs.items()}

    def build(self) -> None:
        super().build()
        if self._waits_for_all_modules:
            self._waits_for_all_modules = False
            self.configure_optimizers()

    def add_module(self, module_id: str, blueprint: Any, config: Any) -> None:
        if self._waits_for_all_modules:
            self.configure_optimizers_for_module = _later  # type: ignore[method-assign]
        super().add_module(module_id, blueprint, config)
        vars(self).pop("configure_optimizers_for_module", None)
        self._pipelines[module_id] = LearnerPipeline(vars(config).get("learner_connector"), self.module[module_id])
        module = self.module[module_id]
        self._old_models[module_id] = getattr(getattr(module, "q_function", module), "model_v2", None)

    def configure_optimizers(self) -> None:
        for module_id, module in self.module.items():
            if self.rl_module_is_compatible(module):
                self.configure_optimizers_for_module(module_id=module_id, config=self.module_configs[module_id])

    def register_optimizer(self, *, module_id: str = ALL_MODULES, **how: Any) -> None:
        """One for all modules steps after each minibatch of every module whose parameters it holds."""
        held = {parameter for group in how["optimizer"].param_groups for parameter in group["params"]}
        owners = [key for key, module in self.module.items() if held & set(module.parameters())]
        for key in owners if module_id == ALL_MODULES else [module_id]:
            super().register_optimizer(module_id=key, **how)

    def rl_module_is_compatible(self, module: Any) -> bool:
        return any(parameter.requires_grad for parameter in module.parameters())

    def get_optimizers_for_module(self, module_id: str) -> list[tuple[str, Any]]:
        return [(name, managed.optimizer) for name, managed in self.optimizers[module_id].items()]

    def get_param_ref(self, param: Tensor) -> Tensor:
        return param

    def filter_param_dict_for_optimizer(self, param_dict: Gradients, optimizer: Any) -> Gradients:
        return {p: param_dict[p] for group in optimizer.param_groups for p in group["params"] if p in param_dict}

    def update(self, batches: Mapping[str, Batch | None], timesteps: dict[str, int]) -> None:
        ready = {key: batch and self._pipelines[key](key, self.module, batch) for key, batch in batches.items()}
        super().update(ready, timesteps)

    def prepare_batch(self, *, module_id: str, config: Any, batch: Batch, data: DeviceBatch) -> dict[str, np.ndarray]:
        columns = super().prepare_batch(module_id=module_id, config=config, batch=batch, data=data)
        if self._is_users:
            ends = np.zeros(len(batch), bool)
            ends[batch.ends] = batch.terminated
            columns |= {Columns.TERMINATEDS: ends, Columns.TRUNCATEDS: np.zeros_like(ends)}
            if Columns.LOSS_MASK not in data.columns:
                columns[Columns.LOSS_MASK] = np.ones_like(ends)
        return columns

    def accumulate_gradients(self, module_id: str, minibatch: Columnar) -> None:
        if self._is_users and self.module[module_id].is_sequence():
            minibatch[Columns.SEQ_LENS] = minibatch[Columns.LOSS_MASK].sum(1)
        model = self._old_models.get(module_id)
        if not self._has_own_losses and model is None:
            return super().accumulate_gradients(module_id, minibatch)
        with self.precision():
            fwd_out = {module_id: in_float32(self.module[module_id].forward_train(minibatch))}
            losses = self.compute_losses(fwd_out=fwd_out, batch={module_id: minibatch})
            if model is not None:
                losses[module_id] = self._with_custom_loss(module_id, model, losses[module_id], minibatch)
        _install(self.compute_gradients(losses))
        if self.is_last_minibatch:
            self.metrics.log_value((module_id, "total_loss"), losses[module_id], window=1)

    def compute_losses(self, *, fwd_out: Mapping[str, Columnar], batch: Mapping[str, Columnar]) -> dict[str, Tensor]:
        return {
            key: self.compute_loss_for_module(
                module_id=key, config=self.module_configs[key], batch=batch[key], fwd_out=own
            )
            for key, own in fwd_out.items()
        }

    def compute_gradients(self, loss_per_module: Mapping[str, Tensor], **kwargs: Any) -> Gradients:
        total: Any = sum(loss_per_module.values())
        total.backward()
        return _gradients(p for key in loss_per_module if key in self.module for p in self.module[key].parameters())

    def step_optimizers(self, module_id: str, parameters: Sequence[Tensor], rows: int) -> list[Norm]:
        if not self._has_own_step:
            return super().step_optimizers(module_id, parameters, rows)
        self.peers.average_gradients(parameters, rows)
        norms = [managed.clip(None, "") for managed in self.optimizers[module_id].values()]
        if not any_not_finite(norms):
            self._stepping = [module_id]
            self.apply_gradients(self.postprocess_gradients(_gradients(parameters)))
        return norms

    def postprocess_gradients(self, gradients_dict: Gradients) -> Gradients:
        (module_id,) = self._stepping
        config = self.module_configs[module_id]
        return self.postprocess_gradients_for_module(
            module_id=module_id, config=config, module_gradients_dict=gradients_dict
        )

    def postprocess_gradients_for_module(
        self, *, module_id: str, config: Any, module_gradients_dict: Gradients
    ) -> Gradients:
        """Clips them."""
        _install(module_gradients_dict)
        for managed in self.optimizers[module_id].values():
            managed.clip(config.grad_clip, config.grad_clip_by)
        return _gradients(module_gradients_dict)

    def apply_gradients(self, gradients_dict: Gradients) -> None:
        (module_id,) = self._stepping
        for managed in self.optimizers[module_id].values():
            _install({parameter: gradients_dict.get(parameter) for parameter in managed.parameters})
            managed.optimizer.step()

    def get_state(self) -> dict[str, Any]:
        states = {key: states_of(pipeline.pieces) for key, pipeline in self._pipelines.items() if key in self.module}
        return super().get_state() | {"learner_connectors": {key: own for key, own in states.items() if own}}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        for key, own in state.get("learner_connectors", {}).items():
            load_states(self._pipelines[key].pieces, own)

    def __getattr__(self, name: str) -> Any:
        raise missing_attribute(type(self).__name__, name)

    def _with_custom_loss(self, module_id: str, model: Any, loss: Tensor, minibatch: Columnar) -> Tensor:
        losses = model.custom_loss([loss], minibatch)
        if self.is_last_minibatch:
            self.metrics.log_dict(model.metrics(), key=(module_id, "model"), window=1)
        return reduce(add, losses) if isinstance(losses, list | tuple) else losses

    def _overrides(self, *hooks: str) -> bool:
        return any(getattr(type(self), hook) is not getattr(Learner, hook) for hook in hooks)


_STEP_HOOKS = ("postprocess_gradients", "postprocess_gradients_for_module", "apply_gradients")


def _later(module_id: str, config: Any) -> None:
    """The user's `configure_optimizers` decides, once all modules are there."""


def _gradients(parameters: Iterable[Tensor]) -> Gradients:
    return {parameter: parameter.grad for parameter in parameters if parameter.grad is not None}


def _install(gradients: Gradients) -> None:
    for parameter, gradient in gradients.items():
        parameter.grad = gradient


class TorchLearner(Learner):
    """The same as `Learner`, since torch is the only framework."""


class PPOTorchLearner(TorchLearner, ppo.PPOLearner):
    """`rl.PPOLearner` with RLlib's hooks."""

    def prepare_batch(self, *, module_id: str, config: Any, batch: Batch, data: DeviceBatch) -> dict[str, np.ndarray]:
        """RLlib computes the values on the training batch itself, so what `compute_values` writes into it stays."""
        module = self.module[module_id]

        def edits(columns: Columnar) -> Columnar:
            before = dict(columns)
            module.compute_values(columns)
            return {name: column for name, column in columns.items() if column is not before.get(name)}

        if type(module).compute_values is not DefaultRLModule.compute_values:
            data.add(data.per_row(edits))
        return super().prepare_batch(module_id=module_id, config=config, batch=batch, data=data)


class IMPALATorchLearner(TorchLearner, impala.IMPALALearner):
    """`rl.IMPALALearner` with RLlib's hooks."""


class APPOTorchLearner(TorchLearner, appo.APPOLearner):
    """`rl.APPOLearner` with RLlib's hooks."""


class DQNTorchLearner(TorchLearner, dqn.DQNLearner):
    """`rl.DQNLearner` with RLlib's hooks."""


class SACTorchLearner(TorchLearner, sac.SACLearner):
    """`rl.SACLearner` with RLlib's hooks."""


class BCTorchLearner(TorchLearner, bc.BCLearner):
    pass


class MARWILTorchLearner(TorchLearner, marwil.MARWILLearner):
    """`rl.MARWILLearner` with RLlib's hooks."""


class CQLTorchLearner(TorchLearner, cql.CQLLearner):
    """`rl.CQLLearner` with RLlib's hooks."""


class IQLTorchLearner(TorchLearner, iql.IQLLearner):
    """`rl.IQLLearner` with RLlib's hooks."""
