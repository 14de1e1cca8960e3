"""Target networks: copies of modules that follow them slowly."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from rl.core.learner.learner import Learner
from rl.core.rl_module.rl_module import RLModule


class Target:
    """`module` is a copy of `source`, in eval mode, of which the parameters in `followed` keep following."""

    def __init__(self, source: RLModule, device: torch.device, followed: Iterable[Tensor]) -> None:
        self.module: Any = source.blueprint.build(device=device).requires_grad_(False)
        self.module.load_state_dict(source.state_dict())
        self.updates = 0
        self.followed = list(followed)
        copies: dict[Tensor, Tensor] = dict(zip(source.parameters(), self.module.parameters(), strict=True))
        self._own = [copies[parameter] for parameter in self.followed]
        layers = zip(self.module.modules(), source.modules(), strict=True)
        self._buffers = [(own, name, theirs) for own, theirs in layers for name, _ in own.named_buffers(recurse=False)]

    def follow(self, tau: float) -> None:
        """`move`, counted as an update."""
        self.move(tau)
        self.updates += 1

    def move(self, tau: float) -> None:
        """Move the parameters `tau` of the way to the source's, and copy its buffers."""
        with torch.no_grad():
            torch._foreach_lerp_(self._own, self.followed, tau)
            for own, name, theirs in self._buffers:
                getattr(own, name).copy_(getattr(theirs, name))


class TargetLearner(Learner):
    """Keeps a `Target` for each module that asks for one. Frozen opponents never do."""

    def build(self) -> None:
        self._targets: dict[str, Target] = {}
        super().build()

    def target(self, module_id: str) -> Target:
        """A module's target network, which the first call copies from it."""
        if module_id not in self._targets:
            module = self.module[module_id]
            self._targets[module_id] = Target(module, self.device, self.target_parameters(module))
        return self._targets[module_id]

    def target_parameters(self, module: Any) -> Iterable[Tensor]:
        """The parameters that the loss reads from the target."""
        return module.parameters()

    def networks(self, module_id: str) -> list[RLModule]:
        return super().networks(module_id) + [
            target.module for key, target in self._targets.items() if key == module_id
        ]

    def remove_module(self, module_id: str) -> None:
        super().remove_module(module_id)
        self._targets.pop(module_id, None)

    def get_state(self) -> dict[str, Any]:
        targets = {key: (target.module.get_state(), target.updates) for key, target in self._targets.items()}
        return {**super().get_state(), "targets": targets}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._targets = {}
        for module_id, (weights, updates) in state.get("targets", {}).items():
            self.target(module_id).module.set_state(weights)
            self.target(module_id).updates = updates
