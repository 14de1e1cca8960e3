"""Finds the user's own code in a gradient step. It may read Python state or log, which a graph would not repeat."""

import inspect
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.optim import optimizer as optimizers

from rl.core.learner.capture.adam import why_not_recordable
from rl.core.rl_module.rl_module import RLModule

# Methods that no gradient step calls. A subclass may override them, and still be compiled.
_OUTSIDE_THE_STEP = {
    *("__init__", "__annotate_func__", "build", "setup", "add_module", "remove_module", "get_state", "set_state"),
    *("configure_optimizers", "configure_optimizers_for_module", "get_parameters", "get_initial_state"),
    *("update", "prepare_batch", "num_minibatches", "draw_noise"),
    *("make_replay", "store", "prepare_draw", "training_intensity"),
    *("before_gradient_based_update", "after_gradient_based_update"),
    *("numpy_forward", "forward_inference", "forward_exploration", "_forward_inference", "_forward_exploration"),
}
_LIBRARIES = {"rl", "torch", "numpy", "gymnasium", *sys.stdlib_module_names}
_OPT_IN = "If it only computes with tensors, set `capturable = True` in {}"


def hook_tables(networks: list[RLModule], steppers: list[torch.optim.Optimizer]) -> Iterator[tuple[str, Any]]:
    """Each of torch's tables of hooks that a step calls, with a name for what it belongs to."""
    kinds = "forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks"
    yield from (("every module", getattr(nn.modules.module, f"_global_{kind}")) for kind in kinds)
    yield from (("every optimiser", getattr(optimizers, f"_global_optimizer_{when}_hooks")) for when in ("pre", "post"))
    for network in networks:
        for name, layer in network.named_modules():
            yield from ((f"the layer {name!r}" if name else "the module", getattr(layer, f"_{kind}")) for kind in kinds)
        for name, parameter in network.named_parameters():
            for table in parameter._backward_hooks, parameter._post_accumulate_grad_hooks:
                if table is not None:
                    yield f"the parameter {name!r}", table
    for stepper in steppers:
        yield from (("its optimiser", getattr(stepper, f"_optimizer_step_{when}_hooks")) for when in ("pre", "post"))


def parameter_marks(parameters: list[nn.Parameter]) -> list[Any]:
    """They differ once a parameter is frozen, is given other memory or gets its first hook."""
    return [
        (p.requires_grad, p.data_ptr(), p._backward_hooks is None, p._post_accumulate_grad_hooks is None)
        for p in parameters
    ]


def find_user_code(learner: Any, networks: list[RLModule], steppers: list[torch.optim.Optimizer]) -> str | None:
    """The first piece of it whose class has not opted in, with the cure."""
    for owner, table in hook_tables(networks, steppers):
        if table:
            return f"{owner} has the hook {_name(next(iter(table.values())))}. Remove the hook"
    for part in learner, *steppers, *(layer for network in networks for layer in network.modules()):
        for name, member in vars(part).items():
            if callable(member) and hasattr(type(part), name) and _is_users(member) and name not in _OUTSIDE_THE_STEP:
                return f"{type(part).__name__}.{name} has been replaced by {_name(member)}. Override it in a subclass"
    if cause := next(filter(None, map(why_not_recordable, steppers)), None):
        return cause
    if method := _users_method(type(learner)):
        return f"{method} is your own code. {_OPT_IN.format(type(learner).__name__)}"
    for network in networks:
        if vars(type(network)).get("capturable"):
            continue
        distribution = network.get_train_action_dist_cls()
        layers = _layers(network)
        classes = [*map(type, layers), distribution if isinstance(distribution, type) else type(distribution)]
        if method := next(filter(None, chain(map(_users_method, classes), map(_users_function, layers))), None):
            return f"{method} is your own code. {_OPT_IN.format('the module class')}"
    return None


def has_users_class(learner: Any, networks: list[RLModule]) -> bool:
    """Whether a step that `find_user_code` lets pass may still run code that has opted in."""
    heads = [network.get_train_action_dist_cls() for network in networks]
    parts = [learner, *heads, *(layer for network in networks for layer in _layers(network))]
    return not all(is_library((part if isinstance(part, type) else type(part)).__module__) for part in parts)


def _layers(network: RLModule) -> list[nn.Module]:
    """Connectors run before a batch is made, and not in the step."""
    connectors = set(network.connectors.modules())
    return [layer for layer in network.modules() if layer not in connectors]


def _users_method(cls: type) -> str | None:
    """A class that opts in speaks for the classes that it inherits from, and not for its subclasses."""
    for base in cls.__mro__:
        if vars(base).get("capturable"):
            break
        for name, member in vars(base).items():
            is_code = inspect.isroutine(member) or isinstance(member, property) or _is_callable_object(member)
            if is_code and name not in _OUTSIDE_THE_STEP and _is_users(member) and _overrides(cls, base, name):
                return f"{base.__name__}.{name}"
    return None


def _users_function(layer: nn.Module) -> str | None:
    """One that a layer was given to call, such as the activation of a transformer layer."""
    if not (isinstance(layer, RLModule) or vars(type(layer)).get("capturable")):
        for name, member in vars(layer).items():
            if _is_callable_object(member) and _is_users(member):
                return f"{type(layer).__name__}.{name}"
    return None


def _overrides(cls: type, base: type, name: str) -> bool:
    """Only a method that our code or torch's knows by name can be called by it. Others are the user's helpers."""
    if base is nn.Module:  # Other libraries add methods to it, which no pass calls.
        return name in ("forward", "__call__", "_call_impl", "_wrapped_call_impl", "__getattr__")
    ours = [own for own in cls.__mro__ if _is_ours_or_torchs(own.__module__)]
    return base in ours or ours == [object] or any(name in vars(own) for own in ours)


def _is_callable_object(member: Any) -> bool:
    return callable(member) and not isinstance(member, type)


def _is_users(member: Any) -> bool:
    """By where the code stands, since `functools.wraps` copies the name of the wrapped function's module."""
    if isinstance(member, partial):
        return _is_users(member.func)
    function = getattr(member, "__func__", None) or getattr(member, "fget", None) or member
    if inspect.isfunction(function):
        return not _is_ours_or_torchs(function.__globals__.get("__name__", ""))
    return not _is_ours_or_torchs(type(function).__module__)


def is_library(module_name: str) -> bool:
    """Whether a Python module is one that holds no values of the user's."""
    return module_name.partition(".")[0] in _LIBRARIES


def _is_ours_or_torchs(module_name: str) -> bool:
    """Stricter, since a wrapper from elsewhere, such as a mock or a cache, may hide the user's code."""
    return module_name.partition(".")[0] in ("rl", "torch", "builtins", "typing", "abc")


def _name(function: Any) -> str:
    return getattr(function, "__qualname__", type(function).__name__)
