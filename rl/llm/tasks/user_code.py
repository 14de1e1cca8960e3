"""Calling users' envs, tools and reward functions so that none can stall or end the run."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function. A plain one gets a thread of its own: a pool would fill up with those that hang."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    outcome: Future[Any] = Future()

    def run() -> None:
        with contextlib.suppress(InvalidStateError):  # Its deadline has passed.
            try:
                outcome.set_result(function(*args, **kwargs))
            except BaseException as error:
                ordinary = isinstance(error, Exception) and not isinstance(error, StopIteration)
                outcome.set_exception(error if ordinary else RuntimeError(repr(error)))

    threading.Thread(target=run, daemon=True).start()
    result = await asyncio.wrap_future(outcome)
    return await result if inspect.isawaitable(result) else result


async def call_within(timeout_s: float, function: Callable[..., Any], *args: Any, name: str = "") -> Any:
    """Unlike `asyncio.wait_for`, it does not wait for a function that ignores its cancellation."""

    async def guarded() -> Any:
        try:
            return await call(function, *args)
        except SystemExit as error:  # It would stop the event loop.
            raise RuntimeError(repr(error)) from error

    task = asyncio.create_task(guarded())
    try:
        await asyncio.wait([task], timeout=timeout_s)
        name = name or getattr(function, "__qualname__", "The env")
        if not task.done():
            raise TimeoutError(f"{name} did not return within env_timeout_s={timeout_s:g}.")
        if task.cancelled():
            raise RuntimeError(f"{name} cancelled itself.")
        return task.result()
    finally:
        task.cancel()
