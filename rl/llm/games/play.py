"""Playing one game: each seat has a conversation, and an episode, of its own."""

import copy
import logging
import random
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

from rl.llm.chat.template import Chat
from rl.llm.games.game import GameOver, Turn
from rl.llm.generation.generator import GenerationFailed
from rl.llm.rollout.conversation import Limits, Sampler, SpeakerBroke, Transcript, fail, record_turn
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks.env import Message, checked_messages, finite
from rl.llm.tasks.task import LoadedTask
from rl.llm.tasks.user_code import call_within

logger = logging.getLogger(__name__)


async def play_game(
    task: LoadedTask, row: Any, chat: Chat, players: Sequence[Sampler | None], limits: Limits, seed: int
) -> list[Rollout]:
    """A rollout for each seat, where a player of None moves at random. They complete or fail together."""
    seats = [_Seat(Rollout(task.name, row, seat=n), chat, sample, limits) for n, sample in enumerate(players)]
    rollouts, call = [seat.rollout for seat in seats], partial(call_within, limits.env_timeout_s)
    make: Any = task.task.game
    game = None
    try:
        game = await call(make)
        game.rng = random.Random(seed)
        turn = await call(game.reset, copy.deepcopy(row))
        while not isinstance(turn, GameOver):
            if (reply := await _seat_of(turn, seats).move(turn, lambda: call(game.random_move))) is None:
                for rollout in rollouts:
                    rollout.reward = limits.incomplete_punishment or 0.0
                return rollouts
            turn = await call(game.step, reply)
        _pay(turn, rollouts)
    except SpeakerBroke as error:
        raise error.args[0] from None
    except Exception as error:
        for rollout in rollouts:
            fail(rollout, error)
    finally:
        try:
            if close := getattr(game, "close", None):
                await call(close)
        except Exception as error:
            logger.warning("A game of task %r did not close: %r", task.name, error)
    return rollouts


class _Seat:
    def __init__(self, rollout: Rollout, chat: Chat, sample: Sampler | None, limits: Limits) -> None:
        self.rollout, self._chat, self._sample, self._limits = rollout, chat, sample, limits
        self._transcript, self._moves = Transcript(chat, ()), 0
        self._conversations: list[list[Message]] = []
        rollout.info["conversations"] = self._conversations

    async def move(self, turn: Turn, at_random: Callable[[], Any]) -> Any:
        """What the player says, without its reasoning. None if it has met a limit."""
        rollout, limits = self.rollout, self._limits
        self._moves += 1
        if self._moves > limits.max_turns:
            return None
        if self._sample is None:
            return str(await at_random())
        if turn.fresh or not self._conversations:
            rollout.messages = []
            self._conversations.append(rollout.messages)
        told = [{"role": "user", "content": turn.prompt}] if isinstance(turn.prompt, str) else turn.prompt
        rollout.messages += checked_messages(told, "A turn's prompt that is not text")
        prompt = self._transcript.prompt(rollout.messages)
        if (room := limits.max_total_len - len(prompt)) < 1:
            if not rollout.turns:
                raise ValueError(f"The prompt has {len(prompt)} tokens, and max_total_len is {limits.max_total_len}.")
            rollout.truncated = True
            return None
        try:
            reply, is_stale = await self._sample(prompt, min(room, limits.max_new_tokens))
        except GenerationFailed:
            raise
        except Exception as error:
            raise SpeakerBroke(error) from None
        record_turn(rollout, prompt, reply, is_stale)
        self._transcript.add_reply(reply.tokens)
        rollout.messages.append(self._chat.reply(reply.tokens, (), prompt=prompt))
        return rollout.messages[-1]["content"]


def _seat_of(turn: Any, seats: Sequence[_Seat]) -> _Seat:
    if not isinstance(turn, Turn):
        raise TypeError(f"The game returned {turn!r:.80}. Return an rl.llm.Turn or an rl.llm.GameOver.")
    if not (isinstance(turn.player, Integral) and 0 <= turn.player < len(seats)):
        raise ValueError(f"It is the turn of player {turn.player!r}, but the players are 0 to {len(seats) - 1}.")
    return seats[turn.player]


def _pay(over: GameOver, rollouts: Sequence[Rollout]) -> None:
    metrics = over.metrics or [{}] * len(rollouts)
    if not len(over.rewards) == len(metrics) == len(rollouts):
        raise ValueError(f"The game ended with {over!r:.80}. Give a reward, and any metrics, for each player.")
    for seat, rollout in enumerate(rollouts):
        rollout.reward = finite(over.rewards[seat], f"The reward of player {seat}")
        rollout.metrics = {str(name): finite(value, f"The metric {name!r}") for name, value in metrics[seat].items()}
        rollout.status = "completed"
