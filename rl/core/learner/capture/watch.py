"""Notices the changes after which a recorded step no longer stands for the code: a new hook, layer or optimiser."""

from itertools import chain
from operator import getitem, is_
from typing import Any

import torch
from torch import Tensor, nn

from rl.core.learner.capture.user_code import hook_tables, is_library, parameter_marks
from rl.core.rl_module.rl_module import RLModule

# Torch's own attributes of a layer. `training` is switched by the learner.
_BOOKKEEPING = frozenset(vars(nn.Module()))


class Watch:
    """It is asked before every call, so it only compares lengths and identities."""

    def __init__(self, learner: Any, networks: list[RLModule], steppers: list[torch.optim.Optimizer]) -> None:
        layers = [layer for network in networks for layer in network.modules()]
        classes = {cls for part in (learner, networks[0]) for cls in type(part).__mro__ if cls not in nn.Module.__mro__}
        tables: list[tuple[type, Any]] = [(cls, vars(cls)) for cls in classes]
        tables += [(type(layer), table) for layer in layers for table in attribute_tables(layer)]
        tables += [(type(own), table) for own in steppers for table in (vars(own), *own.state.values())]
        self._entries = [(cls, own, name) for cls, own in tables for name in own if _is_watched(cls, name, own[name])]
        self._holders, self._names = [table for _, table, _ in self._entries], [name for *_, name in self._entries]
        self._members = list(map(getitem, self._holders, self._names))
        self._counted = [vars(learner), *(table for _, table in chain(tables, hook_tables(networks, steppers)))]
        self._counted += [table for stepper in steppers for table in (stepper.state, stepper.param_groups)]
        self._parameters = [parameter for network in networks for parameter in network.parameters()]
        self._buffers = [buffer for network in networks for buffer in network.buffers()]
        self._summary = self._summarize()

    def has_changed(self) -> bool:
        try:
            members = map(getitem, self._holders, self._names)
            return self._summarize() != self._summary or not all(map(is_, members, self._members))
        except KeyError:
            return True

    def assigned(self) -> str | None:
        """The name of an attribute that has been given another value."""
        for (cls, table, name), member in zip(self._entries, self._members):
            if table.get(name, member) is not member:
                return f"{cls.__name__}.{name}"
        return None

    def _summarize(self) -> tuple[list[Any], ...]:
        places = list(map(Tensor.data_ptr, self._buffers))
        return list(map(len, self._counted)), parameter_marks(self._parameters), places


def attribute_tables(part: Any) -> list[dict[str, Any]]:
    """Where an assignment to one of its attributes may land."""
    names = ("_parameters", "_buffers", "_modules") if isinstance(part, nn.Module) else ()
    return [vars(part), *(getattr(part, name) for name in names)]


def _is_watched(cls: type, name: str, member: Any) -> bool:
    """The plain values of a user's class are left to `Reads`, which knows whether the step reads them."""
    is_code = callable(member) or hasattr(type(member), "__get__")
    return name not in _BOOKKEEPING and (is_code or isinstance(member, Tensor) or is_library(cls.__module__))
