"""Playing one episode: the user's agent runs, with a client for its own base URL."""

import asyncio
import copy
import inspect
import ssl
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

import openai

from rl.llm.agents.calls import CallLog
from rl.llm.agents.gateway import Endpoint, Gateway
from rl.llm.chat.template import Chat
from rl.llm.generation.generator import GenerationFailed
from rl.llm.rollout.conversation import Limits, Sampler, fail
from rl.llm.rollout.group_sampler import Play, Sampling
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks import user_code
from rl.llm.tasks.env import finite
from rl.llm.tasks.rewards import reward_columns
from rl.llm.tasks.task import LoadedTask


class Agents:
    """Plays the episodes of tasks that have an `agent`."""

    def __init__(self, chat: Chat, limits: Limits) -> None:
        self._chat, self._limits, self._gateway = chat, limits, Gateway()

    def plan(self, task: LoadedTask, row: Any, number: int, sampling: Sampling) -> list[Play]:
        return [partial(self._play, task, row)] * sampling.group_size

    def close(self) -> None:
        self._gateway.close()

    async def _play(self, task: LoadedTask, row: Any, sample: Sampler, seed: int) -> list[Rollout]:
        """Whatever the agent does, the result is a rollout, though maybe a failed one."""
        rollout, limits = Rollout(task.name, row), self._limits
        log = CallLog(rollout, self._chat, sample, limits)
        try:
            with self._gateway.endpoint(log) as endpoint:
                outcome = await _outcome(task, row, endpoint, limits.env_timeout_s)
            if not rollout.turns:
                raise ValueError("The agent never got a reply from the model. Have it use `client`, or its base_url.")
            _take_outcome(task, rollout, outcome)
        except Exception as error:
            if log.at_limit and rollout.turns:  # Most agents raise when a call is refused.
                rollout.reward, rollout.truncated = limits.incomplete_punishment or 0.0, True
            else:
                fail(rollout, error)
        if log.broke and not isinstance(log.broke, GenerationFailed):
            raise log.broke
        if log.broke:
            fail(rollout, log.broke)
        rollout.info["conversations"] = log.conversations
        return [rollout]


async def _outcome(task: LoadedTask, row: Any, endpoint: Endpoint, timeout_s: float) -> Any:
    """What the agent returns. The time that it waits for the model does not count against it."""
    agent: Any = task.task.agent
    given_up: Future[None] = Future()
    arguments = agent, copy.deepcopy(row), endpoint.base_url
    if not any(inspect.iscoroutinefunction(inspect.unwrap(each)) for each in (agent, type(agent).__call__)):
        work = user_code.call(_run_plain, *arguments)
    elif task.task.share_event_loop:
        work = _run_async(*arguments)
    else:  # On a loop of its own, where a blocking call holds up no other episode.
        work = user_code.call(lambda: asyncio.run(_until(given_up, _run_async(*arguments))))
    running = asyncio.create_task(work)
    try:
        while not running.done():
            if endpoint.idle_s >= timeout_s:
                raise TimeoutError(f"The agent neither returned nor got a reply within env_timeout_s={timeout_s:g}.")
            await asyncio.wait([running], timeout=timeout_s - endpoint.idle_s)
        if running.cancelled():
            raise RuntimeError("The agent cancelled itself.")
        return running.result()
    finally:
        running.cancel()
        given_up.set_result(None)


def _take_outcome(task: LoadedTask, rollout: Rollout, outcome: Any) -> None:
    if task.rewards:
        row = rollout.row
        prompt = row.get("prompt") if isinstance(row, Mapping) else row
        text = outcome if isinstance(outcome, str) else rollout.messages[-1]["content"]
        completion = [{"role": "assistant", "content": text}] if isinstance(prompt, list) else text
        columns = reward_columns(row, prompt, completion, rollout.sampled()[0].tolist())
        rollout.unscored, rollout.info["outcome"] = {**columns, "outcome": outcome}, outcome
    elif outcome is not None or task.needs_reward:
        numbers = dict(outcome) if isinstance(outcome, Mapping) else {"reward": outcome}
        rollout.reward = finite(numbers.pop("reward", None), "Without reward_funcs, the reward that the agent returns")
        rollout.metrics = {str(name): finite(value, f"The metric {name!r}") for name, value in numbers.items()}
    rollout.status = "completed"


def _client_options(base_url: str, http: Callable[..., Any]) -> dict[str, Any]:
    """No proxy applies, and no certificates are loaded, which would take longer than a small model's reply."""
    plain = http(trust_env=False, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    return {"base_url": base_url, "api_key": "unused", "timeout": None, "http_client": plain}


def _run_plain(agent: Callable[..., Any], row: Any, base_url: str) -> Any:
    with openai.OpenAI(**_client_options(base_url, openai.DefaultHttpxClient)) as client:
        outcome = agent(row, client)
    if inspect.iscoroutine(outcome):
        outcome.close()
        raise TypeError("The agent is a plain function, but returned a coroutine. Define it with `async def`.")
    return outcome


async def _run_async(agent: Callable[..., Any], row: Any, base_url: str) -> Any:
    async with openai.AsyncOpenAI(**_client_options(base_url, openai.DefaultAsyncHttpxClient)) as client:
        try:
            return await agent(row, client)
        except SystemExit as error:  # It would stop the event loop.
            raise RuntimeError(repr(error)) from error


async def _until(given_up: Future[None], work: Any) -> Any:
    """`asyncio.run` cancels the work if this returns first."""
    working = asyncio.create_task(work)
    await asyncio.wait([working, asyncio.wrap_future(given_up)], return_when=asyncio.FIRST_COMPLETED)
    return working.result() if working.done() else None
