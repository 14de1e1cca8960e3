"""Splitting a run's GPUs between generators, stale generators and learners."""

from typing import Any

from rl.runtime import Resources


def split_gpus(config: Any) -> dict[str, Any]:
    """The settings that `num_gpus` stands for. Each part that is in use gets at least one GPU."""
    total = config.num_gpus
    if not total:
        return {}
    plan = {"num_learners": 0, "num_gpus_per_learner": 1, "num_env_runners": 0, "num_gpus_per_env_runner": 0}
    if total > 1 and config.generators:
        plan["num_learners"] = total
    elif total > 1:
        pools = 1 + bool(config.rollout_stale_ratio)
        if total <= pools:
            raise ValueError(
                f"num_gpus={total} cannot hold a learner, a generator and a stale generator. Give 3 or more, or 1 "
                "to share it, or set rollout_stale_ratio=0."
            )
        generating = _within(total * config.rollout_ratio, pools, total - 1)
        stale = _within(generating * config.rollout_stale_ratio, pools - 1, generating - 1)
        plan |= {"num_learners": total - generating, "num_env_runners": generating - stale}
        plan |= {"num_gpus_per_env_runner": 1, "num_stale_env_runners": stale or 1}
    for name, value in plan.items():
        if config[name] not in (value, config.declared_settings()[name].default):
            raise ValueError(f"num_gpus={total} sets {name}={value}, but it is {config[name]}. Drop one of the two.")
    return plan


def generator_resources(config: Any, stale: bool) -> list[Resources]:
    """What each embedded generator of one pool needs."""
    if config.generators or (stale and not config.rollout_stale_ratio):
        return []
    count = config.num_stale_env_runners if stale else max(config.num_env_runners, 1)
    role = "stale generator" if stale else "generator"
    return [Resources(role, config.num_cpus_per_env_runner, config.num_gpus_per_env_runner)] * count


def _within(value: float, low: int, high: int) -> int:
    return min(max(int(value + 0.5), low), high)
