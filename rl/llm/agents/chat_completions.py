"""OpenAI's Chat Completions API, over an episode's calls."""

import asyncio
import time
import uuid
from typing import Any

from rl.llm.agents.calls import Answer, BadCall, Call, CallLog
from rl.llm.server.bodies import ChatBody
from rl.llm.server.replies import LOWEST_LOGPROB


async def complete(log: CallLog, body: ChatBody) -> dict[str, Any] | list[dict[str, Any]]:
    """The reply, or its events if it is streamed. They all come once it is whole."""
    if body.top_logprobs:
        raise BadCall("top_logprobs is not supported in training. Leave it out.")
    given = body.model_dump(include={"tool_choice", "chat_template_kwargs"})
    choice = given["tool_choice"]
    call = Call(
        [message.plain() for message in body.messages],
        [tool.model_dump() for tool in body.tools if choice != "none"],
        [choice["function"]["name"]] if isinstance(choice, dict) else choice.replace("none", "auto"),
        body.parallel_tool_calls,
        body.max_completion_tokens or body.max_tokens,
        body.stop,
        given.get("chat_template_kwargs"),
    )
    answers = await asyncio.gather(*(log.answer(call) for _ in range(body.n)))
    choices = [{"index": index, **_choice(log, body, answer)} for index, answer in enumerate(answers)]
    read, sampled = len(answers[0].prompt), sum(len(answer.completion.tokens) for answer in answers)
    usage = {"prompt_tokens": read, "completion_tokens": sampled, "total_tokens": read + sampled}
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": body.model or ""}
    if not body.stream:
        return {**head, "object": "chat.completion", "choices": choices, "usage": usage}
    chunks: list[dict[str, Any]] = [{"choices": [each]} for each in choices]
    chunks += [{"choices": [], "usage": usage}] * body.stream_options.include_usage
    return [{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks]


def _choice(log: CallLog, body: ChatBody, answer: Answer) -> dict[str, Any]:
    message, completion = dict(answer.message), answer.completion
    if calls := message.get("tool_calls"):
        message["content"] = message["content"] or None
        message["tool_calls"] = [{"index": n, **call} for n, call in enumerate(calls)] if body.stream else calls
    finish = "tool_calls" if calls and completion.finish != "length" else completion.finish
    choice: dict[str, Any] = {"delta" if body.stream else "message": message, "finish_reason": finish, "logprobs": None}
    if body.logprobs:
        entries: list[dict[str, Any]] = [
            {"token": log.chat.decode([token]), "logprob": max(p, LOWEST_LOGPROB), "bytes": None, "top_logprobs": []}
            for token, p in zip(completion.tokens, completion.logprobs)
        ]
        choice["logprobs"] = {"content": entries}
    if body.return_token_ids:
        choice |= {"token_ids": completion.tokens, "prompt_token_ids": answer.prompt}
    return choice
