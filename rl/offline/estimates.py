"""What a policy would earn, estimated from recorded episodes alone."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from rl.core.rl_module.actor import Actor
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.tensors import to_numpy, to_torch
from rl.env.spaces import flat_box, flattener
from rl.errors import BadEnvData
from rl.offline.as_seen import as_seen, reading_actor
from rl.offline.dataset import Dataset, Inputs
from rl.offline.episode import Episode, Spaces
from rl.offline.fitted_q import Transitions, fitted_values
from rl.offline.importance import weighted_returns
from rl.offline.likelihood import distribution_inputs, has_likelihoods, log_probs
from rl.offline.stream import Piece
from rl.runtime.threads import threads_for

if TYPE_CHECKING:
    from rl.policy import Policy

RESAMPLES, CRITICS, STUDENTS_T = 400, 10, 2.262  # The last is the 97.5% point for one degree fewer than the critics.
ACTION_SAMPLES, FEW_EPISODES = 8, 10
MOST_FEATURES, MOST_BYTES = 4096, 1 << 30


def estimate_return(
    policy: "Policy",
    inputs: Inputs,
    *,
    gamma: float = 0.99,
    explore: bool = False,
    schema: Mapping[str, Any] | None = None,
    decimal: str = ".",
    seed: int | None = 0,
) -> dict[str, Any]:
    """The discounted return of a loaded policy's greedy actions or, with `explore`, of its sampled ones.

    `inputs` is anything that `offline_data(input_=...)` takes. The result has `behavior`, the episodes' own return,
    and the estimates `fqe` and `wis`. Each has a `value` and a 95% `confidence_interval`, or the `reason` why not.
    """
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma is {gamma}, but must be from 0 to 1.")
    own: dict[Any, Spaces] = {None: Spaces(policy.observation_space, policy.action_space)}
    needs: dict[str, Any] = {"needs_rewards": True, "needs_ends": "An estimate of the return"}
    episodes = _read(Dataset(inputs=inputs, schema=schema or {}, decimal=decimal, spaces=own, **needs))
    actor, rng = reading_actor(policy.module), np.random.default_rng(seed)
    # Exponential weights are the Bayesian bootstrap (Rubin 1981), which leaves no episode out altogether.
    counts = rng.exponential(size=(RESAMPLES, len(episodes))).astype(np.float32)
    counts[0] = 1
    returns = np.array([episode.rewards @ gamma ** np.arange(len(episode)) for episode in episodes])
    with threads_for(0):
        batch = as_seen(actor, [Piece(own, 0, len(own)) for own in episodes], policy.actor.blueprint.mask_in_info)
        logits = distribution_inputs(actor, batch, explore)
        return {
            "episodes": len(episodes),
            "steps": len(batch),
            "gamma": gamma,
            "behavior": _with_interval(counts @ returns / counts.sum(1)),
            "fqe": _fitted(actor, batch, logits, gamma, explore, counts[1 : CRITICS + 1], rng),
            "wis": _weighted(actor, batch, logits, episodes, gamma, explore, counts),
        }


def describe(report: Mapping[str, Any]) -> str:
    """The result of `estimate_return` as a few lines."""
    names = {"behavior": "the recorded episodes", "fqe": "fitted Q evaluation", "wis": "weighted importance sampling"}
    lines = [f"return at gamma {report['gamma']:g}, from {report['episodes']:,} episodes of {report['steps']:,} steps"]
    for key, name in names.items():
        if text := (own := report[key]).get("reason"):
            text = f"none, because {text}"
        else:
            text = "{:.4g} (95% confidence interval {:.4g} to {:.4g})".format(own["value"], *own["confidence_interval"])
        if effective := own.get("effective_episodes"):
            text += f"; {effective:.0f} effective episodes" + ", too few to trust" * (effective < FEW_EPISODES)
        lines.append(f"{name:30}{text}")
    return "\n".join(lines)


def _read(data: Dataset) -> list[Episode]:
    episodes, size = [], 0
    for source in data.sources():
        for episode in data.episodes(source):
            episodes.append(episode)
            if (size := size + episode.nbytes) > MOST_BYTES:
                raise BadEnvData(f"{data.inputs} holds over 1 GB, and an estimate keeps it all in memory. Give a part.")
    if len(episodes) < 2:
        raise BadEnvData(f"{data.inputs} has {len(episodes)} episodes, and an estimate needs at least two.")
    return episodes


def _with_interval(values: np.ndarray) -> dict[str, Any]:
    """The first value is that of the data itself, and the others those of its resamples."""
    return {"value": float(values[0]), "confidence_interval": np.percentile(values[1:], [2.5, 97.5]).tolist()}


def _weighted(
    actor: Actor,
    batch: Batch,
    logits: np.ndarray,
    episodes: list[Episode],
    gamma: float,
    explore: bool,
    counts: np.ndarray,
) -> dict[str, Any]:
    recorded = [episode.action_logp for episode in episodes if episode.action_logp is not None]
    if len(recorded) < len(episodes):
        return {"reason": "the data has no column action_logp"}
    if explore:
        if not has_likelihoods(actor):
            return {"reason": "the chances of this module's actions cannot be computed"}
        own = log_probs(actor, logits, batch[Columns.ACTIONS])
    elif actor.module.action_head.log_stds:
        return {"reason": "no recorded continuous action equals the greedy one; set explore"}
    else:
        same = tree.tree_map(np.equal, _actions(actor, logits, None), batch[Columns.ACTIONS])
        agrees = np.all([leaf.reshape(len(batch), -1).all(1) for _, leaf in tree.leaves(same)], 0)
        own = np.where(agrees, 0, -np.inf)
    log_ratios = np.split(own.astype(float) - np.concatenate(recorded), batch.offsets[1:-1])
    values, effective = weighted_returns(log_ratios, [episode.rewards for episode in episodes], gamma, counts)
    if not effective:
        return {"reason": "the policy would have played none of these episodes to its end"}
    return {**_with_interval(values), "effective_episodes": effective}


def _fitted(
    actor: Actor,
    batch: Batch,
    logits: np.ndarray,
    gamma: float,
    explore: bool,
    counts: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, Any]:
    module, lengths = actor.module, np.diff(batch.offsets)
    if (size := flat_box(module.observation_space).shape[0]) > MOST_FEATURES:
        return {"reason": f"an observation has {size:,} numbers, and its critics take {MOST_FEATURES:,} at most"}
    if explore and getattr(module, "noise_size", 0) > 0:
        return {"reason": "the chances of this module's actions cannot be computed"}
    points = tree.concat([{name: batch[name] for name in batch.last}, batch.last])
    features = [flattener(module.observation_space)(points[Columns.OBS])]
    features += [leaf.reshape(len(leaf), -1) for _, leaf in tree.leaves(points.get(Columns.STATE_IN, {}))]
    finals = Batch(batch.last, offsets=np.arange(len(lengths) + 1))
    logits = np.concatenate([logits, distribution_inputs(actor, finals, explore)])

    next_points, discounts = np.arange(1, len(batch) + 1), np.full(len(batch), gamma)
    next_points[batch.ends] = len(batch) + np.arange(len(lengths))
    is_over, horizon = batch.terminated, int(lengths.max())
    if not is_over[lengths == horizon].all():  # There is a time limit, and a value depends on the time that is left.
        is_over = is_over | (lengths == horizon)
        features.append(np.concatenate([batch[Columns.T], lengths])[:, None])
    else:
        horizon *= 10  # The policy may last longer than any recorded episode.
    discounts[batch.ends[is_over]] = 0

    actions = batch[Columns.ACTIONS]
    if not isinstance(module.action_space, spaces.Discrete):
        draws = [_actions(actor, logits, rng if explore else None) for _ in range(ACTION_SAMPLES if explore else 1)]
        flatten = flattener(module.action_space)
        actions, *draws = (flatten(actor.module.action_head.to_env(own, *_scaling(actor))) for own in (actions, *draws))
        mean, spread = actions.mean(0), np.where(actions.std(0) > 0, actions.std(0), 1)
        actions, choices = (actions - mean) / spread, (np.stack(draws, 1) - mean) / spread
    elif explore:
        each = [np.full(len(logits), action) for action in range(logits.shape[1])]
        choices = np.exp(np.stack([log_probs(actor, logits, own) for own in each], 1))
    else:
        choices = np.arange(logits.shape[1]) == _actions(actor, logits, None)[:, None]
    columns = choices.astype("f4"), actions, batch[Columns.REWARDS], discounts, next_points, batch.offsets
    values = fitted_values(Transitions(np.concatenate(features, 1, dtype="f4"), *columns), gamma, horizon, counts, rng)
    # The critics' spread is that of one estimate, and their mean adds an error of its own, since they are few.
    mean, margin = float(values.mean()), STUDENTS_T * float(values.std(ddof=1)) * (1 + 1 / len(values)) ** 0.5
    if not np.isfinite(margin):
        return {"reason": "its critics diverged, as they may where the policy's actions are far from the data's"}
    return {"value": mean, "confidence_interval": [mean - margin, mean + margin]}


def _scaling(actor: Actor) -> tuple[bool, bool]:
    return actor.blueprint.normalize_actions, actor.blueprint.clip_actions


def _actions(actor: Actor, logits: np.ndarray, rng: np.random.Generator | None) -> Any:
    """A sample per row, or the greedy action without `rng`."""
    if actor.module.action_dist_cls is None:
        return actor.module.action_head.draw(logits, rng)
    policy = actor.module.action_dist_cls.from_logits(to_torch(logits))
    return to_numpy(policy.sample() if rng else policy.mode())
