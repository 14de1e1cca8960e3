"""Playing episodes through any OpenAI-compatible chat API. They can be scored, but not trained on."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rl.llm.remote.generator import WRONG_SET_UP
from rl.llm.remote.http import Http, Refused
from rl.llm.rollout.conversation import Limits, SpeakerBroke, converse, score_group
from rl.llm.rollout.group_sampler import Sampling
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks.env import Message
from rl.llm.tasks.task import LoadedTask
from rl.ops.seeding import derive_seed

OUT_OF_ROOM = re.compile("context (length|size|window)", re.IGNORECASE)


class ChatAPI:
    """`encode` gives reward functions their `completion_ids`, which the API does not."""

    def __init__(
        self,
        http: Http,
        limits: Limits,
        sampling: Sampling,
        encode: Callable[[str], list[int]] | None = None,
        stop: Sequence[str] = (),
        template_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._stop, self._template_options = stop, template_options
        self._http, self._limits, self._sampling, self._encode = http, limits, sampling, encode

    async def first_model(self) -> str:
        try:
            return str((await self._http.call("models", changes_state=False)).json()["data"][0]["id"])
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{self._http} lists no model: {error}. The URL usually ends in /v1.") from None

    async def play_all(
        self, model: str, prompts: Sequence[tuple[LoadedTask, Any]], seed: int | None
    ) -> list[list[Rollout]]:
        """A group for each prompt, `concurrency` conversations at a time."""
        how, room = self._sampling, asyncio.Semaphore(self._sampling.concurrency)
        options: dict[str, Any] = {"model": model, "temperature": how.temperature, "top_p": how.top_p}
        options |= {"top_k": how.top_k} if how.top_k else {}
        options |= {"chat_template_kwargs": dict(self._template_options)} if self._template_options else {}

        async def play(task: LoadedTask, row: Any, own_seed: int) -> Rollout:
            async def speak(rollout: Rollout, tools: Sequence[Any]) -> tuple[Message, list[int] | None] | None:
                seeded = {} if seed is None else {"seed": derive_seed(own_seed, rollout.turns) >> 1}
                return await self._turn(rollout, options | seeded | ({"tools": tools} if tools else {}))

            async with room:
                return await converse(task, row, speak, self._limits, own_seed)

        async def play_group(number: int, task: LoadedTask, row: Any) -> list[Rollout]:
            seeds = [derive_seed(seed, number, member) for member in range(how.group_size)]
            group = list(await asyncio.gather(*(play(task, row, own) for own in seeds)))
            await score_group(task, group, self._limits)
            for rollout in group:
                rollout.info["group"] = number
            return group

        return list(await asyncio.gather(*(play_group(number, *prompt) for number, prompt in enumerate(prompts))))

    async def _turn(self, rollout: Rollout, options: dict[str, Any]) -> tuple[Message, list[int] | None] | None:
        used = len(rollout.sequences[-1].tokens) if rollout.sequences else 0
        if (most := min(self._limits.max_new_tokens, self._limits.max_total_len - used)) < 1:
            return None
        try:
            body = {**options, "messages": rollout.messages, "max_completion_tokens": most}
            reply = (await self._http.call("chat/completions", body, changes_state=False)).json()
        except Refused as error:
            if rollout.turns and OUT_OF_ROOM.search(str(error)):
                return None
            raise SpeakerBroke(error) if error.status in WRONG_SET_UP else error from None
        except ConnectionError as error:
            raise SpeakerBroke(error) from None
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        content = choice["message"].get("content") or ""
        # The API would leave a stop string out, where training keeps it.
        end = min((content.index(stop) + len(stop) for stop in self._stop if stop in content), default=None)
        message = {"role": "assistant", "content": content[:end]}
        message |= {"tool_calls": calls} if (calls := choice["message"].get("tool_calls")) else {}
        # The API tells only how many tokens there were, which is all that the metrics need.
        given, sampled = ([0] * usage.get(key, 0) for key in ("prompt_tokens", "completion_tokens"))
        rollout.add_turn(given, sampled, sampled, sampled)
        rollout.truncated |= choice.get("finish_reason") == "length" and end is None
        return message, self._encode(message["content"]) if self._encode else None
