"""Kill `rl train` at random moments while it saves after every iteration, and resume it each time.

Every checkpoint must be whole after each kill, and the run must end exactly as an unbroken one, logs included.
"""

import argparse
import json
import logging
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rl.cli.train  # noqa: F401  Each run is a fork of this process, and need not import it again.
from rl.checkpoint import checkpoint
from rl.cli.main import main

SETTINGS = ["train_batch_size_per_learner=32", "minibatch_size=null", "num_epochs=1", "num_envs_per_env_runner=3"]
NEW_RUN = ["CartPole-v1", "--seed", "0", "--checkpoint-every", "1", "--keep", "2", "--set", *SETTINGS]


def train(arguments: list[str], kill_after: tuple[int, float] | None = None) -> str:
    """What it printed. It is killed after so many lines and then so many times the last line's duration."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        os.dup2(writing, 1)
        status = main(["train", *arguments])
        sys.stdout.flush()
        os._exit(status)
    os.close(writing)
    with open(reading) as output:
        printed, duration = "", 0.03
        if kill_after:
            for _ in range(kill_after[0]):
                started = time.perf_counter()
                printed += output.readline()
                duration = time.perf_counter() - started
            time.sleep(kill_after[1] * duration)
            os.kill(pid, signal.SIGKILL)
        printed += output.read()
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == (-signal.SIGKILL if kill_after else 0), printed
    return printed


def logs(run: Path) -> tuple[list[dict], list[tuple[int, float]]]:
    results = [json.loads(line) for line in (run / "result.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(run)).Reload().Scalars("learners/default_policy/entropy")
    timeless = [{key: value for key, value in result.items() if "time_" not in key} for result in results]
    return timeless, [(event.step, event.value) for event in events]


def measure(kills: int, folder: Path) -> str:
    broken, unbroken, rng, moments = folder / "broken", folder / "unbroken", random.Random(0), Counter[str]()
    train([*NEW_RUN, "--out", str(broken), "--stop-iterations", "1"])
    latest = 1
    for _ in range(kills):
        lines = rng.choice([0, 1, 3, 3, 3, 4, 4, 4])  # While it starts, in its first iteration, or in a later one.
        printed = train(["--resume", str(broken), "--stop-iterations", "1000000"], (lines, rng.random()))
        assert not printed or f"from iteration {latest}." in printed, printed
        iterations = [checkpoint.read_state(path)["iteration"] for path in checkpoint.numbered(broken / "checkpoints")]
        assert iterations[-1] >= latest
        latest = iterations[-1]
        is_writing = printed and any((broken / "checkpoints").glob(".*"))
        moments["with files half written or removed" if is_writing else "training" if printed else "starting"] += 1
    for arguments in ["--resume", str(broken)], [*NEW_RUN, "--out", str(unbroken)]:
        train([*arguments, "--stop-iterations", str(latest + 2)])
    assert logs(broken) == logs(unbroken)
    first, second = (checkpoint.read_state(run)["learner_group"]["learner"]["modules"] for run in (broken, unbroken))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert sorted(os.listdir(broken / "checkpoints")) == sorted(os.listdir(unbroken / "checkpoints"))
    when = ", ".join(f"{count} {moment}" for moment, count in moments.most_common())
    return f"{kills} kills ({when}) and {kills} resumes. After {latest + 2} iterations, weights and logs are the same."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="default: 100")
    kills = parser.parse_args().kills
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # It reports each restart.
    torch.set_num_threads(1)  # A fork has no threads.
    torch.optim.Adam([torch.zeros(1)])  # The first one imports for seconds.
    with tempfile.TemporaryDirectory() as scratch:
        print(measure(kills, Path(scratch)))
