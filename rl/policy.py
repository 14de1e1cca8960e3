"""A trained module, ready to act without Ray, the env or the algorithm."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from rl.checkpoint.checkpoint import Checkpoint, NeedsTrust
from rl.core.rl_module.actor import Actor
from rl.core.rl_module.probabilities import action_probabilities
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.spec import Blueprint
from rl.data import tree
from rl.data.columns import Columns
from rl.data.tree import Tree
from rl.errors import require_module

if TYPE_CHECKING:
    from rl.games.search import SearchResult

_MISFITS = (ValueError, TypeError, LookupError, AttributeError)


class Policy:
    """Plays one agent or a batch, with the connectors, masks, action scaling and recurrent state of its training."""

    def __init__(self, blueprint: Blueprint, weights: Mapping[str, Any], seed: int | None = None) -> None:
        self.actor = Actor(blueprint, seed)
        self.module = self.actor.module
        self.module.set_state(weights)
        self.observation_space, self.action_space = blueprint.observation_space, blueprint.action_space
        self._explore = False
        self.actor.prepare(explore=False, training=False)
        self._game: tuple[Any, Any] = None, None  # The latest OpenSpiel game that was asked about, and its env.
        self.reset()

    def reset(self, rows: Any = None) -> None:
        """Forget the recurrent state and past frames, at an episode's start: of all agents, or of a batch's `rows`.

        `rows` are indices, or a flag for each row.
        """
        if rows is None:
            self.memory, self._agents = self.actor.initial_memory(1), 0
        elif self._agents and self.memory and len(rows := np.arange(self._agents)[rows].reshape(-1)):
            self.memory = tree.replace(self.memory, rows, self.actor.initial_memory(len(rows)))

    def act(self, observation: Any, *, action_mask: Any = None, reward: Any = 0.0, explore: bool = False) -> Any:
        """The env's action for one observation, or stacked actions for a batch: the most likely, or a sample.

        A batch is a list of observations, or has a first axis more. Pass `action_mask` if the env gives it in its
        info, and the last `reward` if a connector reads it.
        """
        if explore != self._explore:
            self._explore = explore
            self.actor.prepare(explore, training=False)
        inputs, is_batch = self._inputs(observation, action_mask, reward, advance=True)
        actions = self.actor.act(inputs, self.memory)[1]
        return tree.tree_map(np.copy, actions) if is_batch else tree.unstack(actions)[0]

    def action_probabilities(self, observation: Any, *, action_mask: Any = None, reward: Any = 0.0) -> np.ndarray:
        """The chance of each `Discrete` action if `act` sampled now, with a row each for a batch.

        It takes what `act` takes, and leaves the recurrent state and past frames as they are.
        """
        inputs, is_batch = self._inputs(observation, action_mask, reward, advance=False)
        probabilities = action_probabilities(self.actor, inputs)
        return probabilities if is_batch else probabilities[0]

    def search(self, states: Any, simulations: int) -> "SearchResult":
        """Search an OpenSpiel state, or a list of them at once, with the network's policy and values."""
        from rl.games.open_spiel_players import own_position
        from rl.games.search import Search

        states = list(states) if isinstance(states, list | tuple) else [states]
        if not (states and all(hasattr(state, "get_game") for state in states)):
            raise TypeError("search() takes an OpenSpiel state, such as env.position, or a list of one or more.")
        env = self._env_for(states[0].get_game())
        return Search(self.actor, env, simulations)([own_position(env, state) for state in states], self.actor.rng)

    def to_open_spiel_policy(self, game: Any) -> Any:
        """An `open_spiel.python.policy.Policy` for every player of `game`, which is the one that it was trained on."""
        from rl.games.network import GameNetwork
        from rl.games.open_spiel_players import NetworkPolicy

        return NetworkPolicy(GameNetwork(self.actor, self._env_for(game)))

    def to_open_spiel_bot(self, game: Any, player_id: int | None = None, *, simulations: int = 0) -> Any:
        """A `pyspiel.Bot` that plays as `rl eval` does. It needs a `player_id` only if moves are simultaneous."""
        from rl.games.network import GameNetwork
        from rl.games.open_spiel_players import NetworkBot
        from rl.games.search import Search

        env = self._env_for(game)
        search = Search(self.actor, env, simulations) if simulations else None
        return NetworkBot(GameNetwork(self.actor, env), player_id, search, self.actor.rng)

    def _env_for(self, game: Any) -> Any:
        from rl.games.open_spiel_players import env_for

        if self._game[0] is not game:
            self._game = game, env_for(self.actor.blueprint, game)
        return self._game[1]

    def _inputs(self, observation: Any, action_mask: Any, reward: Any, advance: bool) -> tuple[Columnar, bool]:
        actor = self.actor
        if action_mask is None and actor.blueprint.mask_in_info and not actor.mask_in_obs:
            raise ValueError("This policy was trained with masks. Pass action_mask=info['action_mask'].")
        obs, is_batch = self._stacked(observation)
        count = len(next(tree.leaves(obs))[1])
        masks = None if action_mask is None else _rows(action_mask) if is_batch else [action_mask]
        if np.size(reward) not in (1, count) or (masks is not None and len(masks) != count):
            raise ValueError(f"reward and action_mask need an entry for each of the {count} observations.")
        if count != self._agents:
            if self._agents and self.memory:
                raise ValueError(
                    f"This policy remembers the episodes of {self._agents} agents, and was given {count} "
                    "observations. Call reset() first."
                )
            if count > 1:
                self.memory = actor.initial_memory(count)
            self._agents = count
        memory = self.memory if advance else tree.copy(self.memory)
        inputs = actor.observe(obs, np.broadcast_to(np.ravel(reward), count), [{}] * count, memory)
        if masks is not None:
            inputs[Columns.ACTION_MASK] = actor.masks_of([{Columns.ACTION_MASK: mask} for mask in masks])
        return inputs, is_batch

    def _stacked(self, observation: Any) -> tuple[Tree, bool]:
        readings: list[Callable[[Any], Sequence[Any]]] = [lambda one: [one], _rows, list]
        for is_batch, rows in enumerate(readings):
            try:
                obs = self.actor.stack(rows(observation))
            except _MISFITS:
                continue
            if any(np.isnan(leaf).any() for _, leaf in tree.leaves(obs)):
                raise ValueError("The observation holds NaN or None, so no action can be chosen for it.")
            return obs, bool(is_batch)
        raise ValueError(
            f"{observation!r:.200} is neither an observation in {self.observation_space} nor a batch of them."
        )


