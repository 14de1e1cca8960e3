"""Each copy of an env in a process of its own, on Gymnasium's `AsyncVectorEnv`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from rl.data import tree
from rl.env.calls import method_of
from rl.env.env_group import EnvGroup, Outcome
from rl.env.multi_agent_env import MultiAgentEnv, PerAgent
from rl.env.spaces import stacker
from rl.env.vector import check_reset
from rl.errors import BadEnvData


def single_agent_workers(make: Callable[[int], gym.Env], count: int) -> AsyncVectorEnv:
    return AsyncVectorEnv([partial(_Checked, make, index) for index in range(count)])


class _Checked(gym.Wrapper):
    """Gymnasium's shared memory would cast an observation to its space's dtype, whatever that loses."""

    def __init__(self, make: Callable[[int], gym.Env], index: int) -> None:
        super().__init__(make(index))
        self._stack = stacker(self.observation_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._obs, info = check_reset(self.env.reset(seed=seed, options=options))
        self._stack([self._obs])
        return self._obs, info

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        try:
            self._obs = tree.take(self._stack([obs]), 0)
        except BadEnvData:
            if not terminated:
                raise
        return self._obs, reward, terminated, truncated, info

    def call_env(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Exception | None]:
        return _guarded_call(self.env, method, args, kwargs)


class WorkerGroup(EnvGroup):
    """Multi-agent envs in workers. `model` is a copy that was made here, of which only the spaces are read."""

    def __init__(self, make: Callable[[int], MultiAgentEnv], count: int, model: MultiAgentEnv) -> None:
        self.model = model
        super().__init__(count)
        couriers: list[Any] = [partial(_Courier, make, index) for index in range(count)]
        self._workers = AsyncVectorEnv(couriers, shared_memory=False, copy=False, autoreset_mode=AutoresetMode.DISABLED)
        self._states: dict[int, Any] = {}  # Sent with every reply, once a centralised critic has asked for one.

    def state_of(self, index: int) -> Any:
        if not self._states:
            self._ask("state", dict.fromkeys(range(len(self.copies))), with_state=True)
        return self._states[index]

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return call_in_workers(self._workers, method, args, kwargs)

    def close(self) -> None:
        self._workers.close()

    def _reset(self, indices: list[int], seeds: Sequence[int] | None) -> dict[int, tuple[PerAgent, PerAgent]]:
        return self._ask("reset", {index: seeds[index] if seeds else None for index in indices}, bool(self._states))

    def _step(self, actions: Mapping[int, PerAgent]) -> dict[int, Outcome]:
        return self._ask("step", actions, bool(self._states))

    def _ask(self, what: str, arguments: Mapping[int, Any], with_state: bool) -> dict[int, Any]:
        requests = [(what, arguments[i], with_state) if i in arguments else None for i in range(len(self.copies))]
        replies: Any = self._workers.step(tuple(requests))[0]
        if with_state:
            self._states |= {index: replies[index][1] for index in arguments}
        return {index: replies[index][0] for index in arguments}


class _Anything(gym.Space):
    """Gymnasium sends the members of a space that it does not know as they are."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Anything)


class _Courier(gym.Env):
    """Its action is a request to a multi-agent env, and its observation the reply."""

    observation_space = action_space = _Anything()

    def __init__(self, make: Callable[[int], MultiAgentEnv], index: int) -> None:
        self._make = partial(make, index)
        self._env: MultiAgentEnv | None = None

    @property
    def env(self) -> Any:
        """Made at the first request, since Gymnasium also makes a courier in the parent process to read its spaces."""
        self._env = self._env or self._make()
        return self._env

    def step(self, request: Any) -> Any:
        reply = state = None
        if request:
            what, argument, with_state = request
            if what != "state":
                reply = self.env.step(argument) if what == "step" else check_reset(self.env.reset(seed=argument))
            state = self.env.state() if with_state else None
        return (reply, state), 0.0, False, False, {}

    def call_env(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Exception | None]:
        return _guarded_call(self.env, method, args, kwargs)

    def close(self) -> None:
        if self._env:
            self._env.close()


def call_in_workers(workers: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    outcomes = workers.call("call_env", method, args, kwargs)
    for _, error in outcomes:
        if error:
            raise error
    return [value for value, _ in outcomes]


def _guarded_call(env: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """Gymnasium ends a worker that raises."""
    try:
        return method_of(env, method)(*args, **kwargs), None
    except Exception as error:
        return None, error
