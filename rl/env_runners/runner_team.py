"""The runners behind an `EnvRunnerGroup`: keeping each one's modules and weights current, replacements included."""

from collections.abc import Callable, Mapping, Sequence
from operator import methodcaller
from typing import Any

from rl.core.rl_module.spec import Blueprint
from rl.env.episode import MappingFn
from rl.env_runners.env_runner import EnvRunner
from rl.env_runners.envs import EnvDescription
from rl.env_runners.pool import Call, Member, PoolConfig, RunnerPool
from rl.runtime import LocalRuntime, Runtime
from rl.weights import WeightsHandle


class RunnerTeam:
    def __init__(self, runtime: Runtime, make_runner: Callable[..., EnvRunner], pool: PoolConfig) -> None:
        self._remote = pool.num_env_runners
        self._in_process = isinstance(runtime, LocalRuntime) and not self._remote
        self._blueprints: dict[str, Blueprint] = {}
        self._weights: dict[str, WeightsHandle] = {}
        self._unsent: dict[Member, dict[str, WeightsHandle]] = {}
        self.env_steps_lifetime = 0
        self._pool = RunnerPool(runtime, make_runner, pool, self._equip)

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


def _guarded(runner: EnvRunner, func: Callable[[EnvRunner], Any]) -> tuple[Any, Exception | None]:
    """An error in the user's function is no failure of the runner."""
    try:
        return func(runner), None
    except Exception as error:
        return None, error
