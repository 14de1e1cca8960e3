"""`rl eval` on the tasks of a language model's file."""

import argparse
import json
from pathlib import Path
from typing import Any

from rl.cli.llm.arguments import refuse_flags
from rl.llm.records.files import VALIDATION, rollout_files, write_rollouts
from rl.run.log import jsonable
from rl.services.evaluation import evaluate
from rl.services.job import read_job


def run(args: argparse.Namespace) -> int:
    refuse_flags(args, "is for checkpoints, not for a file of tasks", "against", "module_id", "trust", "explore")
    refuse_flags(args, "is for checkpoints; tasks have -k and evaluation.evaluation_duration", "episodes")
    size = [] if args.k is None else [f"evaluation.evaluation_group_size={args.k}"]
    if folder := args.record and Path(args.record).expanduser():
        folder.mkdir(parents=True, exist_ok=True)  # Before the episodes are played, in case it cannot be made.
        if rollout_files(folder):
            raise ValueError(f"{folder} already has rollouts. Give --record another folder.")
    model, validation = evaluate(read_job(args.checkpoint, [*args.set, *size], args.seed), args.url, args.model)
    if folder:
        write_rollouts(folder, VALIDATION, 0, validation.rollouts)
    metrics = validation.metrics["env_runners"]
    if args.json:
        print(json.dumps(jsonable({"model": model, **metrics})))
        return 0
    rows = [*metrics["tasks"].items(), *[("overall", metrics["overall"])] * (len(metrics["tasks"]) > 1)]
    width = max(len(name) for name, _ in rows)
    print(f"{model}: {metrics['num_episodes']} episodes, {metrics['num_failed']} failed")
    print("\n".join(f"{name:<{width}}  {_scores(own)}" for name, own in rows))
    if errors := [rollout.error for rollout in validation.rollouts if rollout.failed]:
        print(f"Failed episodes are left out. The last: {errors[-1]}")
    return 0


def _scores(metrics: dict[str, Any]) -> str:
    passes = "  ".join(f"pass@{k} {share:.3f}" for k, share in metrics["pass_at"].items())
    return f"mean reward {metrics['reward_mean']:.3f}  {passes}  turns {metrics['turns_mean']:.1f}"
