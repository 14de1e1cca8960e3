"""What a packed state dict holds and where, without the data."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

Index = tuple[int, ...]


class Chunk(NamedTuple):
    """A box cut from the tensor `name`, and the number of the bucket that holds it."""

    name: str
    offsets: Index
    sizes: Index
    bucket: int

    @property
    def label(self) -> str:
        """The chunk's name within its bucket."""
        return f"{self.name}@{','.join(map(str, self.offsets))}"


class Spec(NamedTuple):
    """A whole tensor. `source` names its data: its own name, or that of the tensor it is tied to."""

    shape: Index
    dtype: torch.dtype
    source: str


@dataclass(frozen=True)
class Layout:
    """The tensors of a state dict, in order, and the chunks that cover them."""

    specs: dict[str, Spec]
    chunks: list[Chunk]

    def first_incomplete(self) -> str | None:
        """The name of a tensor that the chunks do not add up to, if there is one."""
        return self._first_incomplete

    @cached_property
    def _first_incomplete(self) -> str | None:
        lacking = {name: math.prod(spec.shape) for name, spec in self.specs.items() if spec.source == name}
        for chunk in self.chunks:
            lacking[chunk.name] -= math.prod(chunk.sizes)
        return next((name for name, count in lacking.items() if count), None)

    def to_json(self) -> dict[str, Any]:
        """The layout as JSON values."""
        specs = {
            name: [shape, str(dtype).removeprefix("torch."), source]
            for name, (shape, dtype, source) in self.specs.items()
        }
        return {"specs": specs, "chunks": self.chunks}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Layout":
        """The inverse of `to_json`."""
        specs = {
            name: Spec(tuple(shape), getattr(torch, dtype), source)
            for name, (shape, dtype, source) in data["specs"].items()
        }
        chunks = [Chunk(name, tuple(at), tuple(sizes), bucket) for name, at, sizes, bucket in data["chunks"]]
        return cls(specs, chunks)


def box(tensor: Tensor, offsets: Index, sizes: Index) -> Tensor:
    """The view of `tensor` that starts at `offsets` and has shape `sizes`."""
    if tensor.shape == sizes:
        return tensor
    return tensor[tuple(slice(start, start + size) for start, size in zip(offsets, sizes))]


def is_sharded(tensor: object) -> bool:
    """Whether `tensor` is a DTensor, without the slow import of that class."""
    return hasattr(tensor, "device_mesh")
