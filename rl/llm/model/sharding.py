"""FSDP2: a model's weights in shards, one on each learner."""

from typing import Any

import torch
from torch import Tensor, nn

from rl.runtime.process_group import device_mesh
from rl.weights.layout import is_sharded


class Deferred:
    """Moves a module's parameters to the meta device, and keeps their values, which are mapped from the model's files.

    Args:
        dtype: What the parameters are to become, or None for what they are.
    """

    def __init__(self, module: nn.Module, dtype: torch.dtype | None) -> None:
        self._values = {name: parameter.data for name, parameter in module.named_parameters()}
        stand_ins = {
            p: nn.Parameter(torch.empty_like(p, device="meta", dtype=dtype), p.requires_grad)
            for p in module.parameters()
        }
        for layer in module.modules():
            for name, parameter in list(layer.named_parameters(recurse=False, remove_duplicate=False)):
                setattr(layer, name, stand_ins[parameter])
            for name, buffer in layer.named_buffers(recurse=False):
                if dtype and buffer.is_floating_point():
                    setattr(layer, name, buffer.to(dtype))

    @torch.no_grad()
    def fill(self, module: nn.Module, device: torch.device) -> None:
        """Give the sharded module its memory. Only this learner's part of the files is read."""
        buffers = dict(module.named_buffers(remove_duplicate=False))
        module.to_empty(device=device)
        for name, buffer in module.named_buffers():
            buffer.copy_(buffers[name])
        parameter: Any
        for name, parameter in module.named_parameters():
            chunks, rank = self._values.pop(name).chunk(parameter.device_mesh.size()), parameter.device_mesh.get_rank()
            if rank < len(chunks):
                parameter.to_local().copy_(chunks[rank])


def shard(module: Any, device: torch.device) -> None:
    """Each decoder layer is gathered while it runs, and the embeddings and the head for a whole pass."""
    from torch.distributed.fsdp import fully_shard

    mesh, kinds = device_mesh(device), module.model._no_split_modules or ()
    layers: list[nn.Module] = [m for m in module.modules() if type(m).__name__ in kinds]
    for part in (*reversed(layers), module):  # What lies within another comes first.
        fully_shard(part, mesh=mesh, reshard_after_forward=True)


def most_of_any_learner(count: int) -> int:
    """All learners must ask."""
    most = torch.tensor(count)
    torch.distributed.all_reduce(most, torch.distributed.ReduceOp.MAX)
    return int(most)


def whole(tensor: Tensor) -> Tensor:
    """A sharded tensor gathered from all learners, which must all ask. Any other as it is."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor  # type: ignore[attr-defined]


def placed_like(tensor: Tensor, like: Any) -> Tensor:
    """This learner's shard of a whole `tensor`, if `like` is sharded and has its shape."""
    if not is_sharded(like) or tensor.shape != like.shape:
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor.to(like.device), like.device_mesh, like.placements, src_data_rank=None)
