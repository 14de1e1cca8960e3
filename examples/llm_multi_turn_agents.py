"""Asynchronous GRPO on two tasks with tools, with some turns played by a stale pool.

Each task's answer is new in every episode, so only a tool can tell it. The warm-up's demonstrations mostly guess, and
a third of them look it up. GRPO finds out which pays.
"""

import argparse
import json
import random
import tempfile

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", help="a hub name or a folder (default: a tiny model made on the spot)")
parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
parser.add_argument("--steps", type=int, default=30, help="of GRPO")
parser.add_argument("--out", help="keep the checkpoints, logs and sample conversations in this folder")
parser.add_argument("--as-test", action="store_true", help="fail unless held-out success rises by 30 points")
args = parser.parse_args()

KEYS = ["red", "blue", "green"]


class Lockers(rl.llm.TextEnv):
    """Asks what is in one of three lockers."""

    question = "what is in locker"

    def peek(self, key: str) -> int:
        """Look into a locker."""
        return self.values.get(key, "no such key")

    def tools(self):
        return [self.peek]

    def ask(self, row):
        return {"role": "user", "content": f"{row['name']}: {self.question} {row['key']}?"}

    async def reset(self, task):
        self.key, self.values = task["key"], dict(zip(KEYS, self.rng.sample(range(10), len(KEYS))))
        return [self.ask(task)], self.tools()

    async def step(self, message):
        if results := await rl.llm.call_tools(message, self.tools()):
            return results, 0.0, False
        return [], float(message["content"].strip() == str(self.values[self.key])), True


class Prices(Lockers):
    """Asks the price of one of three paints."""

    question = "how much is paint"

    def price(self, key: str) -> int:
        """Look up a paint's price."""
        return self.values.get(key, "no such key")

    def tools(self):
        return [self.price]


def demonstration(env, row, rng):
    (tool,), value = env.tools(), str(rng.randrange(10))
    call = {"name": tool.__name__, "arguments": json.dumps({"key": row["key"]})}
    lookup = [
        {"role": "assistant", "tool_calls": [{"id": "call", "type": "function", "function": call}]},
        {"role": "tool", "content": value},
    ]
    turns = [*lookup * (rng.random() < 1 / 3), {"role": "assistant", "content": value}]
    return {"messages": [env.ask(row), *turns], "tools": [tool]}


rng = random.Random(0)
rows = [{"name": name, "key": key} for name in "ABCDEFGHIJKLMNOPQRST" for key in KEYS]
held_out, train = rows[:12], rows[12:]  # The held-out questions come from other askers.
envs = {"lockers": Lockers, "prices": Prices}

with tempfile.TemporaryDirectory() as scratch:
    words = [*KEYS, "peek", "price", '"key": "', *(f": {env.question} " for env in envs.values())]
    model = args.model or rl.llm.make_tiny_model(f"{scratch}/tiny", words=words)
    warm_up = (
        rl.SFTConfig()
        .rl_module(model=model, dtype=args.dtype)
        .environment(data=[demonstration(env(), row, rng) for env in envs.values() for row in train * 10])
        .training(max_steps=12 if args.model else 120, prompts_per_batch=8 if args.model else 16)
        .training(lr=1e-4 if args.model else 3e-3)
        .reporting(console=False)
        .debugging(seed=0)
    )
    with warm_up.build() as algo:
        algo.fit()
        warm = algo.export(f"{scratch}/warm")

    tasks = [rl.llm.Task(name, train, validation=held_out, env=env) for name, env in envs.items()]
    config = (
        rl.GRPOConfig()
        .rl_module(model=warm, dtype=args.dtype)
        .environment(tasks=tasks, max_turns=2)
        .env_runners(group_size=8, max_new_tokens=32 if args.model else 12, rollout_stale_ratio=0.25, stale_step=5)
        .env_runners(filters={"zero_advantage": "monitor"})  # Or the run would end once both tasks are solved.
        .training(max_steps=args.steps, prompts_per_batch=4, lr=1e-5 if args.model else 5e-4, task_adv_norm=True)
        .evaluation(evaluation_group_size=2 if args.model else 4, evaluation_interval=max(args.steps // 3, 1))
        .checkpointing(save_path=args.out)
        .debugging(seed=0)
    )
    with config.build() as algo:
        before = algo.evaluate()["env_runners"]["overall"]["pass_rate"]
        results = algo.fit()
        after = (results[-1]["evaluation"] if results else algo.evaluate())["env_runners"]["overall"]["pass_rate"]

print(f"Held-out success: {before:.0%} after the warm-up, and {after:.0%} after GRPO.")
if args.as_test:
    assert after >= before + 0.3
