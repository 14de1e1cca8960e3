"""A GRPO step against TRL's, on short prompts and on one of 1,000 tokens,
and asynchronous against synchronous steps on a task with slow tools.

python -m benchmarks.grpo step
python -m benchmarks.grpo long
python -m benchmarks.grpo tools
"""

import argparse
import asyncio
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, GROUP, NEW_TOKENS, LR = 4, 8, 24, 1e-6
TOPICS = ["rivers", "bread", "planets", "chess", "bees", "trains", "glass", "music", "snow", "maps", "tea", "bridges"]
ROWS = [
    {"prompt": [{"role": "user", "content": f"Tell me one thing that most people do not know about {topic}, please."}]}
    for topic in TOPICS
]
LONG_PROMPT_TOKENS, TRL_LONG_MICRO_BATCH = 1000, 2  # With more at once, TRL would need over 14 GiB.


def workload(args):
    """The rows, and the prompts per step."""
    if args.what == "step":
        return ROWS, PROMPTS
    import transformers

    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(args.model), []
    for row in ROWS:
        notes = " ".join(random.Random(len(rows)).choices(TOPICS, k=LONG_PROMPT_TOKENS))
        room = LONG_PROMPT_TOKENS - len(
            tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True).input_ids
        )
        notes = tokenizer.decode(tokenizer.encode(notes, add_special_tokens=False)[:room])
        text = f"{notes} {row['prompt'][0]['content']}"
        rows.append({"prompt": [{"role": "user", "content": text}]})
    return rows, 1


def variety(completion_ids, **columns):
    return [len(set(ids)) / NEW_TOKENS for ids in completion_ids]


def our_steps(args):
    """Seconds and sampled tokens of each step. No group is filtered out, since TRL trains on all."""
    import rl

    rows, prompts = workload(args)
    config = (
        rl.GRPOConfig()
        .rl_module(model=args.model, dtype=args.dtype)
        .environment(tasks=rl.llm.Task("facts", rows, reward_funcs=variety))
        .env_runners(group_size=GROUP, max_new_tokens=NEW_TOKENS, max_lag=0, filters={"zero_advantage": "monitor"})
        .training(max_steps=args.steps + 1, prompts_per_batch=prompts, lr=LR, loss="clipped")
        .reporting(console=False)
    )
    with config.build() as algo:
        return [(r["time_this_iter_s"], r["env_runners"]["num_tokens_sampled"]) for r in algo.fit()]


def trl_steps(args):
    import datasets
    import transformers
    import trl

    (rows, prompts), ends, tokens = workload(args), [], []
    at_once = prompts * GROUP if args.what == "step" else TRL_LONG_MICRO_BATCH

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.perf_counter())

    def counted(completion_ids, **columns):
        tokens.append(sum(map(len, completion_ids)))
        return variety(completion_ids)

    with tempfile.TemporaryDirectory() as folder:
        config = trl.GRPOConfig(
            folder,
            model_init_kwargs={"dtype": "float32"},
            bf16=args.dtype == "bfloat16",
            use_cpu=True,
            activation_checkpointing=False,  # Its default would save memory, and take longer.
            per_device_train_batch_size=at_once,
            gradient_accumulation_steps=prompts * GROUP // at_once,
            num_generations=GROUP,
            max_completion_length=NEW_TOKENS,
            learning_rate=LR,
            loss_type="dapo",
            max_steps=args.steps + 1,
            save_strategy="no",
            report_to=[],
        )
        trainer = trl.GRPOTrainer(args.model, counted, config, datasets.Dataset.from_list(rows), callbacks=[Clock()])
        ends.append(time.perf_counter())
        trainer.train()
    return [(end - start, count) for start, end, count in zip(ends, ends[1:], tokens)]


def tool_steps(args):
    """Each of an episode's first two replies waits for a tool that takes 0 to 2 s."""
    import rl

    class SlowTools(rl.llm.TextEnv):
        async def reset(self, task):
            self.calls = 0
            return [{"role": "user", "content": task}], None

        async def step(self, message):
            if self.calls == 2:
                return [], variety([self.completion_ids])[0] + random.random(), True
            self.calls += 1
            await asyncio.sleep(random.uniform(0, 2))
            return [{"role": "tool", "content": "done"}], 0.0, False

    config = (  # Without a seed, so that the synchronous side is not slowed by taking turns in lockstep.
        rl.GRPOConfig()
        .rl_module(model="tiny")
        .environment(tasks=rl.llm.Task("slow", TOPICS, env=SlowTools))
        .env_runners(group_size=GROUP, max_new_tokens=8, max_lag=int(args.side.removeprefix("lag")))
        .training(prompts_per_batch=PROMPTS)
        .reporting(console=False)
    )
    with config.build() as algo:
        results = [algo.train() for _ in range(config.max_lag + 1 + args.steps)]
    # The first max_lag + 1 batches start together, so none of them is counted.
    return [(r["time_this_iter_s"], r["env_runners"]["num_tokens_sampled"]) for r in results[config.max_lag :]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["step", "long", "tools"])
    parser.add_argument("--model", default=MODEL, help="for `step` and `long`")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"], help="for `step` and `long`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="timed in each round, after the first (default: 1, or 10 for tools)")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.steps = args.steps or (10 if args.what == "tools" else 1)
    if args.side:
        seconds, tokens = zip(*{"rl": our_steps, "trl": trl_steps}.get(args.side, tool_steps)(args)[1:])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        return print("\n" + json.dumps([statistics.fmean(seconds), statistics.fmean(tokens), peak]))

    runs = {side: [] for side in (["lag0", "lag1"] if args.what == "tools" else ["trl", "rl"])}
    for _ in range(args.rounds):
        for side, own in runs.items():
            done = subprocess.run(
                [sys.executable, "-m", "benchmarks.grpo", *sys.argv[1:], "--side", side], capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(done.stderr)
            own.append(json.loads(done.stdout.splitlines()[-1]))
            print(f"{side}: {own[-1][0]:.2f} s a step", file=sys.stderr, flush=True)
    medians = {side: [statistics.median(column) for column in zip(*own)] for side, own in runs.items()}
    baseline = next(iter(medians.values()))[0]
    print("side   s/step  steps/min  speed  sampled tokens/step  peak GiB")
    for side, (seconds, tokens, peak) in medians.items():
        print(f"{side:5} {seconds:7.2f} {60 / seconds:10.1f} {baseline / seconds:5.2f}× {tokens:20.0f} {peak:9.1f}")


if __name__ == "__main__":
    main()
