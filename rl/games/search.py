"""Tree search with Gumbel noise and sequential halving at the root (Danihelka et al. 2022), for many games at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from rl.core.rl_module.actor import Actor
from rl.core.rl_module.rl_module import RLModule
from rl.env.open_spiel import CHANCE, OpenSpielEnv, draw_outcome
from rl.games.network import GameNetwork

VISIT_OFFSET = 50.0  # The paper's c_visit.
NO_MOVE = np.float32(-1e30)  # The logit of a slot that holds no move.
MOST_SIMULATIONS = 100_000
# When a trained network plays, its values are trusted more than while it learns from its own search.
PLAYING_Q_SCALE = 1.0


@dataclass(frozen=True)
class SearchResult:
    """What a search found. The arrays have a row for each position."""

    actions: np.ndarray  # The move to play.
    priors: np.ndarray  # [N, actions]: the network's policy.
    probabilities: np.ndarray  # [N, actions]: that policy, improved by the search.
    visits: np.ndarray  # [N, actions]: the simulations that began with each move.
    action_values: np.ndarray  # [N, actions]: the mover's further return after each move. NaN if it was not tried.
    network_values: np.ndarray  # [N, players], the mover first: the further returns, as the network sees them.
    values: np.ndarray  # [N, players], the mover first: the further returns under `probabilities`.


class Search:
    """Each position gets `simulations` simulations. All of them share one forward pass per round."""

    def __init__(
        self,
        actor: Actor,
        env: OpenSpielEnv,
        simulations: int,
        *,
        max_considered_actions: int = 16,
        q_scale: float = PLAYING_Q_SCALE,
    ) -> None:
        require_searchable(env, "Search")
        is_count = isinstance(simulations, int | np.integer) and not isinstance(simulations, bool)
        if not (is_count and 1 <= simulations <= MOST_SIMULATIONS):
            raise ValueError(f"simulations is {simulations!r}. Give a whole number from 1 to {MOST_SIMULATIONS:,}.")
        if type(actor.module).compute_values is RLModule.compute_values or actor.blueprint.state_space is not None:
            raise ValueError(
                f"Search needs a value head that sees the position alone, and this {type(actor.module).__name__} has "
                "none. Train with AlphaZero, or with PPO and no centralized_critic."
            )
        self.network, self.simulations = GameNetwork(actor, env), int(simulations)
        self.max_considered_actions, self.q_scale = max_considered_actions, q_scale

    def __call__(self, positions: Sequence[Any], rng: np.random.Generator, explore: bool = False) -> SearchResult:
        """Search positions in which a player moves. With `explore`, the move is a sample of the improved policy."""
        trees = _Trees(self.network, positions, self.simulations, self.q_scale, rng)
        roots, width = np.arange(len(positions)), trees.logits.shape[1]
        own = np.s_[: len(roots), :width]  # The arrays widen when a later position has more moves.
        preferences = trees.logits[own] + (rng.gumbel(size=trees.logits[own].shape) if explore else 0)
        considered = np.minimum((preferences > NO_MOVE / 2).sum(1), min(self.max_considered_actions, self.simulations))
        schedules = np.stack([halving_schedule(count, self.simulations) for count in considered.tolist()], 1)

        def best_with(visits: np.ndarray, bonuses: np.ndarray) -> np.ndarray:
            return np.where(trees.visits[own] == visits[:, None], preferences + bonuses[:, :width], -np.inf).argmax(1)

        bonuses = np.zeros_like(preferences)
        totals = np.zeros((len(roots), width, trees.values.shape[1]), np.float32)
        for due in schedules:
            slots = best_with(due, bonuses)
            values, bonuses = trees.simulate(slots)
            totals[roots, slots] += values
        return trees.result(best_with(trees.visits[own].max(1), bonuses), totals, bonuses[:, :width])


def require_searchable(env: Any, who: str) -> None:
    if not isinstance(env, OpenSpielEnv):
        raise ValueError(f"{who} needs a game's rules, so the env must be open_spiel:GAME. For other envs, use PPO.")
    if not env.hides_nothing:
        raise ValueError(
            f"{who} is for games with turns and nothing hidden, and {env.game} has hidden information or simultaneous "
            "moves. Use PPO with the preset ppo-equilibrium, which `rl train` chooses for it, and play without search."
        )


@cache
def halving_schedule(considered: int, simulations: int) -> np.ndarray:
    """For each simulation, how many visits the move that it tries must have had (Karnin et al. 2013).

    Each phase shares an equal part of the budget among the moves that are left, and keeps the better half.
    """
    phases, left, visits = max(1, math.ceil(math.log2(considered))), considered, 0
    due: list[int] = []
    while len(due) < simulations:
        for _ in range(max(1, simulations // (phases * left))):
            due += [visits] * left
            visits += 1
        left = min(left, max(2, left // 2))
    return np.array(due[:simulations])


class _Trees:
    """One tree per game, in arrays by node. A node's legal moves fill its first slots.

    The roots come first, and each round may add one node to each tree. Values are whole games' returns.
    """

    def __init__(
        self, network: GameNetwork, roots: Sequence[Any], rounds: int, q_scale: float, rng: np.random.Generator
    ) -> None:
        self._network, self._env, self._q_scale, self._rng = network, network.env, q_scale, rng
        self._bounds = self._env.game.min_utility(), self._env.game.max_utility()
        self._games, size = np.arange(len(roots)), len(roots) * (rounds + 1)
        self._positions = list(roots)
        self._outcomes: dict[tuple[int, ...], int] = {}  # Children by parent, move and what chance did after it.
        self._movers = np.full(size, -1)  # Negative where the game is over, or the node is new.
        self._next_slots = np.zeros(size, np.intp)  # Where a simulation that reaches a node goes on.
        self.values = np.zeros((size, len(self._env.possible_agents)), np.float32)
        self._actions, self._children = np.zeros((size, 0), np.int32), np.zeros((size, 0), np.int32)
        self.logits, self._priors, self.visits, self._totals = np.zeros((4, size, 0), np.float32)
        self._evaluate_from(0)
        if (self._movers[self._games] < 0).any():
            raise ValueError("Search needs positions in which a player moves: not finished games or chance's turn.")

    def simulate(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One simulation in each tree, through these slots of the roots. Returns its values and the roots' bonuses."""
        games = nodes = self._games
        leaves, path, first_new = np.empty_like(games), [], len(self._positions)
        while len(games):
            path.append((games, nodes, slots))
            children = self._children[nodes, slots]
            if len(unknown := np.flatnonzero(children < 0)):
                children[unknown] = self._play(nodes[unknown], slots[unknown])
            leaves[games] = children
            goes_on = self._movers[children] >= 0
            games, nodes = games[goes_on], children[goes_on]
            slots = self._next_slots[nodes]
        self._evaluate_from(first_new)

        values, (games, nodes, slots) = self.values[leaves], map(np.concatenate, zip(*path))
        self.visits[nodes, slots] += 1
        self._totals[nodes, slots] += values[games, self._movers[nodes]]
        # Only these nodes have changed, so choosing their next moves now leaves a descent nothing to compute.
        visits, bonuses = self.visits[nodes], self._bonuses(nodes)
        wanted = _softmax(logits := self.logits[nodes] + bonuses)
        shortfall = wanted - visits / (1 + visits.sum(1, keepdims=True))  # Eq. 14.
        self._next_slots[nodes] = np.where(logits > NO_MOVE / 2, shortfall, -np.inf).argmax(1)
        return values, bonuses[: len(self._games)]

    def result(self, slots: np.ndarray, totals: np.ndarray, bonuses: np.ndarray) -> SearchResult:
        """`totals` is `[N, slots, players]`: the sums of the values of the simulations through each slot."""
        games, own = self._games, np.s_[: len(self._games), : totals.shape[1]]
        visits, is_move, players = self.visits[own], self.logits[own] > NO_MOVE / 2, totals.shape[2]
        improved = _softmax(self.logits[own] + bonuses)
        paid = np.array([position.returns() for position in self._positions[: len(games)]], np.float32)
        means = totals / np.maximum(visits, 1)[..., None] - paid[:, None]
        weights = np.where(visits > 0, improved + 1e-12, 0)
        values = (means * weights[..., None]).sum(1) / weights.sum(1, keepdims=True)
        from_mover = games[:, None], (self._movers[games, None] + np.arange(players)) % players

        def by_action(by_slot: np.ndarray, fill: float = 0) -> np.ndarray:
            spread = np.full((len(games), self._env.game.num_distinct_actions()), fill, by_slot.dtype)
            spread[is_move.nonzero()[0], self._actions[own][is_move]] = by_slot[is_move]
            return spread

        return SearchResult(
            actions=self._actions[games, slots].astype(np.int64),
            priors=by_action(self._priors[own]),
            probabilities=by_action(improved),
            visits=by_action(visits.astype(np.int32)),
            action_values=by_action(np.where(visits > 0, means[games, :, self._movers[games]], np.nan), np.nan),
            network_values=(self.values[games] - paid)[from_mover],
            values=values[from_mover],
        )

    def _bonuses(self, nodes: np.ndarray) -> np.ndarray:
        """σ(completed Q), which is added to the logits. An untried move has the node's mixed value (eqs. 8, 33)."""
        visits = self.visits[nodes]
        tried, count = visits > 0, visits.sum(1)
        q, weights = self._totals[nodes] / np.maximum(visits, 1), (self._priors[nodes] + 1e-12) * tried
        mixed = (self.values[nodes, self._movers[nodes]] + count * (weights * q).sum(1) / weights.sum(1)) / (1 + count)
        gains = np.where(tried, q - mixed[:, None], 0)
        if self._env.pays_on_the_way:  # A move changes little of such a game's range, so each node has its own.
            unit = np.maximum(np.ptp(gains, axis=1), 1e-6)
        else:
            unit = (self._bounds[1] - self._bounds[0]) / 2 or 1.0
        return gains * ((VISIT_OFFSET + visits.max(1)) * self._q_scale / unit)[:, None]

    def _play(self, nodes: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The nodes that these moves lead to. After chance has moved, that may be one that the tree has."""
        positions, moves = self._positions, zip(nodes.tolist(), self._actions[nodes, slots].tolist())
        if self._env.has_chance:
            return np.array([self._play_with_chance(node, action) for node, action in moves])
        self._children[nodes, slots] = children = np.arange(len(positions), len(positions) + len(nodes))
        positions += [positions[node].child(action) for node, action in moves]
        return children

    def _play_with_chance(self, node: int, action: int) -> int:
        position, key = self._positions[node].child(action), [node, action]
        while position.current_player() == CHANCE:
            key.append(draw_outcome(position, self._rng))
            position.apply_action(key[-1])
        child = self._outcomes.setdefault(tuple(key), len(self._positions))
        if child == len(self._positions):
            self._positions.append(position)
        return child

    def _evaluate_from(self, first: int) -> None:
        """Give the nodes from `first` on their values, moves and priors."""
        nodes, positions, movers, legal = [], [], [], []
        for node, position in enumerate(self._positions[first:], first):
            if (mover := position.current_player()) >= 0 and (moves := position.legal_actions()):
                nodes.append(node)
                positions.append(position)
                movers.append(mover)
                legal.append(moves)
            else:
                self.values[node] = position.returns()
        if not nodes:
            return
        new, counts = np.array(nodes), np.array(list(map(len, legal)))
        self._widen(counts.max())
        is_move = np.arange(self.logits.shape[1]) < counts[:, None]
        actions = np.zeros(is_move.shape, np.int32)
        actions[is_move] = np.fromiter(chain.from_iterable(legal), np.int32)
        masks = np.zeros((len(new), self._env.game.num_distinct_actions()), bool)
        masks[is_move.nonzero()[0], actions[is_move]] = True
        logits, values = self._network.evaluate(positions, movers, masks)
        if not np.isfinite(values).all():
            raise ValueError("The network's value of a position is not finite. Its training may have diverged.")
        if self._env.pays_on_the_way:
            values = values + [position.returns() for position in positions]
        logits = np.where(is_move, np.take_along_axis(logits, actions, 1), NO_MOVE)
        self.values[new], self._movers[new], self._actions[new] = values.clip(*self._bounds), movers, actions
        self.logits[new], self._priors[new], self._next_slots[new] = logits, _softmax(logits), logits.argmax(1)

    def _widen(self, width: int) -> None:
        if (more := width - self.logits.shape[1]) > 0:
            fills = {"_actions": 0, "_children": -1, "logits": NO_MOVE, "_priors": 0, "visits": 0, "_totals": 0}
            for name, fill in fills.items():
                old = getattr(self, name)
                setattr(self, name, np.concatenate([old, np.full((len(old), more), fill, old.dtype)], 1))


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)
