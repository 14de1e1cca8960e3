"""A short supervised warm-up teaches a language model a format, and GRPO then teaches it to reverse text."""

import argparse
import difflib
import itertools
import random
import re
import tempfile

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", help="a hub name or a folder (default: a tiny model made on the spot)")
parser.add_argument("--steps", type=int, default=30, help="of GRPO")
parser.add_argument("--out", help="keep the checkpoints, logs and sample conversations in this folder")
parser.add_argument("--as-test", action="store_true", help="fail unless the held-out reward rises by 0.1")
args = parser.parse_args()

ASK, OPEN, CLOSE = "Reverse this text: ", "<reversed_text>", "</reversed_text>"
texts = ["".join(letters) for letters in itertools.product("abcdef", repeat=3)]
random.Random(0).shuffle(texts)
rows = [{"prompt": ASK + text, "answer": text[::-1]} for text in texts]
held_out, train = rows[:48], rows[48:]


def similarity(completions, answer, **columns):
    found = [re.search(f"{OPEN}(.*){CLOSE}", completion) for completion in completions]
    return [difflib.SequenceMatcher(None, f[1], a).ratio() if f else 0.0 for f, a in zip(found, answer)]


with tempfile.TemporaryDirectory() as scratch:
    model = args.model or rl.llm.make_tiny_model(f"{scratch}/tiny", words=[ASK, OPEN, CLOSE])
    warm_up = (
        rl.SFTConfig()
        .rl_module(model=model)
        .environment(data=[{"prompt": row["prompt"], "completion": OPEN + row["answer"] + CLOSE} for row in train])
        .training(max_steps=10 if args.model else 30, prompts_per_batch=16, lr=5e-5 if args.model else 5e-3)
        .reporting(console=False)
        .debugging(seed=0)
    )
    with warm_up.build() as algo:
        algo.fit()
        warm = algo.export(f"{scratch}/warm")

    config = (
        rl.GRPOConfig()
        .rl_module(model=warm)
        .environment(tasks=rl.llm.Task("reverse", train, validation=held_out, reward_funcs=similarity))
        .env_runners(group_size=8, max_new_tokens=20 if args.model else 8, max_lag=0)
        .training(max_steps=args.steps, prompts_per_batch=8, lr=1e-5 if args.model else 1e-3)
        .evaluation(evaluation_group_size=4)
        .checkpointing(save_path=args.out)
        .debugging(seed=0)
    )
    with config.build() as algo:
        before = algo.evaluate()["env_runners"]["overall"]["reward_mean"]
        algo.fit()
        after = algo.evaluate()["env_runners"]["overall"]["reward_mean"]

print(f"Held-out reward: {before:.2f} after the warm-up, and {after:.2f} after GRPO.")
if args.as_test:
    assert after >= before + 0.1
