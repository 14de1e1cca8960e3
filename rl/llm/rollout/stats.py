"""The metrics of finished groups, per task and overall."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rl.llm.rollout.rollout import Rollout
from rl.metrics import flatten, nest
from rl.ops.groups import pass_at_k


def summarize(groups: Sequence[Sequence[Rollout]], pass_rewards: Mapping[str, float]) -> dict[str, Any]:
    """`overall` is the unweighted mean over the tasks. Failed episodes count only as such."""
    names = dict.fromkeys(group[0].task for group in groups)
    tasks = {name: _of_task([g for g in groups if g[0].task == name], pass_rewards[name]) for name in sorted(names)}
    flat = [dict(flatten(metrics)) for metrics in tasks.values()]
    paths = dict.fromkeys(path for metrics in flat for path in metrics)
    overall = nest({path: _mean(metrics.get(path, math.nan) for metrics in flat) for path in paths})
    rollouts = [rollout for group in groups for rollout in group]
    return {
        "episode_return_mean": overall.get("reward_mean", math.nan),
        "num_episodes": len(rollouts),
        "num_failed": sum(rollout.failed for rollout in rollouts),
        "num_tokens_sampled": sum(rollout.num_sampled for rollout in rollouts),
        "overall": overall,
        "tasks": tasks,
    }


def _of_task(all_groups: Sequence[Sequence[Rollout]], pass_reward: float) -> dict[str, Any]:
    groups = [scored for group in all_groups if (scored := [rollout for rollout in group if not rollout.failed])]
    rollouts = [rollout for group in groups for rollout in group]
    rewards = [[rollout.reward for rollout in group] for group in groups]
    passed = [(len(own), sum(reward >= pass_reward for reward in own)) for own in rewards]
    size = max(map(len, all_groups))
    ks = sorted({size, *(2**power for power in range(size.bit_length()))})
    own_names = Counter(name for rollout in rollouts for name in rollout.metrics)
    lengths = [max(len(sequence.tokens) for sequence in rollout.sequences) for rollout in rollouts if rollout.sequences]
    return {
        "reward_mean": _mean(rollout.reward for rollout in rollouts),
        "reward_best_of_n": _mean(map(max, rewards)),
        "pass_rate": _mean(rollout.reward >= pass_reward for rollout in rollouts),
        "pass_at": {str(k): _mean(pass_at_k(n, count, k) for n, count in passed if n >= k) for k in ks},
        "unequal_groups": _mean(min(own) != max(own) for own in rewards),
        "advantage_mean": _mean(rollout.advantage for rollout in rollouts),
        "advantage_std": float(np.std([rollout.advantage for rollout in rollouts])) if rollouts else math.nan,
        "turns_mean": _mean(rollout.turns for rollout in rollouts),
        "sampled_tokens_mean": _mean(rollout.num_sampled for rollout in rollouts),
        "sequence_len_mean": _mean(lengths),
        "sequence_len_max": max(lengths, default=math.nan),
        "truncated_rate": _mean(rollout.truncated for rollout in rollouts),
        "incomplete_rate": _mean(rollout.status == "incomplete" for rollout in rollouts),
        "failed_rate": 1 - len(rollouts) / sum(map(len, all_groups)),
        "metrics": {name: _mean(rollout.metrics.get(name, math.nan) for rollout in rollouts) for name in own_names},
    }


def _mean(values: Iterable[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan
