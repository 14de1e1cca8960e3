"""FSDP2: a model's weights in shards, one on each learner."""

from typing import Any

import torch
from torch import Tensor, nn

from rl.runtime.process_group import device_mesh
from rl.weights.layout import is_sharded


def shard(module: Any, device: torch.device) -> None:
    """Each decoder layer is gathered while it runs, and the embeddings and the head for a whole pass."""
    from torch.distributed.fsdp import fully_shard

    mesh = device_mesh(device)
    layers: list[nn.Module] = [m for m in module.modules() if type(m).__name__ in module.model._no_split_modules]
    for part in (*layers, module.model):
        fully_shard(part, mesh=mesh, reshard_after_forward=True)


def whole(tensor: Tensor) -> Tensor:
    """A sharded tensor gathered from all learners, which must all ask. Any other as it is."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor  # type: ignore[attr-defined]


def placed_like(tensor: Tensor, like: Any) -> Tensor:
    """This learner's shard of a whole `tensor`, if `like` is sharded and has its shape."""
    if not is_sharded(like) or tensor.shape != like.shape:
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor.to(like.device), like.device_mesh, like.placements, src_data_rank=None)
