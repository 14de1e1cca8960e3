"""Envs and modules in one process, turning out batches."""

from collections.abc import Callable
from dataclasses import dataclass

from rl.data.batch import Batch
from rl.data.samples import Samples
from rl.env.episode import EpisodeSummary
from rl.env_runners.lane import Lane, require_finite
from rl.env_runners.runner_setup import RunnerSetup
from rl.env_runners.single_agent import SingleAgentCollector
from rl.metrics import Entry
from rl.runtime.threads import threads_for

EVALUATION_CUT_STEPS = 2048  # Evaluation records only to check the data, and lets it go this often.


@dataclass
class Fragment:
    """What one request to a runner brings back. The batches themselves stay behind references."""

    samples: Samples
    episodes: list[EpisodeSummary]
    metrics: list[Entry]


class EnvRunner(RunnerSetup):
    """Steps envs with its own copy of each module. `worker_index` is 0 in process, and counts from 1 on Ray."""

    def sample(self, num_timesteps: int) -> Fragment:
        """Take `num_timesteps` env steps: exactly with one agent, and at least with several or whole episodes."""
        return self._run(self._sample, num_timesteps, training=True)

    def evaluate(self, num_episodes: int) -> Fragment:
        """Play exactly `num_episodes` new episodes. Each env has its share, so short ones are not favoured."""
        return self._run(self._evaluate, num_episodes, training=False)

    def _run(self, work: Callable[[int], Samples], size: int, training: bool) -> Fragment:
        collector, cost = self._collector, 0
        for lane in collector.lanes.values():
            lane.actor.prepare(self.config.explore, training)
            cost = max(cost, lane.cost)
        try:
            with threads_for(cost * self.num_envs):
                samples = work(size)
        except BaseException:
            self._abandon()  # Half a step cannot be continued.
            raise
        episodes, collector.finished = collector.finished, []
        return Fragment(samples, episodes, self.metrics.drain())

    def _sample(self, num_timesteps: int) -> Samples:
        collector, whole = self._collector, self.config.batch_mode == "complete_episodes"
        steps = self._surplus
        collector.may_start = lambda _: not whole or steps < num_timesteps
        while steps < num_timesteps or (whole and collector.playing):
            if not collector.playing:
                collector.start()
            steps += collector.step()
        exact = not whole and isinstance(collector, SingleAgentCollector)
        self._surplus = steps - num_timesteps if exact else 0
        samples = Samples(env_steps=steps - self._surplus)
        for lane, batch in self._cut(samples.env_steps).items():
            if collector.lanes.get(lane.module_id) is lane:  # A removed module only finishes its episodes.
                lane.ship(batch, samples, self._share)
        return samples

    def _evaluate(self, num_episodes: int) -> Samples:
        collector, steps, cut_at = self._collector, 0, 0
        left = [len(range(index, num_episodes, self.num_envs)) for index in range(self.num_envs)]

        def may_start(index: int) -> bool:
            left[index] -= 1
            return left[index] >= 0

        collector.may_start = may_start
        self._abandon()
        collector.start()
        while collector.playing:
            steps += collector.step()
            if steps - cut_at >= EVALUATION_CUT_STEPS or not collector.playing:
                cut_at = steps
                self._cut(None)
        return Samples(env_steps=steps)

    def _cut(self, limit: int | None) -> dict[Lane, Batch]:
        batches = self._collector.cut(limit)
        for batch in batches.values():
            require_finite(batch, self.config.env)
        return batches
