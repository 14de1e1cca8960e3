"""Plain GRPO makes SmolLM2-135M-Instruct end its answer to a sum within 14 tokens.

This teaches brevity, not arithmetic: the model knows the sums, and at first runs out of tokens before it says them.
"""

import argparse
import itertools
import random
import re

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
parser.add_argument("--as-test", action="store_true", help="fail unless 90%% of held-out sums are right by step 20")
args = parser.parse_args()


def rows(pairs):
    ordered = sorted({order for a, b in pairs for order in [(a, b), (b, a)]})
    return [{"prompt": f"What is the sum of {a} and {b}?", "answer": a + b} for a, b in ordered]


def is_right(completions, answer, **columns):
    return [float(re.findall(r"\d+", text)[-1:] == [str(total)]) for text, total in zip(completions, answer)]


def length(completion_ids, **columns):
    return [len(ids) for ids in completion_ids]


pairs = list(itertools.combinations_with_replacement(range(10), 2))  # 3 + 4 and 4 + 3 go to the same side.
random.Random(0).shuffle(pairs)
task = rl.llm.Task(
    "sums",
    rows(pairs[15:]),
    validation=rows(pairs[:15]),
    reward_funcs=[is_right, length],
    reward_weights=[1, -0.01],
    pass_reward=0.5,
)
config = (
    rl.GRPOConfig()
    .rl_module(model=args.model, dtype=args.dtype)
    .environment(tasks=task)
    .env_runners(group_size=8, max_new_tokens=14, max_lag=0)
    .training(max_steps=20, prompts_per_batch=4, lr=1e-5)
    .evaluation(evaluation_interval=5, evaluation_before_training=True, evaluation_temperature=0)
    .debugging(seed=0)
)
with config.build() as algo:
    right = 0.0
    while right < 0.9 and not algo.finished:
        if validation := algo.train().get("evaluation"):
            right = validation["env_runners"]["overall"]["pass_rate"]

print(f"After {algo.iteration} steps, {right:.0%} of the held-out sums are right.")
if args.as_test:
    assert right >= 0.9
