"""A tiny model's config, a generator that needs no model, and small tasks."""

import asyncio
import random
from functools import cache

import numpy as np
import torch

import rl
from rl.llm import Rollout, Task, TextEnv
from rl.llm.chat.template import Chat
from rl.llm.generation.engine import Engine
from rl.llm.generation.sampling import Completion
from rl.llm.model.module import CausalLMModule
from rl.llm.rollout.rollout import to_batch

MODULE = rl.DEFAULT_MODULE_ID
END = 0


@cache
def chat():
    return Chat("tiny")


def vowels(completion_ids, **columns):
    """Nearly always unequal within a group, and quick to learn."""
    return [np.mean([token < 130 for token in ids]) + ids[0] * 1e-4 for ids in completion_ids]


def grpo(tasks=None, **settings):
    tasks = tasks or Task("t", [f"p{n}" for n in range(7)], validation=["v0", "v1"], reward_funcs=vowels)
    small = {"group_size": 4, "prompts_per_batch": 2, "max_new_tokens": 4, "lr": 1e-3, "max_lag": 0, "seed": 0}
    own = {"model": "tiny", "tasks": tasks, "console": False, "sample_timeout_s": 60}
    return rl.GRPOConfig().update_from_dict(own | small | settings)


class Scripted:
    """A generator that says `reply(prompt text, rng)`, and notes what it is asked."""

    def __init__(self, reply=lambda text, rng: rng.choice("abcdefgh")):
        self.reply, self.asked, self.loaded, self.closed = reply, [], [], False

    def __call__(self, blueprint):
        return self

    async def generate(self, requests):
        await asyncio.sleep(0)
        completions = []
        for request in requests:
            self.asked.append((text := chat().decode(request.prompt), self.loaded[-1]))
            said = self.reply(text, random.Random(request.seed))
            ids = ([*chat().encode(said), END] if isinstance(said, str) else said)[: request.max_tokens]
            finish = "stop" if ids[-1:] == [END] else "length"
            completions.append(Completion(ids, [-1.0] * len(ids), [self.loaded[-1]] * len(ids), finish))
        return completions

    async def load(self, weights, version):
        self.loaded.append(version)

    async def hold(self, holding):
        pass

    def close(self):
        self.closed = True


def env_of(step, turns=1):
    """An env that asks its row, and pays `await step(row, message, env)` on the last of its turns."""

    class Env(TextEnv):
        async def reset(self, task):
            self.row, self.turn = task, 0
            return [{"role": "user", "content": str(task)}], None

        async def step(self, message):
            self.turn += 1
            if self.turn < turns:
                return [{"role": "user", "content": "more"}], 0.0, False
            return [], await step(self.row, message, self), True

    return Env


async def at_random(row, message, env):
    return env.rng.random()


def engine_for(config, end_ids=(END,), kv_cache_tokens=4096):
    return Engine(config.blueprint(), end_ids, "cpu", kv_cache_tokens)


def run_engine(engine, requests, between=lambda step: None):
    """Each request's tokens, as the engine reported them."""
    replies, added = [[] for _ in requests], list(enumerate(requests))
    for step in range(1000):
        for token in engine.step(added, ()):
            replies[token.request_id].append(token)
        added = []
        if all(reply and reply[-1].finish for reply in replies):
            return replies
        between(step)
    raise AssertionError("The engine did not finish.")


def plain_logprobs(model, tokens, temperature=1.0):
    """Of each token but the first, from an ordinary forward pass."""
    model = model.to_transformers() if isinstance(model, CausalLMModule) else model
    ids = torch.tensor([list(tokens)])
    return (model(input_ids=ids).logits[0, :-1] / temperature).log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]


def made_up_batch(seed=0, episodes=8):
    """Off-policy episodes that share prompts and differ in length. Some have two sequences."""
    rng, rollouts = np.random.default_rng(seed), []
    for number in range(episodes):
        rollouts.append(Rollout("t", advantage=float(rng.normal())))
        for prompt in [[5, 6, 7 + number % 2], [9, 8]][: 1 + (number % 3 == 0)]:
            count = int(rng.integers(1, 6))
            logprobs = rng.normal(-5.7, 0.8, count).tolist()
            rollouts[-1].add_turn(prompt, rng.integers(0, 12, count).tolist(), logprobs, [0] * count)
    return to_batch(rollouts)
