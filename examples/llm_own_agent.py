"""Train an agent that knows nothing but the OpenAI client, as it is.

The agent asks the model whose record to fetch, fetches it, and has the model answer in a new context. Both calls are
trained as one episode. With --out, running it again goes on from the last checkpoint.
"""

import argparse
import itertools
import json
import re
import tempfile
from pathlib import Path

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", help="a hub name or a folder, such as HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, help="default: 20, or 8 for the tiny model")
parser.add_argument("--out", help="the run's folder (default: a temporary one)")
parser.add_argument("--as-test", action="store_true", help="fail unless the held-out pass rate gains 30 points")
args = parser.parse_args()

QUESTION, WHO, WHERE = "Where does {} live?", "\nWhose record do you need? Name only.", "Which city? City only."
RECORD = "{city} is the home of {name}.\n"


async def first_word(client, text):
    reply = await client.chat.completions.create(model="any", messages=[{"role": "user", "content": text}])
    return "".join(re.findall(r"\w+", reply.choices[0].message.content)[:1])


async def agent(row, client):
    found = await first_word(client, QUESTION.format(row["name"]) + WHO) == row["name"]
    record = RECORD.format(**row) if found else "No such record.\n"
    right = await first_word(client, record + WHERE) == row["city"]
    return {"reward": (found + (found and right)) / 2, "found": found}


def pairs(names, cities):
    return [{"name": name, "city": city} for name, city in itertools.product(names.split(), cities.split())]


if args.model:  # It is tested on names and cities that it has never been trained on.
    rows = pairs("Alice Omar Mei Pedro Ingrid Kofi Sara Ivan", "Paris Cairo Lima Oslo Tokyo Rome Dublin Delhi")
    held_out = pairs("Priya Tom Lena Hugo Nadia Carl", "Sydney Boston Berlin Madrid Nairobi Vienna")
else:  # The tiny model knows no other words, so only the pairs are new.
    rows = pairs("Alice Omar Mei Pedro", "Paris Cairo Lima Oslo")
    held_out = [rows.pop(index) for index in (13, 10, 7, 0)]


def tiny_model(folder):
    """A random model, taught to answer as a chat model does: mostly after a word that the agent does not expect."""
    phrases = ["Where does ", " live?", WHO, WHERE, " is the home of ", "No such record.\n", "Well, ", "Ah, "]
    words = dict.fromkeys(word for row in rows for word in row.values())
    untrained = rl.llm.make_tiny_model(folder / "untrained", words=[*phrases, *words])
    data = []
    for row, opening in itertools.product(rows, ["", "Well, ", "Ah, "]):
        data.append({"prompt": QUESTION.format(row["name"]) + WHO, "completion": opening + row["name"]})
        data.append({"prompt": RECORD.format(**row) + WHERE, "completion": opening + row["city"]})
    sft = rl.SFTConfig().rl_module(model=untrained).environment(data=data).reporting(console=False).debugging(seed=0)
    with sft.training(max_steps=100, prompts_per_batch=16, lr=3e-3).build() as algo:
        algo.fit()
        return algo.export(folder / "warm")


with tempfile.TemporaryDirectory() as scratch:
    out = Path(args.out or scratch).expanduser()
    config = (
        rl.GRPOConfig()
        .rl_module(model=args.model or tiny_model(out))
        .environment(tasks=rl.llm.Task("records", rows, validation=held_out, agent=agent))
        .env_runners(group_size=8, max_new_tokens=4, max_lag=0, filters={"zero_advantage": "monitor"})
        .training(max_steps=args.steps or (20 if args.model else 8), prompts_per_batch=4)
        .training(lr=1e-5 if args.model else 1e-3)
        .evaluation(
            evaluation_interval=10, evaluation_before_training=True, evaluation_group_size=2 if args.model else 8
        )
        .checkpointing(save_path=out / "run", save_interval=10, max_checkpoints=1)
        .debugging(seed=0)
    )
    with config.build() as algo:
        algo.fit()
    log = (out / "run/validation/result.jsonl").read_text().splitlines()

before, after = (json.loads(log[at])["evaluation"]["env_runners"]["overall"]["pass_rate"] for at in (0, -1))
print(f"On held-out rows, the agent was right in {before:.0%} of its episodes, and now is in {after:.0%}.")
if args.as_test:
    assert after - before >= 0.3
