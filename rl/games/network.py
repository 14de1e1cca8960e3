"""A module's view of many OpenSpiel positions, in one forward pass."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from rl.connectors import FlattenObservations, MeanStdFilter
from rl.core.rl_module.actor import Actor
from rl.core.rl_module.probabilities import action_probabilities
from rl.core.rl_module.rl_module import Columnar, RLModule
from rl.data.columns import Columns
from rl.data.tensors import to_numpy, to_torch
from rl.env.open_spiel import OpenSpielEnv

# The fastest CPU kernels are built and kept for each number of rows, so larger batches are padded to a power of two.
MOST_UNPADDED_ROWS = 32


class GameNetwork:
    """An actor's module, which plays `env` from the position alone."""

    def __init__(self, actor: Actor, env: OpenSpielEnv) -> None:
        if obstacle := why_not_positional(actor):
            raise ValueError(
                f"This needs a network that plays from the position alone, but {obstacle}. Play it with act() and "
                "without search, or train another."
            )
        self.actor, self.env = actor, env
        self._players = np.arange(len(env.possible_agents))

    def probabilities(self, positions: Sequence[Any], players: Sequence[int]) -> np.ndarray:
        """`[N, actions]`: how each player would sample in its position."""
        masks = self.masks([position.legal_actions(player) for position, player in zip(positions, players)])
        return action_probabilities(self.actor, self._inputs(positions, players, masks))[: len(positions)]

    def evaluate(
        self, positions: Sequence[Any], movers: Sequence[int], masks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The logits `[N, actions]`, and what each player can expect from here on, `[N, players]`."""
        module, count = self.actor.module, len(positions)
        batch = to_torch(self._inputs(positions, movers, masks), self.actor.device)
        with torch.no_grad():
            output = module.forward_inference(batch)
            predicted = player_values(module, batch, output.get(Columns.EMBEDDINGS))
        logits, values = to_numpy(output[Columns.ACTION_DIST_INPUTS])[:count], to_numpy(predicted)[:count]
        if values.shape[1] < len(self._players):
            values = np.concatenate([values, self._others_values(values).repeat(len(self._players) - 1, 1)], 1)
        turns_until = (self._players - np.array(movers)[:, None]) % len(self._players)
        return logits, np.take_along_axis(values, turns_until, 1)

    def masks(self, legal: Sequence[Sequence[int]]) -> np.ndarray:
        """Lists of legal actions as flags, `[N, actions]`."""
        masks = np.zeros((len(legal), self.env.game.num_distinct_actions()), bool)
        masks[np.arange(len(legal)).repeat(list(map(len, legal))), list(chain.from_iterable(legal))] = True
        return masks

    def _inputs(self, positions: Sequence[Any], players: Sequence[int], masks: np.ndarray) -> Columnar:
        boards, count = self.env.observe_many(positions, players), len(positions)
        if count > MOST_UNPADDED_ROWS:
            rows = np.arange(1 << (count - 1).bit_length()) % count
            boards, masks, count = boards[rows], masks[rows], len(rows)
        obs = {"observation": boards, Columns.ACTION_MASK: masks}
        return self.actor.observe(obs, np.zeros(count), [{}] * count, self.actor.initial_memory(count))

    def _others_values(self, own: np.ndarray) -> np.ndarray:
        """All that the game's type says about another player's value, given the mover's."""
        if self.env.is_cooperative:
            return own
        total = self.env.game.utility_sum()
        return np.zeros_like(own) if total is None else (total - own) / (len(self._players) - 1)


def player_values(module: RLModule, batch: Columnar, embeddings: Any) -> torch.Tensor:
    """`[N, 1]` with the mover's value or, if the module predicts them, `[N, players]` with the mover's first."""
    if compute := getattr(module, "compute_player_values", None):
        return compute(batch, embeddings)
    return module.compute_values(batch, embeddings=embeddings).reshape(-1, 1)


def why_not_positional(actor: Actor) -> str | None:
    """What keeps a module from giving probabilities for a position without the moves that led to it, if anything."""
    if actor.module.is_sequence():
        return "the policy is recurrent"
    for connector in actor.connectors:
        if type(connector) not in (MeanStdFilter, FlattenObservations):
            return f"the policy has the connector {type(connector).__name__}"
    return None if list(actor.module.parameters()) else "the policy has no network"
