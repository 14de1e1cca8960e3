"""Playing one episode: the model and a text env take turns."""

import copy
import logging
import random
import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rl.llm.chat import Chat
from rl.llm.env import Message, Step, checked_messages, finite
from rl.llm.generator import GenerationFailed
from rl.llm.rollout import Rollout
from rl.llm.sampling import Completion
from rl.llm.tasks import LoadedTask
from rl.llm.tools import tool_schema
from rl.llm.user_code import call_within

logger = logging.getLogger(__name__)
# From a prompt and the most tokens to add: the reply, and whether the stale pool gave it.
Sampler = Callable[[list[int], int], Awaitable[tuple[Completion, bool]]]


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The settings of `GRPOConfig` that bound an episode."""

    max_turns: int = 8
    max_new_tokens: int = 256
    max_total_len: int = 4096
    env_timeout_s: float = 60.0
    incomplete_punishment: float | None = None


class Transcript:
    """The ids of a conversation so far. Sampled ids are kept as they are, never tokenised again, while it can be."""

    def __init__(self, chat: Chat, tools: Sequence[Any]) -> None:
        self._chat, self._tools = chat, tools
        self.text, self._ids = "", list[int]()

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        text = self._chat.render(messages, self._tools)
        if not text.startswith(self.text):  # The template has rewritten an earlier turn.
            self.text, self._ids = "", []
        self.text, self._ids = text, self._ids + self._chat.encode(text[len(self.text) :])
        return self._ids

    def add_reply(self, ids: list[int]) -> None:
        # Some tokenizers drop a first token's leading space, so the reply is decoded after a token of its prompt.
        lead = self._ids[-1:]
        self.text += self._chat.decode(lead + ids)[len(self._chat.decode(lead)) :]
        self._ids = self._ids + ids


class _SamplerBroke(Exception):
    """Carries an error of the generator past the handler for the env's errors."""


async def play(task: LoadedTask, row: Any, chat: Chat, sample: Sampler, limits: Limits, seed: int) -> Rollout:
    """Whatever the task's code does, the result is a rollout, though maybe a failed one."""
    rollout, env = Rollout(task.name, row), None
    try:
        env = await call_within(limits.env_timeout_s, task.make_env)
        env.rng, env.completion_ids = random.Random(seed), []
        await _converse(env, rollout, chat, sample, limits)
    except _SamplerBroke as error:
        raise error.args[0] from None
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        rollout.status = "failed"
        rollout.error = f"{type(error).__name__}: {error} ({frame.filename}:{frame.lineno})"
    finally:
        try:
            if hasattr(env, "close"):
                await call_within(limits.env_timeout_s, env.close)  # type: ignore[union-attr]
        except Exception as error:
            logger.warning("An env of task %r did not close: %r", task.name, error)
    if rollout.status == "incomplete" and limits.incomplete_punishment is not None:
        rollout.reward = limits.incomplete_punishment
    return rollout


async def _converse(env: Any, rollout: Rollout, chat: Chat, sample: Sampler, limits: Limits) -> None:
    start = await call_within(limits.env_timeout_s, env.reset, copy.deepcopy(rollout.row))
    if not (isinstance(start, tuple) and len(start) == 2):
        raise TypeError(f"reset() returned {start!r:.80}. Return (messages, tools).")
    rollout.messages = checked_messages(start[0], "The messages from reset()")
    tools = [tool_schema(tool) for tool in start[1] or ()]
    transcript = Transcript(chat, tools)
    while rollout.turns < limits.max_turns:
        prompt = transcript.prompt(rollout.messages)
        room = limits.max_total_len - len(prompt)
        if not rollout.turns and (room < 1 or not prompt):
            raise ValueError(f"The prompt has {len(prompt)} tokens, and max_total_len is {limits.max_total_len}.")
        if room < 1:
            rollout.truncated = True
            return
        try:
            reply, is_stale = await sample(prompt, min(room, limits.max_new_tokens))
        except GenerationFailed:
            raise
        except Exception as error:
            raise _SamplerBroke(error) from None
        _record(rollout, prompt, reply, is_stale)
        transcript.add_reply(reply.tokens)
        env.completion_ids += reply.tokens
        rollout.messages.append(chat.reply(reply.tokens, bool(tools), f"call_{rollout.turns}"))
        step = _checked(await call_within(limits.env_timeout_s, env.step, copy.deepcopy(rollout.messages[-1])))
        rollout.messages += step.messages
        rollout.reward = finite(rollout.reward + step.reward, "The episode's reward")
        rollout.metrics |= step.metrics or {}
        if step.done:
            rollout.status = "completed" if step.completed else "incomplete"
            return


def _record(rollout: Rollout, prompt: list[int], reply: Completion, is_stale: bool) -> None:
    if not reply.tokens:
        raise GenerationFailed("The generator's reply has no tokens.")
    rollout.add_turn(prompt, reply.tokens, reply.logprobs, reply.versions)
    rollout.truncated |= reply.finish == "length"
    rollout.stale_turns += is_stale
    if not is_stale and rollout.oldest_version is None:
        rollout.oldest_version = min(reply.versions)


def _checked(result: Any) -> Step:
    if not (isinstance(result, Step) or (isinstance(result, tuple) and len(result) == 3)):
        raise TypeError(f"step() returned {result!r:.80}. Return (messages, reward, done), or an rl.llm.Step.")
    step = Step(*result)
    if step.done not in (True, False):
        raise TypeError(f"step() returned done={step.done!r:.80}. Return True or False.")
    return step._replace(
        messages=checked_messages(step.messages, "The messages from step()"),
        reward=finite(step.reward, "The reward from step()"),
        metrics={str(name): finite(value, f"The metric {name!r}") for name, value in (step.metrics or {}).items()},
    )
