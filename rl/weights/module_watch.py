"""Whether a module's `state_dict()` would still list the same tensors, at a small part of the cost of calling it.

That takes the private tables of `nn.Module`.
"""

import operator

from torch import nn

_SAVING = ("state_dict", "_save_to_state_dict", "get_extra_state")


def has_plain_state_dict(module: nn.Module) -> bool:
    """Whether the state dict is just the parameters and buffers: no hook or overridden method has a say."""
    return not any(_hooks(module)) and all(
        getattr(getattr(part, name), "__func__", None) is getattr(nn.Module, name)
        for part in module.modules()
        for name in _SAVING
    )


class ModuleWatch:
    """Notices a layer, parameter or buffer that is added, removed or replaced, and a new hook on the state dict."""

    def __init__(self, module: nn.Module) -> None:
        parts = list(module.modules())
        tables: list[dict] = [table for part in parts for table in (part._parameters, part._buffers, part._modules)]
        self._holders = [table for table in tables for _ in table]
        self._names = [name for table in tables for name in table]
        self._members = [member for table in tables for member in table.values()]
        unsaved = [part._non_persistent_buffers_set for part in parts if part._buffers]
        self._unsaved, self._unsaved_then = unsaved, [set(names) for names in unsaved]
        self._filled = [table for table in tables if table]
        self._empty = [table for table in tables if not table] + _hooks(module)

    def is_unchanged(self) -> bool:
        try:
            return (
                not any(self._empty)
                and sum(map(len, self._filled)) == len(self._members)
                and all(map(operator.is_, map(operator.getitem, self._holders, self._names), self._members))
                and self._unsaved == self._unsaved_then
            )
        except KeyError:  # One was removed, and another added.
            return False


def _hooks(module: nn.Module) -> list[dict]:
    return [hooks for part in module.modules() for hooks in (part._state_dict_pre_hooks, part._state_dict_hooks)]
