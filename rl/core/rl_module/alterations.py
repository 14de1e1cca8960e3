"""Noticing that a module has been hooked, patched or given other layers or tensors."""

from collections.abc import Iterable
from itertools import chain
from operator import is_

from torch import nn

_GLOBAL_HOOKS = nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks


def is_altered(layer: nn.Module) -> bool:
    """Whether calling it does more than, or other than, its class's `forward`."""
    return bool(any(_GLOBAL_HOOKS) or layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))


class Structure:
    """How a module and some unaltered `layers` of it are made up now. Their tensors' values are no part of that.

    It keeps live views of the dicts in which torch holds all this, so that `has_changed` takes microseconds.
    """

    def __init__(self, module: nn.Module, layers: Iterable[nn.Module]) -> None:
        self._parts = [module, *layers]
        # A hook, or a patch to an instance, is a new entry in one of these.
        self._counted = [*_GLOBAL_HOOKS]
        for part in self._parts:
            self._counted += [vars(part), part._forward_hooks, part._forward_pre_hooks]  # type: ignore[list-item]
        holders = [own for part in self._parts for own in (part._modules, part._parameters, part._buffers)]
        classes = [vars(cls) for cls in type(module).__mro__ if cls not in nn.Module.__mro__]
        self._views = [own.values() for own in (vars(module), *holders, *classes) if own]
        self._counted += [*holders, *classes]  # type: ignore[list-item]
        self._members = list(chain(*self._views))
        self._tensors = [tensor for part in self._parts for tensor in (*part.parameters(False), *part.buffers(False))]
        self._summary = self._summarize()

    def has_changed(self) -> bool:
        return self._summarize() != self._summary or not all(map(is_, chain(*self._views), self._members))

    def _summarize(self) -> list[object]:
        return [*map(len, self._counted), *map(type, self._parts), *[tensor.data_ptr() for tensor in self._tensors]]
