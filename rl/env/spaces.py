"""Gymnasium spaces as array layouts: stacking, flattening, action masks and images."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rl.data.columns import Columns
from rl.data.tree import Tree
from rl.errors import BadEnvData

Path = tuple[Any, ...]
Leaf = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def leaf_spaces(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The array-valued spaces inside `space`, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaf_spaces(part, (*path, key))
    elif isinstance(space, Leaf):
        yield path, space
    else:
        raise ValueError(
            f"The space {space} has no fixed array shape. Wrap the env so that it uses Box, Discrete, "
            "MultiDiscrete or MultiBinary, alone or in a Dict or Tuple."
        )


def at(tree: Tree, path: Path) -> Any:
    for key in path:
        tree = tree[key]
    return tree


def stacker(space: spaces.Space) -> Callable[[Sequence[Any]], Tree]:
    """A function that copies members of `space` into arrays with one row each. Floats become float32."""
    if isinstance(space, spaces.Dict):
        by_key = {key: stacker(part) for key, part in space.items()}
        return lambda rows: {key: stack([row[key] for row in rows]) for key, stack in by_key.items()}
    if isinstance(space, spaces.Tuple):
        parts = [stacker(part) for part in space]
        return lambda rows: tuple([stack([row[i] for row in rows]) for i, stack in enumerate(parts)])
    ((_, leaf),) = leaf_spaces(space)
    dtype, shape = np.float32 if leaf.dtype.kind == "f" else leaf.dtype, leaf.shape

    def stack_leaf(rows: Sequence[Any]) -> np.ndarray:
        try:
            array = np.array(rows, dtype)
            if array.shape[1:] == shape:
                return array
        except (TypeError, ValueError):
            pass
        raise BadEnvData(
            f"The env returned an observation that does not fit its observation_space, {leaf}, of shape "
            f"{shape}. One of them is {rows[0]!r:.200}. Correct the space or the observation."
        )

    return stack_leaf


def categories(leaf: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """For Discrete and MultiDiscrete, each entry's number of choices and its first choice."""
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec), np.ravel(leaf.start)
    return None


def flat_size(leaf: Any) -> int:
    counts = categories(leaf)
    return int(counts[0].sum()) if counts else math.prod(leaf.shape)


def one_hot_shift(leaf: Any) -> np.ndarray | None:
    """What to add to each entry of a discrete leaf to get its position in the one-hot vector."""
    counts = categories(leaf)
    return None if counts is None else (counts[0].cumsum() - counts[0] - counts[1]).astype(np.int64)


def flattener(space: spaces.Space) -> Callable[[Tree], np.ndarray]:
    """A function from stacked members of `space` to float32 `[N, size]`, with discrete parts one-hot."""
    if isinstance(space, spaces.Box):
        if len(space.shape) == 1:
            return lambda rows: np.asarray(rows, np.float32)
        return lambda rows: np.asarray(rows, np.float32).reshape(len(rows), -1)
    layout = [(path, flat_size(leaf), one_hot_shift(leaf)) for path, leaf in leaf_spaces(space)]

    def flatten(tree: Tree) -> np.ndarray:
        parts = []
        for path, size, shift in layout:
            leaf = at(tree, path)
            leaf = leaf.reshape(len(leaf), -1)
            if shift is not None:
                positions, leaf = leaf.astype(np.int64) + shift, np.zeros((len(leaf), size), np.float32)
                np.put_along_axis(leaf, positions, 1, axis=1)
            parts.append(leaf)
        return (parts[0] if len(parts) == 1 else np.concatenate(parts, 1)).astype(np.float32, copy=False)

    return flatten


def flat_box(space: spaces.Space) -> spaces.Box:
    """The space of `flattener(space)`'s rows."""
    return spaces.Box(-np.inf, np.inf, (sum(flat_size(leaf) for _, leaf in leaf_spaces(space)),), np.float32)


def has_mask(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Dict) and Columns.ACTION_MASK in space.spaces


def without_mask(obs: Any) -> Any:
    """What a module observes of a Dict with an `action_mask`: the other entry, or a dict of the others."""
    rest = dict(obs.items())
    rest.pop(Columns.ACTION_MASK, None)
    if len(rest) == 1:
        return rest.popitem()[1]
    return spaces.Dict(rest) if isinstance(obs, spaces.Dict) else rest


def is_image(leaf: Any) -> bool:
    """Planes of at least 8×8 pixels with values up to 255, or any planes of at least 16×16."""
    if not isinstance(leaf, spaces.Box) or len(leaf.shape) not in (2, 3):
        return False
    side = sorted(leaf.shape)[-2]
    return side >= 8 if is_pixels(leaf) else len(leaf.shape) == 3 and side >= 16


def is_pixels(leaf: spaces.Box) -> bool:
    return leaf.dtype == np.uint8 and leaf.high.max() == 255


def channels_come_first(leaf: spaces.Box) -> bool:
    """Of three axes, the channels are the one beside a square, or else the shorter of the outer two."""
    first, middle, last = leaf.shape
    return middle == last or (first != middle and first <= last)
