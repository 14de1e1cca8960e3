"""Gymnasium spaces as array layouts: stacking, flattening, action masks and images."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rl.data.columns import Columns
from rl.data.tree import Tree
from rl.env.text import is_text
from rl.errors import BadEnvData

NO_BOUND = 1e30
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
            + " For text, set environment(text_observations='drop') or 'embed'."
            * is_text(space)
        )


def map_leaves(space: spaces.Space, function: Callable[[Path], Any], as_space: bool = False, path: Path = ()) -> Any:
    """`function(path)` for each leaf of `space`, nested as its members are or, `as_space`, as it is itself."""
    if isinstance(space, spaces.Dict):
        items = [(key, map_leaves(part, function, as_space, (*path, key))) for key, part in space.items()]
        return spaces.Dict(items) if as_space else dict(items)
    if isinstance(space, spaces.Tuple):
        parts = tuple(map_leaves(part, function, as_space, (*path, i)) for i, part in enumerate(space))
        return spaces.Tuple(parts) if as_space else parts
    return function(path)


def as_gymnasium(space: Any) -> spaces.Space:
    """The same space, if it is one of the old Gym's, which some simulators still use."""
    if isinstance(space, spaces.Space):
        return space
    match type(space).__name__:
        case "Box":
            return spaces.Box(space.low, space.high, space.shape, space.dtype)
        case "Discrete":
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(space.n)
        case "Tuple":
            return spaces.Tuple(map(as_gymnasium, space.spaces))
        case "Dict":
            return spaces.Dict([(key, as_gymnasium(part)) for key, part in space.spaces.items()])
    raise ValueError(f"The env has the space {space!r:.200}. It must be one of Gymnasium's.")


def bounded(space: spaces.Box) -> np.ndarray:
    """Which entries have both bounds. Many envs write "unbounded" as the largest float."""
    return (np.abs(space.low.astype(float)) < NO_BOUND) & (np.abs(space.high.astype(float)) < NO_BOUND)


def at(tree: Tree, path: Path) -> Any:
    for key in path:
        tree = tree[key]
    return tree


def stacker(space: spaces.Space) -> Callable[[Sequence[Any]], Tree]:
    """A function that copies members of `space` into arrays with one row each. Floats become float32.

    It refuses a value that the copy would change, and a choice that the space does not have.
    """
    if isinstance(space, spaces.Dict):
        by_key = {key: stacker(part) for key, part in space.items()}
        return lambda rows: {key: stack([row[key] for row in rows]) for key, stack in by_key.items()}
    if isinstance(space, spaces.Tuple):
        parts = [stacker(part) for part in space]
        return lambda rows: tuple([stack([row[i] for row in rows]) for i, stack in enumerate(parts)])
    ((_, leaf),) = leaf_spaces(space)
    dtype, shape = np.float32 if leaf.dtype.kind == "f" else leaf.dtype, leaf.shape

    is_exact, has_choices = leaf.dtype.kind != "f", choice_check(leaf)

    def stack_leaf(rows: Sequence[Any]) -> np.ndarray:
        try:
            array = np.array(rows, None if is_exact else dtype)
            if is_exact and array.dtype != dtype:
                with np.errstate(invalid="ignore"):
                    given, array = array, array.astype(dtype)
                if not np.array_equal(given, array):
                    raise ValueError
            if array.shape[1:] == shape and (has_choices is None or has_choices(array)):
                return array
        except (TypeError, ValueError, OverflowError):
            pass
        for row in rows if len(rows) > 1 else ():
            stack_leaf([row])  # So that the message shows the one at fault.
        raise misfit(leaf, rows[0])

    return stack_leaf


def misfit(leaf: Any, value: Any) -> BadEnvData:
    return BadEnvData(
        f"The env returned an observation that does not fit its observation_space, {leaf}, of shape {leaf.shape} and "
        f"dtype {leaf.dtype}. It is {value!r:.200}. Correct the space or the observation."
    )


def choice_check(leaf: Any) -> Callable[[np.ndarray], bool] | None:
    """For Discrete and MultiDiscrete, a function that tells whether rows hold only choices that exist."""
    if isinstance(leaf, spaces.Discrete):
        low, high = int(leaf.start), int(leaf.start) + int(leaf.n)
        return lambda rows: all(low <= value < high for value in set(rows.tolist()))
    if isinstance(leaf, spaces.MultiDiscrete):
        ends = leaf.start.astype(np.int64) + leaf.nvec
        return lambda rows: bool(((leaf.start <= rows) & (rows < ends)).all())
    return None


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
    if getattr(leaf, "is_known_image", False):
        return True
    side = sorted(leaf.shape)[-2]
    return side >= 8 if is_pixels(leaf) else len(leaf.shape) == 3 and side >= 16


def is_pixels(leaf: spaces.Box) -> bool:
    return leaf.dtype == np.uint8 and leaf.high.max() == 255


def channels_come_first(leaf: spaces.Box) -> bool:
    """Of three axes, the channels are the one beside a square, or else the shorter of the outer two."""
    if (known := getattr(leaf, "channels_first", None)) is not None:
        return bool(known)
    first, middle, last = leaf.shape[-3:]
    return middle == last or (first != middle and first <= last)
