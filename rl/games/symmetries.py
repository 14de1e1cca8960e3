"""A board's symmetries, as permutations of its observation and its actions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rl.env.open_spiel import OpenSpielEnv
from rl.errors import suggest

# Each moves the last two axes of an observation, which are the board's rows and columns.
MOTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mirror": lambda board: board[..., ::-1],
    "flip": lambda board: board[..., ::-1, :],
    "half_turn": lambda board: board[..., ::-1, ::-1],
    "transpose": lambda board: board.swapaxes(-1, -2),
}
CHECKED_GAMES, CHECKED_MOVES, MOST_SYMMETRIES = 20, 200, 64


def symmetry_group(named: Sequence[Any], shape: tuple[int, ...], num_actions: int) -> tuple[np.ndarray, np.ndarray]:
    """All combinations of the named symmetries, the identity first: `[G, observation size]` and `[G, actions]`.

    An image of a flat observation, or of anything that is given by action, is `values[row]`.
    """
    size, generators = int(np.prod(shape)), [_permutation(own, shape, num_actions) for own in named]
    group = [np.arange(size + num_actions)]
    for member in group:
        for cells, actions in generators:
            product = member[np.concatenate([cells, size + actions])]
            if not any((product == other).all() for other in group):
                group.append(product)
        if len(group) > MOST_SYMMETRIES:
            raise ValueError(f"symmetries combine to more than {MOST_SYMMETRIES}. Name fewer.")
    return np.stack(group)[:, :size], np.stack(group)[:, size:] - size


def check_symmetries(named: Sequence[Any], env: OpenSpielEnv) -> None:
    """Play random games beside their images, and refuse a symmetry under which the two part ways."""
    if named and env.has_chance:
        raise ValueError(f"symmetries cannot be checked in {env.game}, because chance moves in it. Drop them.")
    space: Any = env.observation_space
    rng = np.random.default_rng(0)
    for own in named:
        cells, actions = _permutation(own, space["observation"].shape, env.game.num_distinct_actions())
        if not all(_image_follows(env, cells, np.argsort(actions), rng) for _ in range(CHECKED_GAMES)):
            raise ValueError(
                f"symmetries has {own!r:.60}, but a game of {env.game} and its image under that differ. Drop it, or "
                "give the actions' order too, as in {'board': 'mirror', 'actions': [...]}."
            )


def _image_follows(env: OpenSpielEnv, cells: np.ndarray, images: np.ndarray, rng: np.random.Generator) -> bool:
    position, image = env.game.new_initial_state(), env.game.new_initial_state()
    for _ in range(CHECKED_MOVES):
        mover, legal = position.current_player(), position.legal_actions()
        if (mover, position.returns()) != (image.current_player(), image.returns()):
            return False
        if not legal:
            break
        seen, seen_in_image = env.observe_many([position, image], [mover, mover]).reshape(2, -1)
        if sorted(images[legal]) != image.legal_actions() or (seen[cells] != seen_in_image).any():
            return False
        position.apply_action(action := rng.choice(legal))
        image.apply_action(images[action])
    return True


def _permutation(symmetry: Any, shape: tuple[int, ...], num_actions: int) -> tuple[np.ndarray, np.ndarray]:
    parts = dict(symmetry) if isinstance(symmetry, Mapping) else {"board": symmetry}
    board, actions, size = parts.pop("board", None), parts.pop("actions", None), int(np.prod(shape))
    if parts or board is None or (actions is None and not isinstance(board, str)):
        raise ValueError(f"symmetries has {symmetry!r:.60}. Give a name, or a dict with 'board' and 'actions'.")
    if isinstance(board, str):
        if board not in MOTIONS:
            raise ValueError(f"There is no symmetry {board!r}.{suggest(board, MOTIONS, 'Symmetries')}")
        if len(shape) < 2 or (board == "transpose" and shape[-1] != shape[-2]):
            raise ValueError(f"symmetries has {board!r}, which does not fit an observation of shape {shape}. Drop it.")
        if actions is None:
            actions = _moved_actions(board, shape[-2], shape[-1], num_actions)
        board = MOTIONS[board](np.arange(size).reshape(shape)).ravel()
    for name, order, count in ("board", board, size), ("actions", actions, num_actions):
        if np.shape(order) != (count,) or sorted(order) != list(range(count)):
            raise ValueError(f"A symmetry's {name} must list each of the numbers from 0 to {count - 1} once.")
    return np.asarray(board, np.intp), np.asarray(actions, np.intp)


def _moved_actions(name: str, rows: int, columns: int, num_actions: int) -> np.ndarray:
    """For actions that are the columns, or the cells and then any others, such as a pass."""
    grid = np.arange(columns if num_actions < rows * columns else rows * columns).reshape(-1, columns)
    return np.concatenate([MOTIONS[name](grid).ravel(), np.arange(grid.size, num_actions)])
