"""One runner's share of an evaluation: a number of episodes or of steps, with a cap on each episode's length."""

import math
from collections.abc import Callable

from rl.env_runners.collector import Collector
from rl.env_runners.config import EnvRunnerConfig

# The cap in an env that declares no time limit. Atari's usual limit, half an hour of play, is 27,000 steps.
AUTO_MAX_EPISODE_STEPS = 30_000
CHECK_EVERY_STEPS = 2048  # Evaluation records only to check the data, and lets it go this often.


def episode_cap(config: EnvRunnerConfig) -> float:
    """The length at which an episode of an evaluation is cut."""
    if not isinstance(cap := config.evaluation_max_episode_steps, str):
        return cap or math.inf
    given = config.max_episode_steps or config.env_config.get("max_episode_steps")
    declared = given or getattr(config.env, "max_episode_steps", None)
    return max(AUTO_MAX_EPISODE_STEPS, declared if isinstance(declared, int) else 0)


def play(
    collector: Collector, config: EnvRunnerConfig, num_envs: int, duration: int, check: Callable[[], object]
) -> tuple[int, int]:
    """Play new episodes for `duration`, and return how many steps that took and how many episodes were cut.

    Each env has its share of the episodes, so short ones are not favoured. `check` takes the recorded rows.
    """
    by_steps, cap = config.evaluation_duration_unit == "timesteps", episode_cap(config)
    max_steps = duration if by_steps else math.inf
    left = [math.inf if by_steps else len(range(index, duration, num_envs)) for index in range(num_envs)]

    def may_start(index: int) -> bool:
        left[index] -= (may := left[index] > 0)
        return may

    def truncate(length: float) -> int:
        """Not every vector env can reset one copy, so their envs wait until all start again."""
        playing, collector.may_start = collector.playing, lambda _: False
        collector.truncate(length)
        collector.may_start = may_start
        return playing - collector.playing

    collector.may_start = may_start
    steps = checked_at = cut = 0
    while any(left) and steps < max_steps:
        collector.start()
        rounds = 0
        while collector.playing and steps < max_steps:
            steps, rounds = steps + collector.step(), rounds + 1
            if rounds >= cap:
                cut += truncate(cap)
            if steps >= max_steps and not collector.finished:  # Otherwise there would be nothing to report.
                cut += truncate(1)
            if steps - checked_at >= CHECK_EVERY_STEPS:
                checked_at = steps
                check()
        check()
    return steps, cut
