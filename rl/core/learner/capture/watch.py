"""Notices the changes after which a recorded step no longer stands for the code: a new hook, layer or optimiser."""

from operator import getitem, is_
from typing import Any

import torch
from torch import nn

from rl.core.learner.capture.user_code import hook_tables, parameter_marks
from rl.core.rl_module.rl_module import RLModule

# Torch's own attributes of a layer. `training` is switched by the learner.
_BOOKKEEPING = frozenset(vars(nn.Module()))


class Watch:
    """It is asked before every call, so it only compares lengths and identities."""

    def __init__(self, learner: Any, networks: list[RLModule], steppers: list[torch.optim.Optimizer]) -> None:
        layers = [layer for network in networks for layer in network.modules()]
        classes = {cls for part in (learner, networks[0]) for cls in type(part).__mro__ if cls not in nn.Module.__mro__}
        tables: list[Any] = [vars(cls) for cls in classes]
        for layer in layers:
            tables += [vars(layer), layer._parameters, layer._buffers, layer._modules]
        for stepper in steppers:
            tables += [vars(stepper), *stepper.state.values()]
        entries = [(table, name) for table in tables for name in table if name not in _BOOKKEEPING]
        self._holders, self._names = [table for table, _ in entries], [name for _, name in entries]
        self._members = [table[name] for table, name in entries]
        self._counted = [vars(learner), *tables, *(table for _, table in hook_tables(networks, steppers))]
        self._counted += [table for stepper in steppers for table in (stepper.state, stepper.param_groups)]
        self._parameters = [parameter for network in networks for parameter in network.parameters()]
        self._summary = self._summarize()

    def has_changed(self) -> bool:
        try:
            members = map(getitem, self._holders, self._names)
            return self._summarize() != self._summary or not all(map(is_, members, self._members))
        except KeyError:
            return True

    def _summarize(self) -> tuple[list[Any], ...]:
        return list(map(len, self._counted)), parameter_marks(self._parameters)
