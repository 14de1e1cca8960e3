"""An agent's calls to the model: each is sampled, and recorded token for token in one episode."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2

from rl.llm.chat.template import Chat, as_message
from rl.llm.generation.sampling import Completion
from rl.llm.rollout.conversation import Limits, Sampler, Transcript, record_turn
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks.env import Message
from rl.llm.tasks.tools import INVALID_CALL


class Call(NamedTuple):
    """What an agent asks for. `tool_choice` is "auto", "required", or a tool's name in a list of one."""

    messages: list[Message]
    tools: list[dict[str, Any]]
    tool_choice: str | list[str] = "auto"
    parallel_tool_calls: bool = True
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    template_options: Mapping[str, Any] | None = None


class Answer(NamedTuple):
    message: Message
    prompt: list[int]
    completion: Completion


class BadCall(ValueError):
    """The agent is told, with OpenAI's `code` for it, and may try something else."""

    def __init__(self, message: str, code: str = "invalid_request") -> None:
        super().__init__(message)
        self.code = code


class CallLog:
    """A call that goes on from an earlier reply reuses its ids, so both are one sequence. Any other starts another.

    Compaction, retries and sub-agents thus give an episode several sequences. Each sampled token is trained on once.
    """

    def __init__(self, rollout: Rollout, chat: Chat, sample: Sampler, limits: Limits) -> None:
        self._rollout, self.chat, self._sample, self._limits = rollout, chat, sample, limits
        self._after_replies: list[Transcript] = []
        self.conversations: list[list[Message]] = []
        self._calls = 0
        self.at_limit = False  # Whether the latest call was refused for a limit on the episode.
        self.broke: Exception | None = None  # The generator's error, which is none of the agent's business.

    async def answer(self, call: Call) -> Answer:
        limits, chat = self._limits, self.chat
        if self._calls >= limits.max_turns:
            self.at_limit = True
            raise BadCall(f"This episode has had its max_turns={limits.max_turns} replies.", "max_turns_exceeded")
        transcript, prompt, opening = self._prompt_for(call)
        room = limits.max_total_len - len(prompt)
        self.at_limit = room < 1
        if self.at_limit:
            raise BadCall(
                f"This model's maximum context length is {limits.max_total_len} tokens (max_total_len), "
                f"and the messages have {len(prompt)}.",
                "context_length_exceeded",
            )
        self._calls = number = self._calls + 1
        most = min(room, limits.max_new_tokens, call.max_tokens or room)
        try:
            completion, is_stale = await self._sample(prompt, most, stop=(*chat.stop, *call.stop))
            self._continue_sequence_of(prompt)
            record_turn(self._rollout, prompt, completion, is_stale)
        except Exception as error:
            self.broke = error
            raise
        transcript.add_reply(completion.tokens)
        self._after_replies.append(transcript)
        text = chat.text(completion.tokens)
        text = text[: min((text.index(stop) for stop in call.stop if stop in text), default=None)]
        parts = chat.read(chat.decode(opening) + text, call.tools, prompt[: len(prompt) - len(opening)])
        message = as_message(parts, f"call_{number}")
        message.pop(INVALID_CALL, None)
        if "tool_calls" in message and not call.parallel_tool_calls:
            del message["tool_calls"][1:]
        self._note([*call.messages, message])
        return Answer(message, prompt, completion)

    def _prompt_for(self, call: Call) -> tuple[Transcript, list[int], list[int]]:
        """The prompt ends with the ids that open a tool call, if one is required. They are given, and not sampled."""
        try:
            text = self.chat.render(call.messages, call.tools, options=call.template_options)
            text.encode()  # A tool call's JSON can spell half of a character.
            name = call.tool_choice[0] if isinstance(call.tool_choice, list) else None
            opening = "" if call.tool_choice == "auto" else self.chat.call_opening(name, call.tools)
        except (jinja2.TemplateError, ValueError, TypeError, LookupError, RecursionError) as error:
            raise BadCall(f"The model's chat template refuses these messages: {error!a:.300}") from None
        earlier = [transcript for transcript in self._after_replies if text.startswith(transcript.text)]
        transcript = copy.copy(max(earlier, key=lambda each: len(each.text), default=Transcript(self.chat, ())))
        given = len(transcript.go_on_to(text))
        prompt = transcript.go_on_to(text + opening)
        return transcript, prompt, prompt[given:]

    def _continue_sequence_of(self, prompt: list[int]) -> None:
        """A turn is added to the last sequence, so the one that this prompt extends goes there."""
        sequences = self._rollout.sequences
        extended = [at for at, sequence in enumerate(sequences) if prompt[: len(sequence.tokens)] == sequence.tokens]
        if extended:
            sequences.append(sequences.pop(max(extended, key=lambda at: len(sequences[at].tokens))))

    def _note(self, messages: list[Message]) -> None:
        def gist(conversation: Sequence[Message]) -> list[tuple[str, str]]:
            return [(message["role"], message["content"]) for message in conversation]

        self._rollout.messages = messages
        for at, earlier in enumerate(self.conversations):
            if gist(earlier) == gist(messages[:-1][: len(earlier)]):
                self.conversations[at] = messages
                return
        self.conversations.append(messages)
