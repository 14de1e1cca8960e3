"""A trained module, ready to act without Ray, the env or the algorithm."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from rl.core.rl_module.actor import Actor
from rl.core.rl_module.spec import Blueprint
from rl.data import checkpoint, tree
from rl.data.columns import Columns
from rl.errors import require_module


class Policy:
    """Plays one agent, with the connectors, masks, action scaling and recurrent state that it trained with."""

    def __init__(self, blueprint: Blueprint, weights: Mapping[str, Any], seed: int | None = None) -> None:
        self._actor = Actor(blueprint, seed)
        self.module = self._actor.module
        self.module.set_state(weights)
        self.observation_space, self.action_space = blueprint.observation_space, blueprint.action_space
        self._explore: bool | None = None
        self.reset()

    def reset(self) -> None:
        """Forget the recurrent state and past frames. Call it at the start of each episode."""
        self.memory = self._actor.initial_memory(1)

    def act(self, observation: Any, *, action_mask: Any = None, reward: float = 0.0, explore: bool = False) -> Any:
        """The env's action for one observation: the most likely one, or a sample if `explore`.

        Pass `action_mask` if the env gives it in its info, and the last `reward` if a connector reads it.
        """
        actor = self._actor
        if action_mask is None and actor.blueprint.mask_in_info and not actor.mask_in_obs:
            raise ValueError("This policy was trained with masks. Pass action_mask=info['action_mask'].")
        if explore != self._explore:
            self._explore = explore
            actor.prepare(explore, training=False)
        inputs = actor.observe(actor.stack([observation]), np.array([reward]), [{}], self.memory)
        if action_mask is not None:
            inputs[Columns.ACTION_MASK] = actor.masks_of([{Columns.ACTION_MASK: action_mask}])
        return tree.unstack(actor.act(inputs, self.memory)[1])[0]


def load_policy(path: str | os.PathLike[str], module_id: str | None = None, *, seed: int | None = None) -> Policy:
    """A module from a checkpoint, or from a run's latest. Open only those you trust: loading can run their code.

    `module_id` may be left out if there is one module, or only one that is being trained.
    """
    folder = checkpoint.find(path)
    blueprints, group = (
        checkpoint.read_object(folder, "modules"),
        checkpoint.read_state(folder)["learner_group"],
    )
    if module_id is None:
        module_id = trained_module(group)
    require_module("module_id", module_id, blueprints)
    return Policy(blueprints[module_id], group["learner"]["modules"][module_id], seed)


def trained_module(learner_group_state: Mapping[str, Any]) -> str:
    """The one module that a checkpoint can be taken to mean."""
    learner = learner_group_state["learner"]
    stepped = [key for key, own in learner["optimizers"].items() if any(o["position"] for o in own.values())]
    for candidates in (list(learner["modules"]), learner_group_state.get("module_filter") or [], stepped):
        if len(candidates) == 1:
            return str(candidates[0])
    raise ValueError(f"The checkpoint has the modules {', '.join(learner['modules'])}. Choose one with module_id.")
