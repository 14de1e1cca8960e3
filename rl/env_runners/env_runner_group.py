"""The one collection loop, over any number of runners."""

import math
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

from rl.core.rl_module.spec import Blueprint
from rl.data.samples import Samples
from rl.env.episode import EpisodeSummary, MappingFn
from rl.env_runners.config import EnvRunnerConfig
from rl.env_runners.env_runner import EnvRunner, Fragment
from rl.env_runners.envs import EnvDescription
from rl.env_runners.episode_stats import summarize
from rl.env_runners.pool import Call, Member, PoolConfig, RunnerPool
from rl.metrics import MetricsLogger
from rl.runtime import LocalRuntime, Runtime
from rl.weights import WeightsHandle


@dataclass(eq=False)
class _Request:
    """A credit: work that has been started, and must be delivered in batch number `due` at the latest."""

    method: str
    size: int
    due: int
    call: Call
    started: int


class EnvRunnerGroup:
    """Hands out work and weights to the runners, and gathers batches and episode metrics.

    Sampling runs up to `max_lag` batches ahead of training. At 0 it is synchronous, and in a fixed order.
    """

    def __init__(
        self,
        runtime: Runtime,
        runner: EnvRunnerConfig,
        pool: PoolConfig,
        *,
        rollout_fragment_length: int | str = "auto",
        max_lag: int | str = 0,
        metrics_num_episodes_for_smoothing: int | None = 100,
        runner_class: Callable[..., EnvRunner] | None = None,
    ) -> None:
        self._remote = pool.num_env_runners
        self._in_process = isinstance(runtime, LocalRuntime) and not self._remote
        self._blueprints: dict[str, Blueprint] = {}
        self._weights: dict[str, WeightsHandle] = {}
        self._unsent: dict[Member, dict[str, WeightsHandle]] = {}
        self.env_steps_lifetime = 0
        self._pool = RunnerPool(runtime, partial(runner_class or EnvRunner, runner), pool, self._equip)
        self._fragment_length, self._max_lag = rollout_fragment_length, max_lag
        self._requests: list[_Request] = []
        self._batches = 0
        self._fragments = Counter(started=0, delivered=0, dropped=0)
        self.recent_episodes: deque[EpisodeSummary] = deque(maxlen=metrics_num_episodes_for_smoothing)
        self.new_episodes: list[EpisodeSummary] = []
        self.metrics = MetricsLogger()

    def describe(self, with_state: bool = False) -> EnvDescription:
        """The env's spaces. Waits until every runner has made its envs."""
        description: EnvDescription = self.foreach_env_runner(methodcaller("describe", with_state))[0]
        self._num_envs, self.is_multi_agent = description.num_envs, description.is_multi_agent
        return description

    def set_modules(
        self,
        mapping_fn: MappingFn,
        added: Mapping[str, Blueprint] | None = None,
        weights: Sequence[WeightsHandle] = (),
        removed: Sequence[str] = (),
    ) -> None:
        """Change the mapping and the modules. A new module and its weights arrive in one call."""
        self.mapping_fn = mapping_fn
        for module_id in removed:
            del self._blueprints[module_id]
            for handles in (self._weights, *self._unsent.values()):
                handles.pop(module_id, None)
        self._blueprints |= added or {}
        self._weights |= {handle.key: handle for handle in weights}
        for member in self._pool.members:
            self._call(member, "set_modules", added or {}, removed, mapping_fn, weights, what="change its modules")
        self._pool.recovers = True

    def set_weights(self, handles: Mapping[str, WeightsHandle]) -> None:
        """Pass on the versions that the runners lack: to idle ones now, to busy ones before their next work."""
        new = {key: handle for key, handle in handles.items() if handle.version != self._weights[key].version}
        self._weights |= new
        if self._in_process:
            self._pool.call_in_process("load_weights", list(new.values()))
            return
        self._pool.advance(block=False)
        for member in self._pool.members:
            self._unsent.setdefault(member, {}).update(new)
            if not member.calls:
                self._send_weights(member)

    def foreach_env_runner(self, func: Callable[[EnvRunner], Any]) -> list[Any]:
        """`func(env_runner)` on each runner, with current weights. A runner that fails meanwhile is left out."""
        calls = [self._call(member, _guarded, func, what="run a function") for member in self._pool.members]
        while not all(call.done or call.lost for call in calls):
            self._pool.advance()
        outcomes = [call.value for call in calls if call.done]
        for _, error in outcomes:
            if error:
                raise error
        return [value for value, _ in outcomes]

    def sample(self, num_timesteps: int) -> Samples:
        """A batch of `num_timesteps` env steps, rounded up to whole fragments if their length is set."""
        if not isinstance(self._fragment_length, str):
            size = self._fragment_length * self._num_envs
            sizes = [size] * math.ceil(num_timesteps / size)
        else:
            sizes = _shares(num_timesteps, len(self._pool.members))
        count, lag = len(sizes), self._max_lag
        if isinstance(lag, str):  # Enough that each remote runner has its next fragment queued.
            lag = max(2, math.ceil(2 * self._remote / count)) if self._remote else 0
        if self._in_process and count == 1 and not lag and not self._requests:
            return self._sample_in_process(sizes[0])
        self._pool.advance(block=False)
        for place, member in zip(range(len(self._requests), count * (lag + 1)), self._pool.least_busy()):
            self._start(member, "sample", sizes[place % count], due=self._batches + place // count)
        return self._gather(count)

    def start_evaluation(self, num_episodes: int) -> None:
        """Have the runners play exactly `num_episodes`. Remote ones do so in the background."""
        self.recent_episodes.clear()
        self._pool.advance(block=False)
        for share, member in zip(_shares(num_episodes, len(self._pool.members)), self._pool.least_busy()):
            self._start(member, "evaluate", share, due=self._batches)

    def finish_evaluation(self) -> None:
        """Wait for the episodes of `start_evaluation`."""
        self._gather(len(self._requests))

    def reduce_metrics(self) -> dict[str, Any]:
        """The `env_runners` part of a result. Starts the next one."""
        episodes, self.new_episodes = len(self.new_episodes), []
        self.metrics.log_value("num_episodes_lifetime", episodes, reduce="lifetime_sum")
        return {
            **summarize(self.recent_episodes),
            "num_episodes": episodes,
            "num_env_steps_sampled_lifetime": self.env_steps_lifetime,
            "num_env_runner_restarts": sum(member.restarts for member in self._pool.members),
            "num_fragments": {**self._fragments, "in_flight": len(self._requests)},
            **self.metrics.reduce(),
        }

    def get_state(self) -> dict[str, Any]:
        """Counters, recent episodes and, in process, the episodes under way."""

        def named(by_agent: dict[Any, Any]) -> dict[str, Any]:  # An agent id can be any object.
            return {str(agent): value for agent, value in by_agent.items()}

        episodes = [(e.total, e.length, named(e.returns), named(e.modules)) for e in self.recent_episodes]
        return {
            "runners": self.get_runner_states(),
            "fragments": {**self._fragments, "dropped": self._fragments["dropped"] + len(self._requests)},
            "env_steps": self.env_steps_lifetime,
            "episodes": episodes,
            "metrics": self.metrics.get_state(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Also drops the work in flight, which was sampled with other weights."""
        self._fragments, self._requests, self.new_episodes = Counter(state["fragments"]), [], []
        self.env_steps_lifetime = state["env_steps"]
        self.set_runner_states(state["runners"])
        self.recent_episodes.clear()
        self.recent_episodes.extend(EpisodeSummary(*episode) for episode in state["episodes"])
        self.metrics.set_state(state["metrics"])

    def get_runner_states(self) -> list[Any]:
        """Only a runner in this process is asked. Those on Ray may be busy or restarting, and a save must not wait."""
        return [] if self._remote else self.foreach_env_runner(methodcaller("get_state"))

    def set_runner_states(self, states: Sequence[Any]) -> None:
        """Runners that cannot go on from these start new episodes."""
        state = states[0] if states and not self._remote else {"missing": "the runners are or were on Ray"}
        self.foreach_env_runner(methodcaller("set_state", state, self.env_steps_lifetime))

    def stop(self) -> None:
        """Close each env, and end the runners."""
        self._pool.close()

    def _call(self, member: Member, method: Any, *args: Any, what: str, sampling: bool = False) -> Call:
        self._send_weights(member)
        return self._pool.call(member, method, *args, what=what, sampling=sampling)

    def _send_weights(self, member: Member) -> None:
        if handles := self._unsent.pop(member, None):
            self._pool.call(member, "load_weights", list(handles.values()), what="load weights")

    def _equip(self, member: Member) -> None:
        self._unsent.pop(member, None)
        weights = list(self._weights.values())
        self._pool.call(member, "set_modules", self._blueprints, (), self.mapping_fn, weights, what="start")

    def _sample_in_process(self, size: int) -> Samples:
        """One fragment that nothing runs ahead of, without the requests, which cost as much as an env step."""
        fragment: Fragment = self._pool.call_in_process("sample", size)
        self._fragments["started"] += 1
        self._deliver(fragment, lag=0)
        self._batches += 1
        return fragment.samples

    def _start(self, member: Member, method: str, size: int, due: int) -> None:
        call = self._call(member, method, size, what=f"{method} {size} {_UNITS[method]}", sampling=True)
        self._requests.append(_Request(method, size, due, call, self._batches))
        self._fragments["started"] += 1

    def _gather(self, count: int) -> Samples:
        """Wait for all that is due and `count` fragments in all. Lost work is started again elsewhere."""
        while True:
            for lost in [request for request in self._requests if request.call.lost]:
                self._requests.remove(lost)
                self._fragments["dropped"] += 1
                self._start(next(self._pool.least_busy()), lost.method, lost.size, lost.due)
            ready = sorted((r for r in self._requests if r.call.done), key=lambda request: request.due)
            if len(ready) >= count and all(r.call.done for r in self._requests if r.due <= self._batches):
                break
            self._pool.advance()
        samples = Samples()
        taken = set(ready[:count])
        self._requests = [request for request in self._requests if request not in taken]
        for request in ready[:count]:
            samples.extend(request.call.value.samples)
            self._deliver(request.call.value, lag=self._batches - request.started)
        self._batches += 1
        return samples

    def _deliver(self, fragment: Fragment, lag: int) -> None:
        self._fragments["delivered"] += 1
        self.env_steps_lifetime += fragment.samples.env_steps
        self.recent_episodes.extend(fragment.episodes)
        self.new_episodes += fragment.episodes
        self.metrics.absorb(fragment.metrics)
        self.metrics.log_value("num_env_steps_sampled", fragment.samples.env_steps, reduce="sum")
        self.metrics.log_value("lag_mean", lag, reduce="mean")
        self.metrics.log_value("lag_max", lag, reduce="max")


_UNITS = {"sample": "env steps", "evaluate": "episodes"}


def _shares(total: int, parts: int) -> list[int]:
    return [len(range(part, total, parts)) for part in range(min(parts, total))]


def _guarded(runner: EnvRunner, func: Callable[[EnvRunner], Any]) -> tuple[Any, Exception | None]:
    """An error in the user's function is no failure of the runner."""
    try:
        return func(runner), None
    except Exception as error:
        return None, error
