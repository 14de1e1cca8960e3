"""The array helpers that RLlib's scripts import."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rl.data import tree
from rl.data.tensors import to_numpy, to_torch
from rl.env.spaces import leaf_spaces
from rl.ops.losses import explained_variance as explained_variance


def batch(list_of_structs: Sequence[Any]) -> Any:
    """Stack equal nests of values into one nest of arrays."""
    return tree.stack(list_of_structs)


def unbatch(batches_struct: Any) -> list[Any]:
    """The inverse of `batch`."""
    return list(tree.unstack(batches_struct))


def flatten_space(space: spaces.Space) -> list[spaces.Space]:
    """The spaces inside nested Dicts and Tuples."""
    return [leaf for _, leaf in leaf_spaces(space)]


def convert_to_numpy(x: Any) -> Any:
    """The same nest, with its tensors as arrays."""
    return list(map(convert_to_numpy, x)) if isinstance(x, list) else to_numpy(x)


def convert_to_torch_tensor(x: Any, device: Any = None) -> Any:
    """The same nest, with its arrays as tensors on `device`."""
    return (
        [convert_to_torch_tensor(item, device) for item in x] if isinstance(x, list) else to_torch(x, device or "cpu")
    )


def resize(img: np.ndarray, height: int, width: int) -> np.ndarray:
    """An image with or without a last axis of channels, by area."""
    planes = torch.tensor(np.atleast_3d(img).copy(), dtype=torch.float32).permute(2, 0, 1)
    scaled = torch.nn.functional.adaptive_avg_pool2d(planes, (height, width)).permute(1, 2, 0)
    return scaled.reshape(height, width, *img.shape[2:]).numpy().astype(img.dtype)


def softmax(x: Any, axis: int = -1) -> np.ndarray:
    """Probabilities from logits, as an array."""
    return torch.as_tensor(x).softmax(axis).numpy()


def sigmoid(x: Any) -> np.ndarray:
    """1 / (1 + exp(-x)), as an array."""
    return torch.as_tensor(x).sigmoid().numpy()


def one_hot(x: Any, space: Any = None, *, depth: int = 0) -> Any:
    """RLlib has two of this name: for a tensor and its space, and for an array and its depth."""
    if isinstance(space, spaces.MultiDiscrete):
        return torch.cat([one_hot(x[..., i], spaces.Discrete(n)) for i, n in enumerate(space.nvec)], -1)
    if isinstance(space, spaces.Discrete):
        return torch.nn.functional.one_hot(x.long(), int(space.n))
    return np.eye(space or depth or np.max(x) + 1, dtype=np.float32)[np.asarray(x, int)]
