"""`rl learn`."""

import argparse

from rl.services.job import read_job
from rl.services.ranks import Ranks
from rl.services.supervisor import end_with_supervisor
from rl.services.trainer import Trainer, checked_config


def run(args: argparse.Namespace) -> int:
    end_with_supervisor()
    job, ranks = read_job(args.file, args.set, args.seed), Ranks.from_environment()
    config = checked_config(job, ranks)
    with Trainer(config, job.trainer, ranks) as trainer:
        while not trainer.finished:
            trainer.train()
        ranks.leave()
        if not ranks.rank:
            where = f" on {ranks.size} ranks" * (ranks.size > 1)
            saved = f" The model is in {trainer.folders.latest()}." if trainer.folders else ""
            print(f"All max_steps={config.max_steps} steps have run{where}.{saved}")
    return 0
