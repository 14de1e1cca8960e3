"""DTensors: each rank writes and reads only its shard, as torch.distributed.checkpoint plans it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from rl.weights.layout import Chunk, Index, box
from rl.weights.packing import Packed, merge, pack
from rl.weights.transport import Transport


def owned_shards(tensor: Any) -> list[tuple[Index, Tensor]]:
    """This rank's shard of a DTensor with its offsets, unless the shard is a replica of an earlier rank's."""
    shards = _local_shards(tensor)
    coordinate = tensor.device_mesh.get_coordinate() or ()
    if any(at and placement.is_replicate() for at, placement in zip(coordinate, tensor.placements)):
        return []
    return [(tuple(shard.offsets), tensor.to_local().detach()) for shard in shards]


def shard_reads(target: Any, chunks: list[Chunk]) -> Iterator[tuple[Tensor, Chunk, Index]]:
    """Each view of a DTensor's shard to fill, the chunk that holds its data, and where in it that starts."""
    by_offsets = {chunk.offsets: chunk for chunk in chunks}
    stored = TensorStorageMetadata(
        TensorProperties(target.dtype),
        target.shape,
        [ChunkStorageMetadata(torch.Size(chunk.offsets), torch.Size(chunk.sizes)) for chunk in chunks],
    )
    for read in create_read_items_for_chunk_list("", stored, _local_shards(target)):
        view = box(target.to_local(), tuple(read.dest_offsets), tuple(read.lengths))
        yield view, by_offsets[tuple(read.storage_index.offset or ())], tuple(read.storage_offsets)


def put_sharded(
    state_dict: Mapping[str, Tensor], transport: Transport, bucket_bytes: int, commit: Callable[[Packed], int]
) -> int:
    """Every rank shares its shards, and the first commits them all. Only layouts pass between ranks."""
    mesh = max((t.device_mesh for t in state_dict.values() if isinstance(t, DTensor)), key=DeviceMesh.size)
    if mesh.size() == 1:
        return commit(pack(state_dict, transport.share, bucket_bytes))
    first = not any(mesh.get_coordinate() or ())
    # Plain tensors are the same on every rank, so the first alone writes them.
    mine = {name: tensor for name, tensor in state_dict.items() if first or isinstance(tensor, DTensor)}
    parts = _on_every_rank(
        mesh, lambda: transport.hand_over(pack(mine, transport.share, bucket_bytes)), "share its shards"
    )
    return _on_every_rank(mesh, lambda: commit(merge(parts)) if first else 0, "learn the new version")[0]


def _local_shards(tensor: DTensor) -> list[ChunkStorageMetadata]:
    if any(placement.is_partial() for placement in tensor.placements):
        raise ValueError(
            f"A DTensor has placements {tensor.placements}, and a Partial one holds no final values. "
            "Call redistribute to make it Shard or Replicate."
        )
    return tensor.__create_chunk_list__() if tensor.to_local().numel() else []


def _on_every_rank(mesh: DeviceMesh, step: Callable[[], Any], purpose: str) -> list[Any]:
    """Each rank's result of `step`, in mesh order. An error on one is raised on all, so that none hangs."""
    try:
        results = [step()]
    except Exception as error:
        results = [error]
    for dim in reversed(range(mesh.ndim)):
        gathered: list[Any] = [None] * mesh.size(dim)
        try:
            dist.all_gather_object(gathered, results, group=mesh.get_group(dim))
        except RuntimeError as error:
            raise RuntimeError(
                f"A rank died, or the process group's timeout passed, while we waited for each to {purpose}. "
                "Every rank of the mesh must call put_state_dict."
            ) from error
        results = [result for part in gathered for result in part]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
