"""The one collection loop, over any number of runners."""

import math
import warnings
from collections import deque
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
from rl.env_runners.lag_gate import LagGate
from rl.env_runners.pool import Call, PoolConfig, PooledRunner, RunnerPool
from rl.metrics import MetricsLogger
from rl.runtime import LocalRuntime, Runtime
from rl.weights import WeightsHandle


@dataclass(eq=False)
class _Request:
    """Work that has been started, and must be delivered in batch number `due` at the latest."""

    method: str
    size: int
    due: int
    call: Call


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
        self._unsent: dict[PooledRunner, dict[str, WeightsHandle]] = {}
        self.env_steps_lifetime = 0
        self._pool = RunnerPool(runtime, partial(runner_class or EnvRunner, runner), pool, self._equip)
        self._fragment_length, self._max_lag = rollout_fragment_length, max_lag
        self._gate = LagGate[_Request]()
        self.recent_episodes: deque[EpisodeSummary] = deque(maxlen=metrics_num_episodes_for_smoothing)
        self.new_episodes: list[EpisodeSummary] = []
        self.metrics = MetricsLogger()

    def describe(self, with_state: bool = False) -> EnvDescription:
        """The env's spaces. Waits until every runner has made its envs."""
        description: EnvDescription = self.foreach_env_runner(methodcaller("describe", with_state))[0]
        self._num_envs, self.is_multi_agent = description.num_envs, description.is_multi_agent
        for text in description.warnings:
            warnings.warn(text, stacklevel=2)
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
        for runner in self._pool.runners:
            self._call(runner, "set_modules", added or {}, removed, mapping_fn, weights, what="change its modules")
        self._pool.recovers = True

    def set_weights(self, handles: Mapping[str, WeightsHandle]) -> None:
        """Pass on the versions that the runners lack: to idle ones now, to busy ones before their next work."""
        new = {key: handle for key, handle in handles.items() if handle.version != self._weights[key].version}
        self._weights |= new
        if self._in_process:
            self._pool.call_in_process("load_weights", list(new.values()))
            return
        self._pool.advance(block=False)
        for runner in self._pool.runners:
            self._unsent.setdefault(runner, {}).update(new)
            if not runner.calls:
                self._send_weights(runner)

    def foreach_env_runner(self, func: Callable[[EnvRunner], Any]) -> list[Any]:
        """`func(env_runner)` on each runner, with current weights. A runner that fails meanwhile is left out."""
        calls = [self._call(runner, _guarded, func, what="run a function") for runner in self._pool.runners]
        while not all(call.done or call.lost for call in calls):
            self._pool.advance()
        outcomes = [call.value for call in calls if call.done]
        for _, error in outcomes:
            if error:
                raise error
        return [value for value, _ in outcomes]

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every copy of the env, on any runner or worker process, and return all the results.

        It is found under any wrappers. A batched simulator is one object, which is called once.
        """
        by_runner = self.foreach_env_runner(methodcaller("call_envs", method, *args, **kwargs))
        return [result for results in by_runner for result in results]

    def sample(self, num_timesteps: int) -> Samples:
        """A batch of `num_timesteps` env steps, rounded up to whole fragments if their length is set."""
        if not isinstance(self._fragment_length, str):
            size = self._fragment_length * self._num_envs
            sizes = [size] * math.ceil(num_timesteps / size)
        else:
            sizes = _shares(num_timesteps, len(self._pool.runners))
        count, lag = len(sizes), self._max_lag
        if isinstance(lag, str):  # Enough that each remote runner has its next fragment queued.
            lag = max(2, math.ceil(2 * self._remote / count)) if self._remote else 0
        gate = self._gate
        if self._in_process and count == 1 and not lag and not gate.in_flight:
            return self._sample_in_process(sizes[0])
        self._pool.advance(block=False)
        allowed = gate.batches_allowed(lag, version=gate.batches)  # Lag counts from a request's start.
        for place, runner in zip(range(len(gate.in_flight), count * allowed), self._pool.least_busy()):
            self._start(runner, "sample", sizes[place % count], due=gate.batches + place // count)
        return self._gather(count)

    def start_evaluation(self, num_episodes: int) -> None:
        """Have the runners play exactly `num_episodes`. Remote ones do so in the background."""
        self.recent_episodes.clear()
        self._pool.advance(block=False)
        for share, runner in zip(_shares(num_episodes, len(self._pool.runners)), self._pool.least_busy()):
            self._start(runner, "evaluate", share, due=self._gate.batches)

    def finish_evaluation(self) -> None:
        """Wait for the episodes of `start_evaluation`."""
        self._gather(len(self._gate.in_flight))

    def reduce_metrics(self) -> dict[str, Any]:
        """The `env_runners` part of a result. Starts the next one."""
        episodes, self.new_episodes = len(self.new_episodes), []
        self.metrics.log_value("num_episodes_lifetime", episodes, reduce="lifetime_sum")
        return {
            **summarize(self.recent_episodes),
            "num_episodes": episodes,
            "num_env_steps_sampled_lifetime": self.env_steps_lifetime,
            "num_env_runner_restarts": sum(runner.restarts for runner in self._pool.runners),
            "num_fragments": self._gate.counts(),
            **self.metrics.reduce(),
        }

    def get_state(self) -> dict[str, Any]:
        """Counters, recent episodes and, in process, the episodes under way."""

        def named(by_agent: dict[Any, Any]) -> dict[str, Any]:  # An agent id can be any object.
            return {str(agent): value for agent, value in by_agent.items()}

        episodes = [
            (e.total, e.length, named(e.returns), named(e.modules), dict(e.reported)) for e in self.recent_episodes
        ]
        return {
            "runners": self.get_runner_states(),
            "fragments": self._gate.get_state(),
            "env_steps": self.env_steps_lifetime,
            "episodes": episodes,
            "metrics": self.metrics.get_state(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Also drops the work in flight, which was sampled with other weights."""
        self._gate.set_state(state["fragments"])
        self.env_steps_lifetime, self.new_episodes = state["env_steps"], []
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

    def _call(self, runner: PooledRunner, method: Any, *args: Any, what: str, sampling: bool = False) -> Call:
        self._send_weights(runner)
        return self._pool.call(runner, method, *args, what=what, sampling=sampling)

    def _send_weights(self, runner: PooledRunner) -> None:
        if handles := self._unsent.pop(runner, None):
            self._pool.call(runner, "load_weights", list(handles.values()), what="load weights")

    def _equip(self, runner: PooledRunner) -> None:
        self._unsent.pop(runner, None)
        weights = list(self._weights.values())
        self._pool.call(runner, "set_modules", self._blueprints, (), self.mapping_fn, weights, what="start")

    def _sample_in_process(self, size: int) -> Samples:
        """One fragment that nothing runs ahead of, without the requests, which cost as much as an env step."""
        fragment: Fragment = self._pool.call_in_process("sample", size)
        self._gate.deliver_at_once()
        self._record(fragment, lag=0)
        return fragment.samples

    def _start(self, runner: PooledRunner, method: str, size: int, due: int) -> None:
        call = self._call(runner, method, size, what=f"{method} {size} {_UNITS[method]}", sampling=True)
        self._gate.start(_Request(method, size, due, call))

    def _gather(self, count: int) -> Samples:
        """Wait for all that is due and `count` fragments in all. Lost work is started again elsewhere."""
        gate = self._gate
        while True:
            for lost in [request for request in gate.in_flight if request.call.lost]:
                gate.drop(lost)
                self._start(next(self._pool.least_busy()), lost.method, lost.size, lost.due)
            ready = sorted((r for r in gate.in_flight if r.call.done), key=lambda request: request.due)
            if len(ready) >= count and all(r.call.done for r in gate.in_flight if r.due <= gate.batches):
                break
            self._pool.advance()
        samples = Samples()
        for request in ready[:count]:
            samples.extend(request.call.value.samples)
            self._record(request.call.value, lag=gate.finish(request))
        gate.batches += 1
        return samples

    def _record(self, fragment: Fragment, lag: int) -> None:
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
