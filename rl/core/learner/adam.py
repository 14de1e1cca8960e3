"""Adam: torch's fused kernel by the shortest way."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

_ONE = torch.ones(())


class Adam(torch.optim.Adam):
    """The plain case goes straight to the kernel: torch's way there costs more than a small step."""

    # Torch wraps these to keep its compiler out, and importing that takes as long as importing torch.
    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    state_dict = inspect.unwrap(torch.optim.Adam.state_dict)
    load_state_dict = inspect.unwrap(torch.optim.Adam.load_state_dict)

    def __init__(self, params: Any, **options: Any) -> None:
        super().__init__(params, fused=True, **options)
        kinds = {(p.device, p.dtype) for group in self.param_groups for p in group["params"]}
        self._is_uniform = len(kinds) == 1

    def step(self, closure: Any = None) -> Any:
        everywhere = _global_optimizer_pre_hooks or _global_optimizer_post_hooks
        if everywhere or self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks:
            return self.profile_hook_step(Adam._step)(self, closure)
        return self._step(closure)

    vars(step)["hooked"] = True  # Keeps off torch's wrapper for hooks, which takes longer than a small step.

    def _step(self, closure: Any) -> Any:
        group, *others = self.param_groups
        unusual = closure or others or group["amsgrad"] or group.get("decoupled_weight_decay")
        if unusual or hasattr(self, "grad_scale") or not vars(self).get("_is_uniform"):
            return super().step(closure)
        if not (parameters := [p for p in group["params"] if p.grad is not None]):
            return None
        states = [self.state[p] or first_state(self, p) for p in parameters]
        steps, means, squares = ([state[name] for state in states] for name in ("step", "exp_avg", "exp_avg_sq"))
        options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        options["beta1"], options["beta2"] = group["betas"]
        skip = options["found_inf"] = getattr(self, "found_inf", None)
        with torch.no_grad():
            torch._foreach_add_(steps, [_ONE if skip is None else 1 - skip] * len(steps))
            torch._fused_adam_(parameters, [p.grad for p in parameters], means, squares, [], steps, **options)


def first_state(optimizer: torch.optim.Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    zeros = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
    optimizer.state[parameter] = state = {"step": parameter.new_zeros((), dtype=torch.float32), **zeros}
    return state
