"""A language model learns Nim by playing itself and its own frozen versions, and the league rates it by Elo.

The model is first taught to name a move at random. So its score against a random player starts at about a half, and
only better moves raise it. With --out, running it again goes on from the last checkpoint.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", help="a hub name or a folder, such as HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--out", help="the run's folder (default: a temporary one)")
parser.add_argument("--as-test", action="store_true", help="fail unless the held-out score gains 15 points")
args = parser.parse_args()

RULES, ASK = "Take 1, 2 or 3. Whoever takes the last one wins. The number of ", ". How many do you take? Digit only."
THINGS = ["stones", "coins", "sticks", "cards", "shells", "beans", "matches", "marbles"]


class Nim(rl.llm.TextGame):
    async def reset(self, task):
        self.left, self.things, self.player = task["pile"], task["things"], 0
        return self.turn()

    async def step(self, reply):
        if reply not in ("1", "2", "3"):
            return self.won_by(1 - self.player)
        self.left -= int(reply)
        if self.left <= 0:
            return self.won_by(self.player)
        self.player = 1 - self.player
        return self.turn()

    async def random_move(self):
        return self.rng.choice("123")

    def won_by(self, player):
        return rl.llm.GameOver([1, -1] if player == 0 else [-1, 1])

    def turn(self):
        return rl.llm.Turn(self.player, f"{RULES}{self.things} left is {self.left}{ASK}", fresh=True)


rows, held_out = [], []
for (i, things), pile in itertools.product(enumerate(THINGS), range(4, 10)):  # Each is held out with some piles.
    (rows if (i + pile) % 4 else held_out).append({"things": things, "pile": pile})


def warmed_up(folder):
    """The model, taught to read the number and to name a move at random."""
    count, data = ". How many are left?", []
    model = args.model or rl.llm.make_tiny_model(folder / "untrained", words=[RULES, ASK, count, " left is ", *THINGS])
    for things, left, move in itertools.product(THINGS, "123456789", "123"):
        position = f"{RULES}{things} left is {left}"
        data += [{"prompt": position + ASK, "completion": move}, {"prompt": position + count, "completion": left}]
    sft = rl.SFTConfig().rl_module(model=model).environment(data=data).reporting(console=False).debugging(seed=0)
    steps, lr = (12, 5e-5) if args.model else (60, 3e-3)
    with sft.training(max_steps=steps, prompts_per_batch=32, lr=lr).build() as algo:
        algo.fit()
        return algo.export(folder / "warm")


with tempfile.TemporaryDirectory() as scratch:
    out = Path(args.out or scratch).expanduser()
    config = (
        rl.GRPOConfig()
        .rl_module(model=out / "warm" if (out / "run").exists() else warmed_up(out))
        .environment(tasks=rl.llm.Task("nim", rows, validation=held_out, game=Nim))
        .self_play(self_play_ratio=0.5, snapshot_interval=10, max_league_size=4)
        .env_runners(group_size=16, max_new_tokens=1, max_lag=0)
        .training(max_steps=args.steps, prompts_per_batch=8, loss_reduce_mode="seq-mean")
        .training(lr=1e-5 if args.model else 5e-4, entropy_coeff=0.15)  # Without it, it soon always takes 3.
        .evaluation(evaluation_interval=20, evaluation_before_training=True, evaluation_group_size=32)
        .checkpointing(save_path=out / "run", save_interval=10, max_checkpoints=1)
        .debugging(seed=0)
    )
    with config.build() as algo:
        for result in algo.fit()[-1:]:
            print("Elo:", ", ".join(f"{name} {rating:.0f}" for name, rating in result["league"]["elo"].items()))
    log = (out / "run/validation/result.jsonl").read_text().splitlines()

before, after = (json.loads(log[at])["evaluation"]["env_runners"]["overall"]["metrics"]["score"] for at in (0, -1))
print(f"From held-out starts, the score against a random player was {before:.0%}, and now is {after:.0%}.")
if args.as_test:
    assert after - before >= 0.15
