"""Copying a state dict into buckets of bounded size."""

import math
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from rl.runtime import LocalRuntime, Ref
from rl.runtime.threads import available_cores
from rl.weights.flat import FlatState
from rl.weights.layout import Chunk, Index, Layout, Spec, is_sharded

BUCKET_BYTES = 128 << 20


class Bucket:
    """Contiguous CPU tensors by label. They pickle as NumPy bytes, which Ray moves without extra copies."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors

    def __getstate__(self) -> dict[str, Any]:
        return {k: (as_bytes(t).numpy(), t.dtype, tuple(t.shape)) for k, t in self.tensors.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with warnings.catch_warnings():  # Ray's memory is read-only, and we only read it.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            self.tensors = {
                label: torch.from_numpy(data).view(dtype).view(shape) for label, (data, dtype, shape) in state.items()
            }


class FlatBucket(Bucket):
    """All chunks of a layout, end to end. They become tensors only for a reader that asks for those."""

    def __init__(self, layout: Layout, data: bytes) -> None:
        self.layout, self.data = layout, data

    @cached_property
    def tensors(self) -> dict[str, Tensor]:  # type: ignore[override]
        tensors, rest = {}, memoryview(self.data)
        for chunk in self.layout.chunks:
            dtype = self.layout.specs[chunk.name].dtype
            size = math.prod(chunk.sizes) * dtype.itemsize
            # A copy, since a chunk's place in the data need not be aligned for its dtype.
            tensors[chunk.label] = torch.frombuffer(bytearray(rest[:size]), dtype=dtype).view(chunk.sizes)
            rest = rest[size:]
        return tensors

    def __reduce__(self) -> tuple[Any, ...]:
        return FlatBucket, (self.layout, self.data)


@dataclass(frozen=True)
class Packed:
    """A copy of a state dict: its layout, and a reference to each bucket."""

    layout: Layout
    buckets: list[Ref]


def pack(
    state_dict: Mapping[str, Tensor],
    share: Callable[[Any], Ref] = LocalRuntime.share,
    bucket_bytes: int = BUCKET_BYTES,
) -> Packed:
    """Copy `state_dict` into buckets of at most `bucket_bytes`, and hand each to `share`.

    A larger tensor is split, and tied tensors are copied once. Of a DTensor, only this rank's shard is taken.
    With several buckets, `share` is called from a few threads.
    """
    require_count("bucket_bytes", bucket_bytes)
    if type(state_dict) is FlatState and state_dict.nbytes <= bucket_bytes:
        return Packed(state_dict.layout, [share(FlatBucket(state_dict.layout, state_dict.read()))])
    specs = _describe(state_dict)
    chunks: list[Chunk] = []
    groups: list[dict[str, Tensor]] = []
    room = 0
    for name, spec in specs.items():
        if spec.source != name:
            continue
        for offsets, piece in _pieces(state_dict[name], bucket_bytes):
            if piece.nbytes > room:
                groups.append({})
                room = bucket_bytes
            chunks.append(Chunk(name, offsets, tuple(piece.shape), len(groups) - 1))
            groups[-1][chunks[-1].label] = piece
            room -= piece.nbytes
    # Filling fresh pages is the cost, and it scales with cores. A GPU's stream belongs to this thread.
    if len(groups) > 1 and all(tensor.is_cpu for tensor in state_dict.values()):
        with ThreadPoolExecutor(min(4, available_cores())) as pool:
            buckets = list(pool.map(lambda views: _share_copy(views, share), groups))
    else:
        buckets = [_share_copy(views, share) for views in groups]
    return Packed(Layout(specs, chunks), buckets)


def merge(parts: list[Packed]) -> Packed:
    """One whole from what each rank has packed, in rank order. No tensor is read."""
    if len(parts) == 1:
        return parts[0]
    specs = parts[0].layout.specs
    chunks: dict[str, Chunk] = {}
    buckets: list[Any] = []
    for rank, part in enumerate(parts):
        for name, spec in part.layout.specs.items():
            if specs.get(name) != spec:
                raise ValueError(
                    f"state_dict[{name!r}] differs between ranks 0 and {rank} of the mesh: "
                    f"{specs.get(name)} and {spec}. Pass the same model's state dict on every rank."
                )
        for chunk in part.layout.chunks:  # A tensor on a sub-mesh arrives once from each of its copies.
            chunks.setdefault(chunk.label, chunk._replace(bucket=chunk.bucket + len(buckets)))
        buckets += part.buckets
    return Packed(Layout(specs, list(chunks.values())), buckets)


def as_bytes(tensor: Tensor) -> Tensor:
    """A flat uint8 view of a contiguous tensor."""
    # A dimension of size 1 may have any stride, which `view` would keep and then refuse.
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def require_count(setting: str, value: object) -> None:
    """Refuse a `setting` that is not a positive integer."""
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{setting} must be an int of at least 1, not {value!r}.")
    if value < 1:
        raise ValueError(f"{setting} must be at least 1, not {value}.")


def require_tensors(setting: str, state_dict: object) -> None:
    """Refuse a `setting` that is not a flat mapping from names to dense tensors with data."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"{setting} must map names to tensors, but is a {type(state_dict).__name__}. Pass module.state_dict()."
        )
    for name, tensor in state_dict.items():
        if not isinstance(name, str) or not isinstance(tensor, Tensor):
            raise TypeError(
                f"{setting} must map names to tensors, but maps {name!r} to a {type(tensor).__name__}. "
                "Flatten nested dicts under str names, and convert values with torch.as_tensor."
            )
        if tensor.is_meta or tensor.is_quantized or tensor.layout != torch.strided:
            raise ValueError(
                f"{setting}[{name!r}] is a meta, quantized or sparse tensor. "
                "Make it dense, with to_empty(), dequantize() or to_dense()."
            )


