"""`rl orchestrate`."""

import argparse

from rl.services.job import read_job
from rl.services.orchestrator import orchestrate
from rl.services.supervisor import end_with_supervisor


def run(args: argparse.Namespace) -> int:
    end_with_supervisor()
    job = read_job(args.file, args.set, args.seed)
    written, config = orchestrate(job), job.config
    earlier = f", {config.max_steps - written} of them by an earlier run" * (written < config.max_steps)
    print(f"All max_steps={config.max_steps} batches have been shipped to {config.save_path}{earlier}.")
    return 0
