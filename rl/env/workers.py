"""Each copy of an env in a process of its own, on Gymnasium's `AsyncVectorEnv`."""

import multiprocessing
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from rl.data import tree
from rl.env.calls import method_of
from rl.env.env_group import EnvGroup, Outcome
from rl.env.multi_agent_env import MultiAgentEnv, PerAgent
from rl.env.spaces import stacker
from rl.env.vector import check_reset
from rl.errors import BadEnvData


def single_agent_workers(make: Callable[[int], gym.Env], count: int) -> AsyncVectorEnv:
    return AsyncVectorEnv(
        [partial(_Checked, make, index, os.getpid()) for index in range(count)], context=_start_method()
    )


def call_in_workers(workers: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    return _values(workers.call("call_env", method, args, kwargs))


class _Checked(gym.Wrapper):
    """Gymnasium's shared memory would cast an observation to its space's dtype, whatever that loses."""

    def __init__(self, make: Callable[[int], gym.Env], index: int, parent: int) -> None:
        if os.getpid() != parent:  # Gymnasium makes one there too, to read its spaces.
            _leave_signals_to_the_parent()
        super().__init__(make(index))
        space = self.observation_space
        self._stack = stacker(space)
        self._exact = (space.dtype, space.shape) if isinstance(space, gym.spaces.Box) else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._obs, info = check_reset(self.env.reset(seed=seed, options=options))
        self._stack([self._obs])
        return self._obs, info

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        try:
            is_exact = type(obs) is np.ndarray and (obs.dtype, obs.shape) == self._exact
            self._obs = obs if is_exact else tree.take(self._stack([obs]), 0)
        except BadEnvData:
            if not terminated:
                raise
        return self._obs, reward, terminated, truncated, info

    def call_env(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Exception | None]:
        return _guarded(lambda: method_of(self.env, method)(*args, **kwargs))  # Gymnasium ends a worker that raises.


class WorkerGroup(EnvGroup):
    """Multi-agent envs in workers. `model` is a copy that was made here, of which only the spaces are read."""

    def __init__(self, make: Callable[[int], MultiAgentEnv], count: int, model: MultiAgentEnv) -> None:
        self.model = model
        super().__init__(count)
        couriers: list[Any] = [partial(_Courier, make, index) for index in range(count)]
        self._workers = AsyncVectorEnv(
            couriers, shared_memory=False, copy=False, autoreset_mode=AutoresetMode.DISABLED, context=_start_method()
        )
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
        """Through the workers' own pipes, since the vector env's `step` would wake them all for a single reset."""
        pipes = self._workers.parent_pipes
        for index, argument in arguments.items():
            pipes[index].send(("step", (what, argument, with_state)))
        answers = [pipes[index].recv()[0][0] for index in arguments]  # The observation, of a step and its success.
        replies = dict(zip(arguments, map(pickle.loads, _values(answers))))
        if with_state:
            self._states |= {index: state for index, (_, state) in replies.items()}
        return {index: reply for index, (reply, _) in replies.items()}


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
        if self._env is None:
            _leave_signals_to_the_parent()
            self._env = self._make()
        return self._env

    def step(self, request: Any) -> Any:
        return _guarded(partial(self._answer, *request)), 0.0, False, False, {}

    def call_env(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Exception | None]:
        return _guarded(lambda: method_of(self.env, method)(*args, **kwargs))

    def close(self) -> None:
        if self._env:
            self._env.close()

    def _answer(self, what: str, argument: Any, with_state: bool) -> bytes:
        """Pickled here, so that a failure to do so does not end the worker."""
        reply = None
        if what != "state":
            reply = self.env.step(argument) if what == "step" else check_reset(self.env.reset(seed=argument))
        return pickle.dumps((reply, self.env.state() if with_state else None), pickle.HIGHEST_PROTOCOL)


def _start_method() -> str | None:
    """The user's choice, or a fork on Linux. Python 3.14's default there would run the user's script in each worker."""
    return multiprocessing.get_start_method(allow_none=True) or ("fork" if sys.platform == "linux" else None)


def _leave_signals_to_the_parent() -> None:
    """A terminal signals all of its processes, and the parent needs its envs to end the iteration and save."""
    for number in signal.SIGINT, getattr(signal, "SIGHUP", signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def _guarded(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    """The result or the error, in a form that reaches the parent with its traceback."""
    try:
        return work(), None
    except Exception as error:
        report = f"In the env's process:\n{traceback.format_exc()}"
        try:
            sent = pickle.loads(pickle.dumps(error))
        except Exception:
            sent = RuntimeError(f"{type(error).__name__}: {error}")
        sent.add_note(report)
        return None, sent


def _values(outcomes: Sequence[tuple[Any, Exception | None]]) -> list[Any]:
    for _, error in outcomes:
        if error:
            raise error
    return [value for value, _ in outcomes]