def _describe(state_dict: Mapping[str, Tensor]) -> dict[str, Spec]:
    require_tensors("state_dict", state_dict)
    first_name: dict[object, str] = {}
    specs = {}
    for name, tensor in state_dict.items():
        data = tensor.to_local() if is_sharded(tensor) else tensor  # type: ignore[attr-defined]
        place = (data.untyped_storage(), data.storage_offset(), data.stride(), data.is_conj(), data.is_neg())
        source = first_name.setdefault((place, tensor.shape, tensor.dtype), name)
        specs[name] = Spec(tuple(tensor.shape), tensor.dtype, source)
    return specs


def _pieces(tensor: Tensor, limit: int) -> Iterator[tuple[Index, Tensor]]:
    if is_sharded(tensor):
        from rl.weights.sharding import owned_shards

        for offsets, shard in owned_shards(tensor):
            yield from _split(shard, offsets, limit)
    else:
        yield from _split(tensor.detach(), (0,) * tensor.ndim, limit)


def _split(tensor: Tensor, offsets: Index, limit: int) -> Iterator[tuple[Index, Tensor]]:
    """Cut along the outermost dimensions, so that the pieces of a contiguous tensor are contiguous."""
    if tensor.nbytes > limit and tensor.numel() > 1:
        dim = next(dim for dim, size in enumerate(tensor.shape) if size > 1)
        step = max(1, limit * tensor.shape[dim] // tensor.nbytes)
        for index, piece in enumerate(tensor.split(step, dim)):
            start = (*offsets[:dim], offsets[dim] + index * step, *offsets[dim + 1 :])
            yield from _split(piece, start, limit)
    elif tensor.numel():
        yield offsets, tensor


def _share_copy(views: dict[str, Tensor], share: Callable[[Any], Ref]) -> Ref:
    """Copy once. A `share` that serialises the bucket has made the copy; one that keeps it has not."""
    bucket = Bucket({k: view.cpu().resolve_conj().resolve_neg().contiguous() for k, view in views.items()})
    ref = share(bucket)
    watch = weakref.ref(bucket)
    del bucket
    if kept := watch():
        kept.tensors = {k: t.clone() if t is views[k] else t for k, t in kept.tensors.items()}
    return ref
