"""Finished episodes as result keys."""

import math
from collections import defaultdict
from collections.abc import Collection
from statistics import fmean
from typing import Any

from rl.env.episode import EpisodeSummary


def summarize(episodes: Collection[EpisodeSummary]) -> dict[str, Any]:
    """NaN until an episode has ended. A module's return in an episode is the sum over its agents."""
    result: dict[str, Any] = {}
    for name, values in ("return", [e.total for e in episodes]), ("len", [e.length for e in episodes]):
        for how, reduce in ("mean", fmean), ("min", min), ("max", max):
            result[f"episode_{name}_{how}"] = reduce(values) if values else math.nan
    for key in sorted({key for episode in episodes for key in episode.reported}):
        result[key] = fmean(episode.reported[key] for episode in episodes if key in episode.reported)
    by_agent, by_module = defaultdict(list), defaultdict(list)
    for episode in episodes:
        totals: dict[str, float] = defaultdict(float)
        for agent, value in episode.returns.items():
            by_agent[str(agent)].append(value)
            totals[episode.modules[agent]] += value
        for module_id, value in totals.items():
            by_module[module_id].append(value)
    if by_agent:
        result["agent_episode_returns_mean"] = {agent: fmean(values) for agent, values in by_agent.items()}
        result["module_episode_returns_mean"] = {module: fmean(values) for module, values in by_module.items()}
    return result
