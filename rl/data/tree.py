"""Arrays nested in dicts and tuples, as Dict and Tuple spaces give them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from rl.data.device_array import DeviceArray

Tree = Any


def tree_map(fn: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `fn` to the leaves at the same place in each tree."""
    if isinstance(tree, dict):
        return {key: tree_map(fn, value, *[other[key] for other in others]) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple([tree_map(fn, *parts) for parts in zip(tree, *others)])
    return fn(tree, *others)


def leaves(tree: Tree, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf with its path, such as `obs/position`."""
    if isinstance(tree, dict | tuple):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(value, f"{path}/{key}" if path else str(key))
    else:
        yield path, tree


def _join(join: Callable[[Any], Any], trees: Sequence[Tree]) -> Tree:
    first = trees[0]
    if isinstance(first, dict):
        return {key: _join(join, [tree[key] for tree in trees]) for key in first}
    if isinstance(first, tuple):
        return tuple([_join(join, parts) for parts in zip(*trees)])
    return join(trees)


def _concatenate(parts: Sequence[Any]) -> np.ndarray:
    if type(parts[0]) is list and set(map(type, parts)) == {list}:  # NumPy would make an array of each first.
        return np.array(list(chain.from_iterable(parts)))
    return np.concatenate(parts)


def concat(trees: Sequence[Tree]) -> Tree:
    return copy(trees[0]) if len(trees) == 1 else _join(_concatenate, trees)


def stack(trees: Sequence[Tree]) -> Tree:
    return _join(np.array, trees)


def take(tree: Tree, rows: Any) -> Tree:
    if isinstance(tree, dict):
        return {key: take(value, rows) for key, value in tree.items()}
    return tuple([take(part, rows) for part in tree]) if isinstance(tree, tuple) else tree[rows]


def copy(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: value.copy() if type(value) is np.ndarray else copy(value) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map(copy, tree))
    return tree.copy() if type(tree) is DeviceArray else np.array(tree)


def replace(tree: Tree, rows: Any, values: Tree) -> Tree:
    """A copy of `tree` with `values` in `rows`. The original may already be recorded, so it stays."""
    if isinstance(tree, dict):
        return {key: replace(part, rows, values[key]) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple([replace(part, rows, own) for part, own in zip(tree, values)])
    tree = tree.copy()
    tree[rows] = values
    return tree


def unstack(tree: Tree) -> Sequence[Any]:
    """One tree per row. Integers come out as Python's."""
    if isinstance(tree, dict):
        return [dict(zip(tree, row)) for row in zip(*map(unstack, tree.values()))]
    if isinstance(tree, tuple):
        return list(zip(*map(unstack, tree)))
    if tree.ndim > 1:
        return tree
    return tree.tolist() if tree.dtype.kind in "iuO" else [np.array(value) for value in tree]


def objects(values: Sequence[Any]) -> np.ndarray:
    """A one-dimensional object array, whatever the values are."""
    return np.fromiter(values, dtype=object, count=len(values))
