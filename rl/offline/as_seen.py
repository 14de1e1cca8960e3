"""Recorded episodes as the batch that a module would have made of them, had it played them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rl.core.rl_module.actor import Actor
from rl.core.rl_module.rl_module import Columnar, RLModule
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.tree import Tree
from rl.offline.stream import Piece


def reading_actor(module: RLModule) -> Actor:
    """A copy of the module for `as_seen`. The data has masks as a column, where an env has them in its infos."""
    actor = Actor(replace(module.blueprint, mask_in_info=False))
    actor.module.set_state(module.get_state())
    return actor


def as_seen(actor: Actor, pieces: Sequence[Piece], with_masks: bool) -> Batch:
    """A segment per piece. If the actor `needs_history`, the pieces must start where their episodes do."""
    # The points of a piece are its rows and the observation after them. Each knows the step that led to it.
    times = [np.arange(piece.start, piece.stop + 1) for piece in pieces]
    obs = tree.concat([tree.take(piece.episode.obs, slice(piece.start, piece.stop + 1)) for piece in pieces])
    steps = [(piece.episode.actions, piece.episode.rewards) for piece in pieces]
    actions, rewards = tree.concat([tree.take(own, np.maximum(t - 1, 0)) for own, t in zip(steps, times)])
    t, stops = np.concatenate(times), np.cumsum([len(own) for own in times])
    is_last = np.zeros(len(t), bool)
    is_last[stops - 1] = True
    rows = np.flatnonzero(~is_last)

    inputs = _inputs(actor, obs, actions, rewards, t, is_last)
    head, last = actor.module.action_head, tree.take(inputs, is_last)
    columns = {
        **tree.take(inputs, rows),
        Columns.ACTIONS: head.from_env(tree.take(actions, rows + 1), actor.blueprint.normalize_actions),
        Columns.REWARDS: rewards[rows + 1],
        Columns.T: t[rows],
    }
    if with_masks and Columns.ACTION_MASK not in columns:
        masks = [
            np.ones((stop - start, head.size), bool) if episode.action_mask is None else episode.action_mask[start:stop]
            for episode, start, stop in pieces
        ]
        columns[Columns.ACTION_MASK] = np.concatenate(masks)
        last[Columns.ACTION_MASK] = np.ones((len(pieces), head.size), bool)
    return Batch(
        columns,
        offsets=[0, *(stops - np.arange(1, len(stops) + 1))],
        terminated=[piece.episode.terminated and piece.stop == len(piece.episode) for piece in pieces],
        last=last,
        episode_ids=[piece.episode.id_ for piece in pieces],
        agent_ids=[piece.episode.agent_id for piece in pieces],
    )


def _inputs(
    actor: Actor, obs: Tree, actions: Tree, rewards: np.ndarray, t: np.ndarray, is_last: np.ndarray
) -> Columnar:
    """The module's inputs at every point: all at once or, if the past matters, one time step after another."""
    points = np.flatnonzero(t == 0) if actor.needs_history else np.arange(len(t))
    memory, order, found = actor.initial_memory(len(points)), [], []
    while len(points):
        if actor.connectors:
            memory |= {"first": t[points] == 0, Columns.ACTIONS: tree.take(actions, points)}
        found.append(actor.observe(tree.take(obs, points), rewards[points], [{}], memory))
        if not actor.needs_history:
            return found[0]
        order.append(points)
        goes_on = ~is_last[points]
        if Columns.STATE_IN in memory:
            actor.act(found[-1], memory, goes_on)
        points, memory = points[goes_on] + 1, tree.take(memory, goes_on)
    return tree.take(tree.concat(found), np.concatenate(order).argsort())