def load_policy(
    path: str | os.PathLike[str], module_id: str | None = None, *, seed: int | None = None, trust: bool = False
) -> Policy:
    """A module from a checkpoint, or from a run's latest. A module or connector class of your own needs `trust`.

    `module_id` may be left out if there is one module, or only one that is being trained.
    """
    return policy_in(Checkpoint(path, trust), module_id, seed)


def policy_in(saved: Checkpoint, module_id: str | None = None, seed: int | None = None) -> Policy:
    module_id, weights = module_weights(saved, module_id)
    refuse_language_model(saved)
    return Policy(Blueprint(**saved.object("modules", module_id)), weights, seed)


def refuse_language_model(saved: Checkpoint) -> None:
    for module_id in saved.keys("modules"):
        with suppress(NeedsTrust):
            bases = saved.object("modules", module_id, "module_class").__mro__
            if any(base.__module__.startswith("rl.llm.") for base in bases):
                raise ValueError(
                    f"{saved.folder} holds a language model. Load its global_step_N folder with transformers."
                )


def module_weights(saved: Checkpoint, module_id: str | None) -> tuple[str, dict[str, Any]]:
    """The id and the weights of that module, or of the one that the checkpoint can be taken to mean."""
    if "modules" not in saved.keys():  # noqa: SIM118
        raise ValueError(f"The checkpoint at {saved.folder} is a LearnerGroup's. Give one from algo.save().")
    group = saved.state("learner_group")
    modules, optimizers = group["learner"]["modules"], group["learner"]["optimizers"]
    if module_id is None:
        stepped = [key for key, own in optimizers.items() if any(o["position"] for o in own.values())]
        candidates = [ids for ids in (list(modules), group.get("module_filter") or [], stepped) if len(ids) == 1]
        if not candidates:
            raise ValueError(
                f"The checkpoint has the modules {', '.join(modules)}. Choose one with module_id, or --module."
            )
        module_id = str(candidates[0][0])
    require_module("module_id", module_id, modules)
    return module_id, modules[module_id]


def _rows(batch: Any) -> Sequence[Any]:
    return tree.unstack(tree.tree_map(np.asarray, batch)) if isinstance(batch, dict | tuple) else batch
