"""Playing one episode: the model and a text env take turns."""

import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rl.llm.chat.template import Chat
from rl.llm.generation.generator import GenerationFailed
from rl.llm.generation.sampling import Completion
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks.env import Message, finite
from rl.llm.tasks.session import Session
from rl.llm.tasks.task import LoadedTask

# From a prompt and the most tokens to add: the reply, and whether the stale pool gave it.
Sampler = Callable[[list[int], int], Awaitable[tuple[Completion, bool]]]
# Adds a turn to the rollout, given the tools: the next message and its ids, or None if there is no room for one.
Speaker = Callable[[Rollout, Sequence[Any]], Awaitable[tuple[Message, Sequence[int] | None] | None]]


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


class SpeakerBroke(Exception):
    """Carries an error of the generator past the handler for the env's errors."""


async def play(task: LoadedTask, row: Any, chat: Chat, sample: Sampler, limits: Limits, seed: int) -> Rollout:
    """An episode whose replies are sampled as ids, to be trained on."""
    transcript: Transcript | None = None

    async def speak(rollout: Rollout, tools: Sequence[Any]) -> tuple[Message, list[int]] | None:
        nonlocal transcript
        transcript = transcript or Transcript(chat, tools)
        prompt = transcript.prompt(rollout.messages)
        room = limits.max_total_len - len(prompt)
        if not rollout.turns and (room < 1 or not prompt):
            raise ValueError(f"The prompt has {len(prompt)} tokens, and max_total_len is {limits.max_total_len}.")
        if room < 1:
            return None
        try:
            reply, is_stale = await sample(prompt, min(room, limits.max_new_tokens))
        except GenerationFailed:
            raise
        except Exception as error:
            raise SpeakerBroke(error) from None
        _record(rollout, prompt, reply, is_stale)
        transcript.add_reply(reply.tokens)
        return chat.reply(reply.tokens, bool(tools), f"call_{rollout.turns}"), reply.tokens

    return await converse(task, row, speak, limits, seed)


async def converse(task: LoadedTask, row: Any, speak: Speaker, limits: Limits, seed: int) -> Rollout:
    """Whatever the task's code does, the result is a rollout, though maybe a failed one."""
    rollout, session = Rollout(task.name, row), Session(task, limits.env_timeout_s)
    try:
        rollout.messages, tools = await session.start(row, seed)
        while rollout.turns < limits.max_turns:
            if not (said := await speak(rollout, tools)):
                rollout.truncated = True
                break
            rollout.messages.append(said[0])
            step = await session.step(*said)
            rollout.messages += step.messages
            rollout.reward = finite(rollout.reward + step.reward, "The episode's reward")
            rollout.metrics |= step.metrics or {}
            if step.done:
                rollout.status = "completed" if step.completed else "incomplete"
                break
    except SpeakerBroke as error:
        raise error.args[0] from None
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        rollout.status = "failed"
        rollout.error = f"{type(error).__name__}: {error} ({frame.filename}:{frame.lineno})"
    finally:
        await session.close()
    if rollout.status == "incomplete" and limits.incomplete_punishment is not None:
        rollout.reward = limits.incomplete_punishment
    return rollout


def _record(rollout: Rollout, prompt: list[int], reply: Completion, is_stale: bool) -> None:
    if not reply.tokens:
        raise GenerationFailed("The generator's reply has no tokens.")
    rollout.add_turn(prompt, reply.tokens, reply.logprobs, reply.versions)
    rollout.truncated |= reply.finish == "length"
    rollout.stale_turns += is_stale
    if not is_stale and rollout.oldest_version is None:
        rollout.oldest_version = min(reply.versions)
