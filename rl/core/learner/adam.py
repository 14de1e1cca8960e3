"""Adam: torch's fused kernel by the shortest way, and the same step in a form that can be captured."""

import inspect
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from rl.core.learner.capture.graph import CannotCapture
from rl.core.learner.capture.recorder import changing, unrecorded
from rl.data.tensors import groups_to_join, joined, spread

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
        states = [self.state[p] or _first_state(self, p) for p in parameters]
        steps, means, squares = ([state[name] for state in states] for name in ("step", "exp_avg", "exp_avg_sq"))
        options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        options["beta1"], options["beta2"] = group["betas"]
        skip = options["found_inf"] = getattr(self, "found_inf", None)
        with torch.no_grad():
            torch._foreach_add_(steps, [_ONE if skip is None else 1 - skip] * len(steps))
            torch._fused_adam_(parameters, [p.grad for p in parameters], means, squares, [], steps, **options)


def why_not_recordable(optimizer: torch.optim.Optimizer) -> str | None:
    """What keeps `recorded_step` from standing for this optimiser's own step, if anything does."""
    if type(optimizer) not in (Adam, torch.optim.Adam, torch.optim.AdamW):
        return f"its optimiser is {type(optimizer).__name__}, and only Adam and AdamW are compiled"
    if any(group["amsgrad"] or group["maximize"] for group in optimizer.param_groups):
        return "its optimiser has amsgrad or maximize set"
    return None


def recorded_step(optimizer: torch.optim.Optimizer, skip: Tensor) -> None:
    """`optimizer.step()` unless `skip`. Its hyper-parameters are inputs of the graph, since schedulers change them."""
    if cause := why_not_recordable(optimizer):
        raise CannotCapture(cause)
    for group in optimizer.param_groups:
        alike = defaultdict(list)
        with unrecorded():
            for parameter in group["params"]:
                if parameter.grad is not None:
                    state = optimizer.state[parameter] or _first_state(optimizer, parameter)
                    alike[parameter.dtype, float(state["step"])].append(parameter)
        is_decoupled = group.get("decoupled_weight_decay", type(optimizer) is torch.optim.AdamW)
        for parameters in alike.values():
            for places in groups_to_join(parameters):
                own = [parameters[place] for place in places]
                with torch.no_grad():
                    _update(group, own, [optimizer.state[p] for p in own], skip, is_decoupled)


def _update(group: Any, parameters: list[Any], states: list[Any], skip: Tensor, is_decoupled: bool) -> None:
    """Kingma and Ba 2015, algorithm 1, on the parameters as one vector. Decoupled decay is Loshchilov and Hutter's."""
    lr, eps, decay = (changing(partial(group.get, name)) for name in ("lr", "eps", "weight_decay"))
    beta1, beta2 = changing(lambda: group["betas"][0]), changing(lambda: group["betas"][1])
    parts = [parameters, *([state[name] for state in states] for name in ("step", "exp_avg", "exp_avg_sq"))]
    weights, steps, mean, square = before = [joined(tensors) for tensors in parts]
    grad = joined([parameter.grad for parameter in parameters])
    if is_decoupled:
        weights = weights * (1 - lr * decay)
    else:
        grad = grad + decay * weights
    steps = steps + 1
    mean = beta1 * mean + (1 - beta1) * grad
    square = beta2 * square + (1 - beta2) * grad * grad
    size, scale = lr / (1 - beta1 ** steps[0]), (1 - beta2 ** steps[0]).rsqrt()
    weights = weights - size * mean / (square.sqrt() * scale + eps)
    for tensors, old, new in zip(parts, before, (weights, steps, mean, square)):
        spread(torch.where(skip, old, new), tensors)


def _first_state(optimizer: torch.optim.Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    zeros = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
    optimizer.state[parameter] = state = {"step": parameter.new_zeros((), dtype=torch.float32), **zeros}
    return state
