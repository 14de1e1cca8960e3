"""Which value a tensor holds, given that views share memory and that operators overwrite it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rl.core.learner.capture.graph import CannotCapture, Value

aten = torch.ops.aten


class Layout(NamedTuple):
    """Where a tensor's elements lie in its memory."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        strides = tuple(stride if size > 1 else 0 for size, stride in zip(tensor.shape, tensor.stride()))
        return cls(tuple(tensor.shape), strides, int(tensor.storage_offset()), tensor.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> list[int]:
        """From the outermost in memory to the innermost."""
        long = [axis for axis, size in enumerate(self.shape) if size > 1]
        by_stride = iter(sorted(long, key=lambda axis: -self.strides[axis]))
        return [next(by_stride) if size > 1 else axis for axis, size in enumerate(self.shape)]

    @property
    def is_dense(self) -> bool:
        """Whether it has neither gaps nor repeats."""
        inner = 1
        for axis in reversed(self.axes):
            if self.shape[axis] > 1 and self.strides[axis] != inner:
                return False
            inner *= self.shape[axis]
        return True

    def positions(self) -> Tensor:
        end = self.offset + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides)) + 1
        return torch.arange(end).as_strided(self.shape, self.strides, self.offset).reshape(-1)


class Memory:
    """One storage. `emit(op, args, shape, dtype)` adds a node, in whose arguments a tensor is a constant."""

    def __init__(self, tensor: Tensor, value: Value, emit: Callable[..., Value]) -> None:
        self._storage = tensor.untyped_storage()  # While it is held, no other storage gets its id.
        self._emit, self._whole = emit, Layout.of(tensor)
        self.views = {self._whole: value}

    def read(self, layout: Layout) -> Value:
        if layout not in self.views:
            self.views[layout] = self._from_vector(self.vector(layout), layout)
        return self.views[layout]

    def write(self, layout: Layout, value: Value) -> None:
        if not (layout.is_dense and layout.size == self._whole.size):
            vector, flat = self.vector(layout), self._reshaped(value, (layout.size,))
            value = self._like(vector, aten.index_put.default, vector, [layout.positions()], flat)
            layout = Layout(value.shape, (int(value.shape[0] > 1),), 0, value.dtype)
        self._whole, self.views = layout, {layout: value}

    def vector(self, wanted: Layout | None = None) -> Value:
        """All of it, in the order of its memory."""
        whole = self._whole
        if not whole.is_dense or whole.offset or (wanted and wanted.dtype != whole.dtype):
            raise CannotCapture("it reads or writes a tensor through a view of another type or with gaps")
        return self._reshaped(self._permuted(self.views[whole], whole.axes), (whole.size,))

    def _from_vector(self, vector: Value, layout: Layout) -> Value:
        size, start, axes = layout.size, layout.offset, layout.axes
        if not layout.is_dense:
            picked = self._emit(aten.index_select.default, (vector, 0, layout.positions()), (size,), vector.dtype)
            return self._reshaped(picked, layout.shape)
        if vector.shape != (size,):
            vector = self._emit(aten.slice.Tensor, (vector, 0, start, start + size), (size,), vector.dtype)
        stored = self._reshaped(vector, tuple(layout.shape[axis] for axis in axes))
        return self._permuted(stored, [axes.index(axis) for axis in range(len(axes))])

    def _reshaped(self, value: Value, shape: tuple[int, ...]) -> Value:
        return value if value.shape == shape else self._emit(aten.reshape.default, (value, shape), shape, value.dtype)

    def _permuted(self, value: Value, axes: list[int]) -> Value:
        if axes == sorted(axes):
            return value
        return self._emit(aten.permute.default, (value, axes), tuple(value.shape[axis] for axis in axes), value.dtype)

    def _like(self, model: Value, op: Any, *args: Any) -> Value:
        return self._emit(op, args, model.shape, model.dtype)
