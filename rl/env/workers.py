"""Each copy of an env in a process of its own."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv

from rl.data import tree
from rl.env.calls import method_of
from rl.env.env_group import EnvGroup, Outcome
from rl.env.multi_agent_env import MultiAgentEnv, PerAgent
from rl.env.spaces import stacker
from rl.env.vector import check_reset
from rl.errors import BadEnvData

CLOSE_TIMEOUT_S = 10.0


def single_agent_workers(make: Callable[[int], gym.Env], count: int) -> AsyncVectorEnv:
    return AsyncVectorEnv([partial(_Checked, make, index, os.getpid()) for index in range(count)])


def call_in_workers(workers: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Call a method of each of `single_agent_workers`' envs."""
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
    """Multi-agent envs in workers. `model` is a copy that was made here, of which only the spaces are read.

    Gymnasium's workers all answer every request. These are asked only if they have something to do.
    """

    def __init__(self, make: Callable[[int], MultiAgentEnv], count: int, model: MultiAgentEnv) -> None:
        self.model = model
        super().__init__(count)
        self._states: dict[int, Any] = {}  # Sent with every reply, once a centralised critic has asked for one.
        self._pipes: list[Any] = []
        self._processes: list[multiprocessing.Process] = []
        self._unanswered: set[int] = set()
        for index in range(count):
            own, theirs = multiprocessing.Pipe()
            arguments = gym.vector.utils.CloudpickleWrapper(partial(make, index)), theirs, own
            self._pipes.append(own)
            self._processes.append(multiprocessing.Process(target=_serve, args=arguments, daemon=True))
            self._processes[-1].start()
            theirs.close()

    def state_of(self, index: int) -> Any:
        if not self._states:
            self._ask("state", dict.fromkeys(range(len(self.copies))))
        return self._states[index]

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return list(self._ask("call", dict.fromkeys(range(len(self.copies)), (method, args, kwargs))).values())

    def close(self) -> None:
        for pipe in self._pipes:
            with contextlib.suppress(OSError):
                pipe.send(None)
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        for process, pipe in zip(self._processes, self._pipes):
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join(CLOSE_TIMEOUT_S)
            pipe.close()

    def _reset(self, indices: list[int], seeds: Sequence[int] | None) -> dict[int, tuple[PerAgent, PerAgent]]:
        return self._ask("reset", {index: seeds[index] if seeds else None for index in indices})

    def _step(self, actions: Mapping[int, PerAgent]) -> dict[int, Outcome]:
        return self._ask("step", actions)

    def _ask(self, what: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        with_state = what == "state" or (bool(self._states) and what != "call")
        for index in list(self._unanswered):  # Of a request that was interrupted.
            self._reply(index)
        for index, argument in arguments.items():
            with contextlib.suppress(ConnectionError):  # Its missing reply says so.
                self._pipes[index].send_bytes(pickle.dumps((what, argument, with_state)))
            self._unanswered.add(index)
        replies = dict(zip(arguments, _values([self._reply(index) for index in arguments])))
        if with_state:
            self._states |= {index: state for index, (_, state) in replies.items()}
        return {index: reply for index, (reply, _) in replies.items()}

    def _reply(self, index: int) -> Any:
        try:
            message = self._pipes[index].recv_bytes()
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"The process of env copy {index} has died.") from None
        self._unanswered.remove(index)
        return pickle.loads(message)


def _serve(make: Callable[[], MultiAgentEnv], pipe: Connection, parents_end: Connection) -> None:
    """Answer requests, until the parent says to stop or is gone."""
    _leave_signals_to_the_parent()
    parents_end.close()
    env, failure = _guarded(make)

    def answer(what: str, argument: Any, with_state: bool) -> bytes:
        if failure:
            raise failure
        reply = None
        if what == "step":
            reply = env.step(argument)
        elif what == "reset":
            reply = check_reset(env.reset(seed=argument))
        elif what == "call":
            reply = method_of(env, argument[0])(*argument[1], **argument[2])
        return pickle.dumps(((reply, env.state() if with_state else None), None), pickle.HIGHEST_PROTOCOL)

    with contextlib.suppress(EOFError, ConnectionError):
        while request := pickle.loads(pipe.recv_bytes()):
            message, error = _guarded(partial(answer, *request))
            pipe.send_bytes(message or cloudpickle.dumps((None, error)))
    if not failure:
        env.close()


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
            sent = pickle.loads(cloudpickle.dumps(error))
        except Exception:
            sent = RuntimeError(f"{type(error).__name__}: {error}")
        sent.add_note(report)
        return None, sent


def _values(outcomes: Sequence[tuple[Any, Exception | None]]) -> list[Any]:
    for _, error in outcomes:
        if error:
            raise error
    return [value for value, _ in outcomes]
