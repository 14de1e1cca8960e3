"""Publishing DTensors, which takes every rank of their mesh."""

from collections.abc import Callable, Mapping
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from rl.weights.packing import Packed, merge, pack
from rl.weights.transport import Transport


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
