"""Peak memory of training a language model: on long replies, and on each of two learners against one.

python -m benchmarks.llm_memory replies
python -m benchmarks.llm_memory learners
"""

import argparse
import re
import tempfile
from pathlib import Path

import torch
import transformers

import rl

VOCABULARY = 151_936


def peak_gib(learner=None):
    """Of the process that runs it, with the pages of files that it has mapped."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def replies(args, folder):
    """One GRPO step of a tiny model with Qwen's vocabulary, sampling included. It hardly ever ends a reply."""
    config = transformers.AutoConfig.from_pretrained(rl.llm.make_tiny_model(folder))
    config.vocab_size, config.max_position_embeddings = VOCABULARY, 2 * args.tokens
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    lengths = []

    def by_order(completion_ids, **columns):
        lengths.extend(map(len, completion_ids))
        return list(range(len(completion_ids)))

    task = rl.llm.Task("t", ["Go on."], reward_funcs=by_order)
    config = (
        rl.GRPOConfig()
        .rl_module(model=folder)
        .environment(tasks=task, max_total_len=2 * args.tokens)
        .env_runners(group_size=2, max_new_tokens=args.tokens, max_lag=0)
        .training(prompts_per_batch=1, max_steps=1, entropy_coeff=0.01)
        .reporting(console=False)
        .debugging(seed=args.seed)
    )
    with config.build() as algo:
        algo.train()
    print(f"Replies of {lengths[0]} and {lengths[1]} tokens: {peak_gib():.2f} GiB")


def learners(args, folder):
    """Supervised steps on learners in processes of their own, from a random model that is saved in bfloat16."""
    path = rl.llm.make_tiny_model(f"{folder}/model", width=args.width, layers=args.layers)
    model = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.bfloat16)
    model.save_pretrained(path)
    print(f"{model.num_parameters() / 1e6:.0f} million parameters. Peak GiB of each learner:")
    del model
    for count in (1, 2):
        config = rl.SFTConfig().rl_module(model=path).environment(data=[{"prompt": "Hi", "completion": "Hello"}])
        config.training(prompts_per_batch=2).learners(num_learners=count).reporting(console=False)
        with config.build() as algo:
            stages = {"built": lambda: None, "trained": algo.train, "saved": lambda: algo.save(f"{folder}/{count}")}  # noqa: B023
            for stage, run in stages.items():
                run()
                peaks = algo.learner_group.ask_learners(peak_gib)
                print(f"{count} learners, {stage:8}", *(f"{peak:5.2f}" for peak in peaks), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["replies", "learners"])
    parser.add_argument("--tokens", type=int, default=8000, help="per reply")
    parser.add_argument("--seed", type=int, default=0, help="for `replies`, which end early by chance at times")
    parser.add_argument("--width", type=int, default=1024, help="for `learners`")
    parser.add_argument("--layers", type=int, default=16, help="for `learners`")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"replies": replies, "learners": learners}[args.what](args, folder)


if __name__ == "__main__":
    main()
