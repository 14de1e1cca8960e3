"""What a `Learner` holds: modules, their optimisers, and the state of both."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.core.learner.adam import Adam
from rl.core.learner.optimizers import DEFAULT_OPTIMIZER, ManagedOptimizer, Norm, any_not_finite, schedulers_for
from rl.core.learner.peers import Peers
from rl.core.learner.settings import Settings
from rl.core.rl_module.rl_module import RLModule
from rl.core.rl_module.spec import Blueprint
from rl.data.columns import DEFAULT_MODULE_ID
from rl.errors import require_module, suggest
from rl.metrics import MetricsLogger
from rl.ops.schedules import Schedule
from rl.ops.seeding import derive_seed
from rl.runtime.devices import device_for
from rl.weights.flat import state_to_pack


class ModuleHolder:
    # What a module must be for this learner to train it.
    module_class: type[RLModule] = RLModule

    def __init__(self, config: Settings, blueprints: Mapping[str, Blueprint], rank: int) -> None:
        self.config, self._blueprints = config, blueprints
        self.device = device_for("num_gpus_per_learner", config.num_gpus_per_learner)
        self.peers, self.metrics = Peers(self.device), MetricsLogger()
        self.module: dict[str, RLModule] = {}
        self.module_configs: dict[str, Settings] = {}
        self.optimizers: dict[str, dict[str, ManagedOptimizer]] = {}
        self.timestep = 0
        self._rng = np.random.default_rng(derive_seed(config.seed, "learner", rank))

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
