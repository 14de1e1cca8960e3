"""The built-in connectors' `transform`, in torch. Every export is checked against the NumPy originals."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from rl.connectors import Connector, ConnectorStep, FlattenObservations, FrameStacking, MeanStdFilter
from rl.connectors import PrevActionsPrevRewards as Past
from rl.data.tree import Tree
from rl.env.spaces import at, flat_size, leaf_spaces, one_hot_shift


def transform(connector: Connector, obs: Tree, step: Any, seen: spaces.Space, actions: spaces.Space) -> Tree:
    """`step` holds tensors, and `seen` is the space that reaches this connector."""
    if hasattr(connector, "transform_tensors"):
        return connector.transform_tensors(obs, step)  # type: ignore[operator]
    twin = _TWINS.get(type(connector).transform)
    return twin(connector, obs, step, seen, actions) if twin else connector.transform(obs, step)


def reads_rewards(connector: Connector) -> bool:
    """A connector of the user's may."""
    if type(connector).transform is Past.transform:
        return bool(connector.n_prev_rewards)
    return type(connector).transform not in (*_TWINS, Connector.transform)


def _flat(space: spaces.Space, tree: Tree) -> Tensor:
    parts = []
    for path, leaf in leaf_spaces(space):
        values = at(tree, path)
        values = values.reshape(values.shape[0], -1)
        if (shift := one_hot_shift(leaf)) is not None:
            positions = values.long() + torch.from_numpy(shift)
            values = (positions[..., None] == torch.arange(flat_size(leaf))).float().sum(1)
        parts.append(values.float())
    return torch.cat(parts, 1)


def _flatten(_: Any, obs: Tree, step: ConnectorStep, seen: spaces.Space, actions: spaces.Space) -> Tensor:
    return _flat(seen, obs)


def _stack_frames(own: Any, obs: Tree, step: ConnectorStep, seen: Any, actions: spaces.Space) -> Tree:
    def frame(path: Any, part: Any) -> Tensor:
        return _flat(part.space, at(obs, path)) if part.flatten else at(obs, path).reshape(-1, *part.shape)

    frames = (*step.memory, own.by_part(frame))
    step.memory = frames[1:]
    return own.by_part(lambda path, part: torch.cat([at(frame, path) for frame in frames], part.axis + 1))


def _append_past(_: Any, obs: Tree, step: Any, seen: spaces.Space, actions: spaces.Space) -> Tree:
    newest = _flat(actions, step.prev_actions) * (~step.first[:, None]).float(), step.prev_rewards[:, None]
    step.memory = tuple(torch.cat(pair, 1)[:, pair[1].shape[1] :] for pair in zip(step.memory, newest))
    past = torch.cat(step.memory, 1)
    is_flat = isinstance(seen, spaces.Box) and len(seen.shape) == 1
    return torch.cat([obs.float(), past], 1) if is_flat else {"obs": obs, "past": past}


def _normalize(own: Any, obs: Tree, step: ConnectorStep, seen: Any, actions: spaces.Space) -> Tree:
    values = obs if own.keys is None else torch.cat([_flat(seen[key], obs[key]) for key in own.keys], 1)
    values = ((values.double() - own.mean) / (own.variance + 1e-8).sqrt()).float()
    values = values if own.clip_by_value is None else values.clamp(-own.clip_by_value, own.clip_by_value)
    return values if own.keys is None else own.put_back(obs, values)


_TWINS: dict[Any, Callable[..., Tree]] = {
    FlattenObservations.transform: _flatten,
    FrameStacking.transform: _stack_frames,
    Past.transform: _append_past,
    MeanStdFilter.transform: _normalize,
}
