"""Between NumPy trees and torch trees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rl.data.device_array import DeviceArray
from rl.data.tree import Tree, tree_map

MOST_TO_JOIN = 2**12


def to_torch(tree: Tree, device: torch.device | str = "cpu") -> Tree:
    """Tensors on `device`, with float64 as float32. Object arrays, such as infos, stay as they are."""

    # A copy to a GPU need not wait for the work that is queued there. One back from it must.
    queued = torch.device(device).type != "cpu"

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.to(device, non_blocking=queued)
        if type(leaf) is DeviceArray:
            return leaf.tensor.to(device, non_blocking=queued)
        leaf = np.asarray(leaf)
        if leaf.dtype == object:
            return leaf
        if leaf.dtype == np.float64:
            leaf = leaf.astype(np.float32)
        elif leaf.dtype.kind == "u" and leaf.itemsize > 1:  # Torch can hardly compute with these.
            leaf = leaf.astype(np.int64)
        elif not leaf.flags.writeable:  # Arrays in Ray's object store are read-only.
            leaf = leaf.copy()
        return torch.from_numpy(leaf).to(device, non_blocking=queued)

    return tree_map(convert, tree)


def to_numpy(tree: Tree) -> Tree:
    return tree_map(lambda x: x.detach().cpu().numpy() if isinstance(x, torch.Tensor) else np.asarray(x), tree)


def in_float32(tree: Tree) -> Tree:
    """With the tensors that autocast has left in bfloat16 widened."""
    return tree_map(lambda x: x.float() if isinstance(x, torch.Tensor) and x.dtype == torch.bfloat16 else x, tree)


def groups_to_join(tensors: Sequence[torch.Tensor]) -> list[list[int]]:
    """Their places, grouped for elementwise work. Small ones share a kernel, and a large one is not worth copying."""
    small = [place for place, tensor in enumerate(tensors) if tensor.numel() <= MOST_TO_JOIN]
    return [[place] for place in range(len(tensors)) if place not in small] + ([small] if small else [])


def joined(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """All their elements in one new vector."""
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def spread(vector: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
    """Write a vector like that of `joined` back into the tensors."""
    for tensor, part in zip(tensors, vector.split([tensor.numel() for tensor in tensors])):
        tensor.copy_(part.view_as(tensor))
