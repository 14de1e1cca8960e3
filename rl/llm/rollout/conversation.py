"""Playing one episode: the model and a text env take turns."""

import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rl.llm.chat.template import Chat
from rl.llm.generation.generator import GenerationFailed
from rl.llm.generation.sampling import Completion
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks.env import Message, finite
from rl.llm.tasks.rewards import reward_columns
from rl.llm.tasks.session import Session
from rl.llm.tasks.task import LoadedTask

# Adds a turn to the rollout, given the tools: the next message and its ids, or None if there is no room for one.
Speaker = Callable[[Rollout, Sequence[Any]], Awaitable[tuple[Message, Sequence[int] | None] | None]]


class Sampler(Protocol):
    async def __call__(self, prompt: list[int], max_tokens: int, /, **options: Any) -> tuple[Completion, bool]:
        """The reply, and whether the stale pool gave it. `options` are fields of the `Request`, or a `generator`."""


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
        return self.go_on_to(self._chat.render(messages, self._tools))

    def go_on_to(self, text: str) -> list[int]:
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


async def play(
    task: LoadedTask, row: Any, chat: Chat, sample: Sampler, limits: Limits, seed: int, in_group: bool = False
) -> Rollout:
    """An episode whose replies are sampled as ids, to be trained on. One `in_group` is left for `score_group`."""
    transcript: Transcript | None = None
    last_reply = list[int]()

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
        record_turn(rollout, prompt, reply, is_stale)
        transcript.add_reply(reply.tokens)
        last_reply[:] = reply.tokens
        return chat.reply(reply.tokens, tools, f"call_{rollout.turns}", prompt), reply.tokens

    rollout = await converse(task, row, speak, limits, seed)
    if rollout.unscored and isinstance(row["prompt"], str) and "reasoning_content" in rollout.messages[-1]:
        rollout.unscored["completions"] = chat.text(last_reply)  # As text, a completion is all that was said.
    if not in_group:
        await score_group(task, [rollout], limits)
    return rollout


async def converse(task: LoadedTask, row: Any, speak: Speaker, limits: Limits, seed: int) -> Rollout:
    """Whatever the task's code does, the result is a rollout, though maybe a failed one."""
    rollout, session = Rollout(task.name, row), Session(task, limits.env_timeout_s)
    try:
        rollout.messages, tools = await session.start(row, seed)
        first, ids = len(rollout.messages), list[int]()
        while rollout.turns < limits.max_turns:
            if not (said := await speak(rollout, tools)):
                rollout.truncated = True
                break
            rollout.messages.append(said[0])
            ids += said[1] or ()
            step = await session.step(*said)
            rollout.messages += step.messages
            rollout.reward = finite(rollout.reward + step.reward, "The episode's reward")
            rollout.metrics |= step.metrics or {}
            if step.done:
                rollout.status = "completed" if step.completed else "incomplete"
                if task.rewards:
                    completion = said[0]["content"] if isinstance(row["prompt"], str) else rollout.messages[first:]
                    rollout.unscored = reward_columns(row, row["prompt"], completion, None if said[1] is None else ids)
                break
    except SpeakerBroke as error:
        raise error.args[0] from None
    except Exception as error:
        fail(rollout, error)
    finally:
        await session.close()
    if rollout.status == "incomplete" and limits.incomplete_punishment is not None:
        rollout.reward = limits.incomplete_punishment
    return rollout


async def score_group(task: LoadedTask, group: Sequence[Rollout], limits: Limits) -> None:
    """Add the reward functions' scores to the episodes that wait for them."""
    waiting = [rollout for rollout in group if rollout.unscored is not None and not rollout.failed]
    if not (waiting and task.rewards):
        return
    scores = await task.rewards.score([rollout.unscored or {} for rollout in waiting], limits.env_timeout_s)
    for rollout, score in zip(waiting, scores):
        rollout.unscored = None
        try:
            if isinstance(score, Exception):
                fail(rollout, score)
            else:
                rollout.reward = finite(rollout.reward + score.reward, "The episode's reward")
                rollout.metrics |= score.parts
        except ValueError as error:
            fail(rollout, error)


def fail(rollout: Rollout, error: Exception) -> None:
    places = [f" ({frame.filename}:{frame.lineno})" for frame in traceback.extract_tb(error.__traceback__)[-1:]]
    rollout.status, rollout.error = "failed", f"{type(error).__name__}: {error}{''.join(places)}"


def record_turn(rollout: Rollout, prompt: list[int], reply: Completion, is_stale: bool) -> None:
    if not reply.tokens:
        raise GenerationFailed("The generator's reply has no tokens.")
    rollout.add_turn(prompt, reply.tokens, reply.logprobs, reply.versions)
    rollout.truncated |= reply.finish == "length"
    rollout.stale_turns += is_stale
    if not is_stale and rollout.oldest_version is None:
        rollout.oldest_version = min(reply.versions)
