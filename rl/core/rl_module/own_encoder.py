"""The user's network in the place of the default encoder's CNNs, embeddings and flattening."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl.data import tree
from rl.data.tensors import to_torch
from rl.data.tree import Tree
from rl.env.spaces import at, leaf_spaces, stacker


class OwnEncoder(nn.Module):
    """Gives `network` one axis of rows, also when columns have a time axis, and finds its size by trying it."""

    def __init__(self, given: Any, space: spaces.Space) -> None:
        super().__init__()
        self.network = copy.deepcopy(given) if isinstance(given, nn.Module) else given(space)
        if not isinstance(self.network, nn.Module):
            raise TypeError(f"model_config's encoder gave {self.network!r:.80}. It must give a torch.nn.Module.")
        self._path, leaf = next(leaf_spaces(space))
        self._rank = len(leaf.shape)
        name = type(self.network).__name__
        with torch.no_grad():
            try:
                features = self.network.eval()(to_torch(stacker(space)([_any_member(space)] * 2)))
            except (RuntimeError, TypeError, LookupError, NotImplementedError) as error:
                raise ValueError(
                    f"model_config's encoder, {name}, fails on two observations from {space}: {error}. It gets them "
                    "with their own dtypes, so pixels are uint8."
                ) from error
        if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == 2):
            raise ValueError(
                f"model_config's encoder, {name}, returned {getattr(features, 'shape', type(features))} for two "
                "observations. It must return a tensor of [rows, features]."
            )
        self.size = features.shape[1]

    def forward(self, obs: Tree) -> Tensor:
        first = at(obs, self._path)
        leading = first.shape[: first.ndim - self._rank]
        if len(leading) == 1:
            return self.network(obs)
        return self.network(tree.tree_map(lambda leaf: leaf.flatten(0, len(leading) - 1), obs)).unflatten(0, leading)


def _any_member(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _any_member(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_any_member, space))
    zeros = np.zeros(space.shape, space.dtype)
    return zeros.clip(space.low, space.high) if isinstance(space, spaces.Box) else zeros + getattr(space, "start", 0)
