"""Version 1 of the protocol's bodies: from JSON to a checked request, and from actions and spaces to JSON."""

import hashlib
import json
import math
from http import HTTPStatus
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rl.data import tree
from rl.data.columns import Columns
from rl.env.external.episodes import Refusal, Request
from rl.env.spaces import categories, has_mask, leaf_spaces, stacker
from rl.errors import BadEnvData

LARGEST_FLOAT = float(np.finfo(np.float32).max)


class _Step(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    episode: Annotated[str, Field(min_length=1, max_length=128)]
    step: Annotated[int, Field(ge=0)]
    observation: Any
    reward: Annotated[float, Field(ge=-LARGEST_FLOAT, le=LARGEST_FLOAT, allow_inf_nan=False)] = 0.0
    terminated: bool = False
    truncated: bool = False
    info: dict[str, Any] = {}


def largest_body(space: spaces.Space) -> int:
    """In bytes: room for each number of an observation at full length, and for the other fields."""
    return 2**16 + 32 * sum(math.prod(leaf.shape) for _, leaf in leaf_spaces(space))


def read_step(body: bytes, observation_space: spaces.Space, action_space: spaces.Space) -> Request:
    try:
        step = _Step.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        raise _bad(".".join(map(str, fault["loc"])) or "body", f"is refused. {fault['msg']}") from None
    for name in "reward", "terminated", "truncated":
        if not step.step and getattr(step, name):
            raise _bad(name, "cannot be set at step 0, before any action")
    if step.step and "reward" not in step.model_fields_set:
        raise _bad("reward", "is missing. Each step after the first needs the reward of the last action")
    if Columns.ACTION_MASK in step.info:
        raise _bad("info.action_mask", "is not read. Put the mask into a Dict observation")
    obs = _member(observation_space, step.observation, "observation")
    if has_mask(observation_space) and not (step.terminated or step.truncated):
        _require_a_legal_action(obs[Columns.ACTION_MASK], action_space)
    digest = hashlib.sha256(json.dumps(vars(step), sort_keys=True).encode()).digest()
    return Request(step.episode, step.step, digest, obs, step.reward, step.terminated, step.truncated, step.info)


def plain(action: Any) -> Any:
    return tree.tree_map(lambda leaf: np.asarray(leaf).tolist(), action)


def described(space: Any) -> dict[str, Any]:
    kind = {"type": type(space).__name__}
    if isinstance(space, spaces.Dict):
        return kind | {"spaces": {key: described(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return kind | {"spaces": list(map(described, space))}
    numbers = {name: getattr(space, name) for name in ("n", "nvec", "start", "low", "high") if hasattr(space, name)}
    finite = {
        name: np.where(np.isfinite(value), np.asarray(value).astype(object), np.array(None))
        for name, value in numbers.items()
    }
    return kind | {"shape": space.shape, "dtype": space.dtype.name, **plain(finite)}


def _member(space: Any, value: Any, field: str) -> Any:
    if isinstance(space, spaces.Dict):
        if not isinstance(value, dict):
            raise _bad(field, f"must be an object with the keys {list(space)}")
        for key in value.keys() ^ space.keys():
            raise _bad(f"{field}.{key:.80}", "is missing" if key in space.spaces else "is not in the observation space")
        return {key: _member(part, value[key], f"{field}.{key}") for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if not isinstance(value, list) or len(value) != len(space):
            raise _bad(field, f"must be a list of {len(space)} parts")
        return tuple(_member(part, own, f"{field}.{i}") for i, (part, own) in enumerate(zip(space, value)))
    try:
        given = np.array(value)
        if given.dtype.kind in "biuf" and (np.abs(given, dtype=float) <= LARGEST_FLOAT).all():
            return stacker(space)([given])[0]
    except (BadEnvData, ValueError):
        pass
    raise _bad(field, f"must be finite numbers of shape {list(space.shape)} that fit {space}")


def _require_a_legal_action(mask: Any, action_space: spaces.Space) -> None:
    flags = np.concatenate([np.ravel(leaf) for _, leaf in tree.leaves(mask)])
    counts = [count for _, leaf in leaf_spaces(action_space) for count in (categories(leaf) or [()])[0]]
    if not all(part.any() for part in np.split(flags, np.cumsum(counts, dtype=int)[:-1])):
        raise _bad("observation.action_mask", "allows no action")


def _bad(field: str, problem: str) -> Refusal:
    return Refusal(HTTPStatus.BAD_REQUEST, f"{field:.200} {problem}.", field[:200])
