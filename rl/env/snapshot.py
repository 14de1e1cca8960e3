"""An env's state in the middle of an episode, as plain values, so that a checkpoint can go on from there."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl.errors import accepts

# All that changes in Gymnasium's own envs and wrappers, besides their generators.
_ATTRIBUTES = {
    "gymnasium.envs.classic_control.": ("state", "steps", "prev_done", "steps_beyond_terminated", "last_u"),
    "gymnasium.envs.toy_text.": ("s", "lastaction", "fickle_step", "dealer", "player"),
    "gymnasium.wrappers.common:TimeLimit": ("_elapsed_steps",),
    "gymnasium.wrappers.common:OrderEnforcing": (),
    "gymnasium.wrappers.common:PassiveEnvChecker": (),
    "gymnasium.wrappers.transform_": (),
}


class NoSnapshot(Exception):
    """An env whose episodes must restart after a restore. The message says why."""


def take(env: Any) -> list[dict[str, Any]]:
    """The state of each wrapper, and of the env. It shares arrays with them."""
    states = []
    for layer in layers(env):
        names = _attributes(layer)
        own = layer.get_state() if names is None else {n: vars(layer)[n] for n in names if n in vars(layer)}
        generator = vars(layer).get("_np_random")
        is_seeded = isinstance(generator, np.random.Generator)
        states.append({"own": own, "random": generator.bit_generator.state if is_seeded else None})
    return states


def put_back(env: Any, states: list[dict[str, Any]]) -> None:
    """`env` must have been reset once."""
    for layer, state in zip(layers(env), states, strict=True):
        names = _attributes(layer)
        if names is None:
            layer.set_state(state["own"])
        else:
            vars(layer).update({name: value for name, value in state["own"].items() if name in names})
        if state["random"]:
            if vars(layer).get("_np_random") is None:
                layer._np_random = np.random.default_rng()
            layer._np_random.bit_generator.state = state["random"]


def layers(env: Any) -> list[Any]:
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else [env]


def _attributes(layer: Any) -> tuple[str, ...] | None:
    """Those that hold its state, or None if it offers that itself."""
    get_state, set_state = (getattr(layer, name, None) for name in ("get_state", "set_state"))
    if callable(get_state) and callable(set_state) and accepts(get_state, 0) and accepts(set_state, 1):
        return None
    name = f"{type(layer).__module__}:{type(layer).__name__}"
    for prefix, attributes in _ATTRIBUTES.items():
        if name.startswith(prefix):
            return attributes
    raise NoSnapshot(f"{type(layer).__name__} has no get_state() and set_state(state)")
