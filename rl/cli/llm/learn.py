"""`rl learn`."""

import argparse

from rl.runtime import process_group
from rl.services.job import read_job
from rl.services.supervisor import end_with_supervisor
from rl.services.trainer import Trainer, checked_config


def run(args: argparse.Namespace) -> int:
    end_with_supervisor()
    job, place = read_job(args.file, args.set, args.seed), process_group.GroupPlace.from_torchrun()
    config = checked_config(job, place)
    with Trainer(config, job.trainer, place) as trainer:
        while not trainer.finished:
            trainer.train()
        if place.size > 1:
            process_group.leave()
        if not place.rank:
            where = f" on {place.size} ranks" * (place.size > 1)
            saved = f" The model is in {trainer.folders.latest()}." if trainer.folders else ""
            print(f"All max_steps={config.max_steps} steps have run{where}.{saved}")
    return 0
