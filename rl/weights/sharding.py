"""DTensors: each rank writes and reads only its shard, as torch.distributed.checkpoint plans it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list
from torch.distributed.tensor import DTensor

from rl.weights.layout import Chunk, Index, box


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


def _local_shards(tensor: DTensor) -> list[ChunkStorageMetadata]:
    if any(placement.is_partial() for placement in tensor.placements):
        raise ValueError(
            f"A DTensor has placements {tensor.placements}, and a Partial one holds no final values. "
            "Call redistribute to make it Shard or Replicate."
        )
    return tensor.__create_chunk_list__() if tensor.to_local().numel() else []
