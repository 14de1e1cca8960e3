"""The keys that the old stack's results had, computed from today's."""

import os
import platform
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

from rl.compat.names import CONSTANTS
from rl.env.episode import EpisodeSummary

ALL_MODULES = CONSTANTS["ALL_MODULES"]
# Each table gives today's key for an old one.
_OF_EPISODES = {
    **{f"episode_reward_{how}": f"episode_return_{how}" for how in ("mean", "min", "max")},
    "episode_len_mean": "episode_len_mean",
    "episodes_this_iter": "num_episodes",
    "episodes_total": "num_episodes_lifetime",
}
_OF_A_LEARNER = {
    "kl": "mean_kl_loss",
    "cur_kl_coeff": "curr_kl_coeff",
    "cur_lr": "default_optimizer_learning_rate",
    "entropy_coeff": "curr_entropy_coeff",
    "grad_gnorm": "gradients_default_optimizer_global_norm",
    "mean_q": "qf_mean",
    "min_q": "qf_min",
    "max_q": "qf_max",
    "mean_td_error": "td_error_mean",
    "actor_loss": "policy_loss",
    "critic_loss": "qf_loss",
}


def of_sampling(result: Mapping[str, Any], episodes: Iterable[EpisodeSummary]) -> dict[str, Any]:
    """For a result or an evaluation's: the keys at its top, and under `env_runners` those that belong there."""
    runners = result.get("env_runners")
    if not isinstance(runners, Mapping):
        return {}
    episodes, by_policy = list(episodes), defaultdict(list)
    for episode in episodes:
        for agent, value in episode.returns.items():
            by_policy[episode.modules[agent]].append(value)
    history = runners.get("hist_stats", {})  # Callbacks may have logged there.
    history |= {"episode_reward": [e.total for e in episodes], "episode_lengths": [e.length for e in episodes]}
    history |= {f"policy_{policy}_reward": values for policy, values in by_policy.items()}
    old = _renamed(runners, _OF_EPISODES) | {"hist_stats": history, "custom_metrics": runners.get("custom_metrics", {})}
    for how, reduce in ("mean", fmean), ("min", min), ("max", max):
        old[f"policy_reward_{how}"] = {policy: reduce(values) for policy, values in by_policy.items()}
    return {**old, "env_runners": old, "sampler_results": dict(old)}


def steps_trained(result: Mapping[str, Any], is_multi_agent: bool) -> dict[str, int]:
    """This iteration's, over all modules. Several agents share an env step, so there it counts those sampled."""
    rows = sum(
        own.get("num_module_steps_trained", 0) for own in result["learners"].values() if isinstance(own, Mapping)
    )
    sampled = result["env_runners"].get("num_env_steps_sampled", 0)
    return {"num_module_steps_trained": rows, "num_env_steps_trained": sampled if is_multi_agent and rows else rows}


def of_the_process() -> dict[str, Any]:
    """What Tune adds to each result, which RLlib's algorithms also give outside it."""
    now = {"date": time.strftime("%Y-%m-%d_%H-%M-%S"), "timestamp": int(time.time())}
    return {**now, "done": False, "pid": os.getpid(), "hostname": platform.node(), "trial_id": "default"}


def of_training(result: Mapping[str, Any]) -> dict[str, Any]:
    learners, sampled = dict(result["learners"]), result["num_env_steps_sampled_lifetime"]
    totals = learners.pop(ALL_MODULES)
    # The runners do not count agents' steps. With several agents, the rows that were trained on come closest.
    is_multi_agent = "agent_episode_returns_mean" in result["env_runners"] or len(learners) > 1
    agent_steps = totals["num_module_steps_trained_lifetime"] if is_multi_agent else sampled
    counters = {
        "num_env_steps_sampled": sampled,
        "num_agent_steps_sampled": agent_steps,
        "num_env_steps_trained": totals["num_env_steps_trained_lifetime"],
        "num_agent_steps_trained": totals["num_module_steps_trained_lifetime"],
    }
    stats = {key: {**own, **_renamed(own, _OF_A_LEARNER)} for key, own in learners.items() if isinstance(own, Mapping)}
    steps = {"num_steps_sampled": sampled, "num_steps_trained": counters["num_env_steps_trained"]}
    return {
        **counters,
        "timesteps_total": sampled,
        "agent_timesteps_total": agent_steps,
        "num_env_steps_sampled_this_iter": result["env_runners"].get("num_env_steps_sampled", 0),
        "num_env_steps_trained_this_iter": totals["num_env_steps_trained"],
        "counters": counters,
        "info": {**counters, **steps, "learner": {key: {"learner_stats": own} for key, own in stats.items()}},
        "timers": {
            "training_iteration": result["time_this_iter_s"],
            "training_iteration_time_ms": 1000 * result["time_this_iter_s"],
        },
    }


def _renamed(values: Mapping[str, Any], table: Mapping[str, str]) -> dict[str, Any]:
    return {old: values[new] for old, new in table.items() if new in values}
