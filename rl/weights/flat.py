"""A small module's weights as plain memory, which is copied without a torch call for each tensor."""

import ctypes
import operator
import weakref
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from rl.weights.layout import Chunk, Layout, Spec
from rl.weights.module_watch import ModuleWatch, has_plain_state_dict

MOST_BYTES = 4 << 20  # Beyond this the copy itself is the cost, and torch spreads that over its threads.
_ATTRIBUTE = "_rl_flat_state"
_SHAPE, _DTYPE = operator.attrgetter("shape"), operator.attrgetter("dtype")


class FlatState(Mapping[str, Tensor]):
    """A module's state dict, with its layout in one bucket and the memory of each chunk.

    It holds raw addresses, so get it from `flat_state` for each use: that checks that they still apply.
    """

    def __init__(self, module: nn.Module, tensors: dict[str, Tensor]) -> None:
        self._module, self._watch, self._tensors = weakref.ref(module), ModuleWatch(module), list(tensors.values())
        self._places = self._present_places()
        self.state_dict = {name: tensor.detach() for name, tensor in tensors.items()}
        self.layout = _layout_of(tensors)
        self._memory = [_memory_of(tensors[chunk.name]) for chunk in self.layout.chunks]
        bounds = [0, *accumulate(map(len, self._memory))]
        self._spans, self.nbytes = list(map(slice, bounds, bounds[1:])), bounds[-1]
        self._equal_layout = self.layout

    def describes(self, module: nn.Module) -> bool:
        """Whether `module` still has the same tensors under the same names, in the same memory."""
        return self._module() is module and self._watch.is_unchanged() and self._present_places() == self._places

    def has_layout(self, layout: Layout) -> bool:
        # In one process, each version of a module brings the very same layout, which is then compared only once.
        if layout is not self._equal_layout and layout == self.layout:
            self._equal_layout = layout
        return layout is self._equal_layout

    def read(self) -> bytes:
        """A copy of the chunks, end to end."""
        return b"".join(self._memory)

    def write(self, data: bytes) -> None:
        """Overwrite the tensors with what `read` gave for an equal layout."""
        source = memoryview(data)
        for memory, span in zip(self._memory, self._spans):
            memory[:] = source[span]
        torch.autograd.graph.increment_version(self._tensors)  # As `copy_` does, so that autograd sees the change.

    def __getitem__(self, name: str) -> Tensor:
        return self.state_dict[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.state_dict)

    def __len__(self) -> int:
        return len(self.state_dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or pickled module has other memory, so it gets None in place of this."""
        return type(None), ()

    def _present_places(self) -> list[list[Any]]:
        return [list(map(fact, self._tensors)) for fact in (Tensor.data_ptr, _SHAPE, _DTYPE, Tensor.is_contiguous)]


def flat_state(module: nn.Module) -> FlatState | None:
    """The module's `FlatState`, if it is small, holds only contiguous CPU tensors, and saves them in torch's way."""
    # It is kept on the module: a weak table would never free a module that one of its own layers refers to.
    known: FlatState | None = vars(module).get(_ATTRIBUTE)
    if known is not None and known.describes(module):
        return known
    vars(module).pop(_ATTRIBUTE, None)
    if not all(map(_is_plain, module.parameters())) or not has_plain_state_dict(module):
        return None
    tensors = module.state_dict(keep_vars=True)
    if not all(map(_is_plain, tensors.values())) or not 0 < sum(t.nbytes for t in tensors.values()) <= MOST_BYTES:
        return None
    vars(module)[_ATTRIBUTE] = state = FlatState(module, tensors)
    return state


def state_to_pack(module: nn.Module) -> Mapping[str, Tensor]:
    """`module.state_dict()`, in the form that `pack` copies fastest. Pack it before the module changes."""
    return flat_state(module) or module.state_dict()


def _is_plain(tensor: Tensor) -> bool:
    """Whether its values are exactly the bytes at its address."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_complex() or tensor.is_neg())
        and tensor.is_contiguous()
        and tensor.numel() > 0
    )


def _layout_of(tensors: Mapping[str, Tensor]) -> Layout:
    first_name: dict[object, str] = {}
    specs = {
        name: Spec(tuple(t.shape), t.dtype, first_name.setdefault((t.data_ptr(), t.shape, t.dtype), name))
        for name, t in tensors.items()
    }
    return Layout(specs, [Chunk(n, (0,) * len(s.shape), s.shape, 0) for n, s in specs.items() if s.source == n])


def _memory_of(tensor: Tensor) -> memoryview:
    # `tensor.numpy()` would forbid the tensor's owner ever to resize it.
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())).cast("B")
