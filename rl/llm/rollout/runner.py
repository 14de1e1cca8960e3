"""The rollout loop and validation behind blocking calls, with their event loop in a thread of its own."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from rl.data.columns import DEFAULT_MODULE_ID
from rl.data.samples import Samples
from rl.llm.chat.template import Chat
from rl.llm.generation.router import GeneratorRouter
from rl.llm.rollout.collector import Batching, Collector
from rl.llm.rollout.conversation import Limits
from rl.llm.rollout.filters import Filter
from rl.llm.rollout.group import FAILED, NO_TURN, TOO_OLD
from rl.llm.rollout.group_sampler import GroupSampler, Plan, Sampling
from rl.llm.rollout.rollout import Rollout
from rl.llm.rollout.source import TextSource
from rl.llm.rollout.stats import summarize
from rl.llm.tasks import event_loop, main_thread
from rl.llm.tasks.task import LoadedTask, TaskStream
from rl.ops.seeding import derive_seed
from rl.weights import WeightsHandle

T = TypeVar("T")
STOP_TIMEOUT_S = 10.0


@dataclass(frozen=True, kw_only=True)
class RunnerConfig:
    limits: Limits
    batching: Batching
    sampling: Sampling
    validation: Sampling
    validation_prompts: int | None
    filters: Mapping[str, Filter]
    sample_timeout_s: float
    seed: int | None


@dataclass(frozen=True)
class Validation:
    metrics: dict[str, Any]
    rollouts: list[Rollout]


class ConversationRunner(TextSource):
    """Plays conversations while its caller trains. A version is the number of steps that its weights have had."""

    def __init__(
        self,
        chat: Chat,
        tasks: Sequence[LoadedTask],
        router: GeneratorRouter,
        config: RunnerConfig,
        plans: Mapping[str, Plan] | None = None,
    ) -> None:
        super().__init__(chat)
        self.exits = contextlib.ExitStack()  # What the plans need closed.
        self.league: Any = None
        self.router, self._tasks, self._config = router, tasks, config
        self._pass_rewards = {task.name: task.task.pass_reward for task in tasks}
        self._stream = TaskStream(tasks, derive_seed(config.seed, "tasks"))
        self._training = GroupSampler(router, chat, config.limits, config.sampling, plans)
        self._validation = GroupSampler(router, chat, config.limits, config.validation, plans)
        self._collector = Collector(self._training, self._stream, config.filters, config.batching)
        self._loaded: tuple[Any, int] | None = None
        self._validating: Future[Validation] = Future()
        self._since = time.perf_counter()
        self.last_rollouts: list[Rollout] = []
        self._loop, self._stopped = event_loop.acquire(), False

    @property
    def num_batches(self) -> int:
        """The number of batches that `sample` has returned."""
        return self._collector.gate.batches

    @property
    def new_episodes(self) -> list[Rollout]:
        """Those that have been trained on or dropped since `reduce_metrics`."""
        return [rollout for group, _ in self._collector.settled for rollout in group.rollouts]

    def sample(self) -> Samples:
        """The next step's batch."""
        if not self._stream.tasks:
            raise ValueError("No task has data to train on. Give one Task(name, data, ...).")
        return self._as_samples(self.wait(self._submit(self._collector.next_batch()), "a batch of rollouts"))

    def go_back_to(self, step: int) -> None:
        """Stop counting batches beyond `step` as delivered. The gate would wait for ever for an update that failed."""
        if self.num_batches > step and self._loaded:
            self._collector.gate.batches = step
            self.load(self._loaded[0], step)

    def set_weights(self, handles: Mapping[str, WeightsHandle]) -> None:
        """These weights have had every batch delivered so far."""
        self.load(handles[DEFAULT_MODULE_ID], self.num_batches)

    def load(self, weights: Any, version: int, everywhere: bool = False) -> None:
        """Have the generators take `weights`: the stale pool too when its turn has come, or with `everywhere`."""

        async def load() -> None:
            await self.router.load(weights, version, everywhere)
            self._collector.start_work()

        if everywhere or (weights, version) != self._loaded:
            self.wait(self._submit(load()), "the generators to load weights")
            self._loaded = weights, version

    def start_validation(self) -> Future[Validation]:
        """Play the validation rows on the fresh pool at its present version, whatever weights arrive meanwhile."""
        limit = self._config.validation_prompts
        prompts = [(task, row) for task in self._tasks for row in task.validation_rows[:limit]]
        if not prompts:
            raise ValueError("No task has validation rows to evaluate on. Give one Task(..., validation=...).")
        version, started = self.router.version, time.perf_counter()
        self.wait(self._submit(self.router.hold(True)), "the generators to hold their weights")

        async def validate() -> Validation:
            try:
                groups = await self._validation.play_all(prompts, derive_seed(self._stream.seed, "validation"))
            finally:
                await self.router.hold(False)
            metrics = {"env_runners": summarize(groups, self._pass_rewards), "version": version}
            return Validation({**metrics, "time_s": time.perf_counter() - started}, [r for g in groups for r in g])

        self._validating = self._submit(validate())
        return self._validating

    def wait(self, future: Future[T], what: str) -> T:
        """The deadline starts again whenever a turn or an episode ends."""
        started, timeout = time.monotonic(), self._config.sample_timeout_s
        samplers = self._training, self._validation
        try:
            while (left := max(started, *(s.last_progress for s in samplers)) + timeout - time.monotonic()) > 0:
                if main_thread.wait_for(future, left):
                    return future.result()
            raise TimeoutError(
                f"Gave up waiting for {what}: no turn has ended for sample_timeout_s={timeout:g} seconds. "
                "Check the generators, or raise that if replies are meant to take so long."
            )
        finally:
            future.cancel()

    def reduce_metrics(self) -> dict[str, Any]:
        """Of every group that has been trained on or dropped since the last call."""
        return self._on_loop(self._reduce_metrics)

    def get_state(self) -> dict[str, Any]:
        return {"env_steps": self.env_steps_lifetime, **self._on_loop(self._collector.get_state)}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """The weights that were set last are taken to be the state's own. The stale pool starts from them too."""
        self.wait(self._submit(self._collector.set_state(state)), "the conversations in flight to end")
        self.env_steps_lifetime = state["env_steps"]
        if self._loaded:
            self.load(self._loaded[0], self.num_batches, everywhere=True)

    def stop(self) -> None:
        async def wind_down() -> None:
            await self._collector.cancel()
            while self._validation.live:
                await asyncio.sleep(0.005)

        if not self._stopped:
            self._stopped = True
            self._validating.cancel()
            with contextlib.suppress(TimeoutError):
                self._submit(wind_down()).result(STOP_TIMEOUT_S)
            self.router.close()
            self.exits.close()
            event_loop.release(self._loop)

    def _reduce_metrics(self) -> dict[str, Any]:
        collector, now = self._collector, time.perf_counter()
        settled, collector.settled, seconds, self._since = collector.settled, [], now - self._since, now
        self.last_rollouts = rollouts = [rollout for group, _ in settled for rollout in group.rollouts]
        metrics = summarize([group.rollouts for group, _ in settled], self._pass_rewards)
        flagged = Counter(name for rollout in rollouts for name in rollout.flags)
        dropped = Counter(cause for group, _ in settled for cause in group.dropped.values())
        ages = [step - r.oldest_version for g, step in settled for r in g.kept if r.oldest_version is not None]
        causes = FAILED, TOO_OLD, *[NO_TURN] * bool(self.league), *self._config.filters
        rate = metrics["num_tokens_sampled"] / seconds
        return {
            **metrics,
            "num_flagged": {name: flagged[name] for name in self._config.filters},
            "num_dropped": {cause: dropped[cause] for cause in causes},
            "num_episodes_lifetime": collector.gate.counts(),
            "num_env_steps_sampled_lifetime": self.env_steps_lifetime,
            "staleness_mean": sum(ages) / max(len(ages), 1),
            "staleness_max": max(ages, default=0),
            "stale_turn_rate": sum(r.stale_turns for r in rollouts) / max(sum(r.turns for r in rollouts), 1),
            "tokens_per_s": rate,
            "tokens_per_s_per_generator": rate / (len(self.router.fresh) + len(self.router.stale)),
        }

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _on_loop(self, function: Callable[[], T]) -> T:
        async def call() -> T:
            return function()

        return self.wait(self._submit(call()), "the event loop, which an async env or tool may be blocking")
