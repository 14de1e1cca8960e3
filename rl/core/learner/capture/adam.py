"""The step of Adam and AdamW in a form that can be captured."""

from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rl.core.learner.adam import Adam, first_state
from rl.core.learner.capture.graph import CannotCapture
from rl.core.learner.capture.recorder import changing, unrecorded
from rl.data.tensors import groups_to_join, joined, spread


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
                    state = optimizer.state[parameter] or first_state(optimizer, parameter)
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
