"""`rl train` for a language model: in this process, or as three services."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from rl.algorithms.grpo import GRPOConfig
from rl.cli import seeds
from rl.cli.llm.arguments import refuse_flags
from rl.llm.remote.shared_folder import SharedFolder
from rl.run.console import print_pointers
from rl.run.folder import SEED_PREFIX, choose_folder, refuse_other_kinds
from rl.run.step_folders import StepFolders
from rl.runtime.system import shell_word
from rl.services.job import read_job
from rl.services.launch import services_for
from rl.services.supervisor import supervise

FLAGS = {
    "algo": "algo",
    "out": "checkpointing.save_path",
    "stop_iterations": "training.max_steps",
    "checkpoint_every": "checkpointing.save_interval",
    "keep": "checkpointing.max_checkpoints",
    "seed": "debugging.seed",
}


def run(args: argparse.Namespace) -> int:
    refuse_flags(args, "does not apply: a language model's run resumes when it is started again", "resume")
    why = "does not apply to a language model, whose run ends at training.max_steps"
    refuse_flags(args, why, "preset", "stop_return", "stop_steps")
    if not args.seeds:
        refuse_flags(args, "is for several seeds, and needs --seeds", "parallel")
    seeds.stop_with_parent()
    given = {key: getattr(args, flag) for flag, key in FLAGS.items()}
    overrides = [*(f"{key}={json.dumps(value)}" for key, value in given.items() if value is not None), *args.set]
    job = read_job(args.env, overrides)
    config, name = job.config, job.config.algo_class.__name__
    if is_new := not config.save_path:
        config.save_path = str(choose_folder(None, Path(args.env).stem, name))
        overrides.append(f"checkpointing.save_path={json.dumps(config.save_path)}")
    config.validate()
    refuse_other_kinds(Path(config.save_path).expanduser())
    has_services = job.has_services and not args.embedded
    if has_services:
        refuse_flags(args, "needs one process, as with --embedded", "stop_seconds", "best_by")
    folder = shell_word(config.save_path)
    again = "run this again" + f" with --out {folder}" * is_new
    if args.seeds:
        return _several_seeds(args, config, overrides, has_services, again)
    print(f"Training {name} on {config.model} in {folder}. To go on after a stop, {again}.", flush=True)
    if has_services:
        shared = SharedFolder(config.save_path)
        supervise(services_for(job, args.env, overrides), lambda: shared.versions()[-1])
    else:
        stop = {"seconds": args.stop_seconds, "iterations": config.max_steps or math.inf}
        with config.build() as algorithm:
            algorithm.fit(stop, checkpoints={"best_by": args.best_by} if args.best_by else None, history=1)
    steps = StepFolders(config.save_path)
    pointers: dict[str, object] = {"model": steps.latest(), **({"best": steps.best()} if steps.best() else {})}
    pointers["curves"] = f"rl plot {folder}"
    if isinstance(config, GRPOConfig):
        pointers["evaluate"] = f"rl eval {shell_word(args.env)} --model {folder}"
    print_pointers(pointers)
    return 0


def _several_seeds(args: argparse.Namespace, config: Any, overrides: list[str], has_services: bool, again: str) -> int:
    """One at a time unless --parallel says otherwise, since each holds a whole model in memory."""
    folder, first = Path(config.save_path).expanduser(), config.seed or 0
    if StepFolders(folder).latest():
        raise ValueError(f"{folder} already holds a single run. Give --seeds another folder with --out.")
    if has_services and (args.parallel or 1) > 1:
        raise ValueError("--parallel would start several runs on the same ports. Leave it out, or add --embedded.")
    values = {"stop-seconds": args.stop_seconds, "best-by": args.best_by}
    options = [f"--{name}={value}" for name, value in values.items() if value is not None]
    options += [f"--{name}" for name in ("embedded", "traceback") if getattr(args, name)]
    options += [f"--algo={args.algo}"] if args.algo else []
    runs = {}
    for seed in range(first, first + args.seeds):
        own = f"debugging.seed={seed}", f"checkpointing.save_path={json.dumps(str(folder / f'{SEED_PREFIX}{seed}'))}"
        runs[seed] = [args.env, *options, *(f"--set={text}" for text in (*overrides, *own))]
    return seeds.train_each(runs, folder, args.parallel or 1, again)
