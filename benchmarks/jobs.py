"""One measurement: a library on a workload, in a process of its own."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).parent.parent
NAMES = {"rl": "rl", "rllib": "RLlib", "sb3": "SB3", "defaults": "rl", "zoo": "SB3"}
MARK, GRACE_S, LOOK_EVERY_S = "\nRESULT ", 900, 0.1
Figures = dict[str, float]


@dataclass(frozen=True)
class Job:
    """It runs for `seconds` after its first result, or until its mean return reaches `goal` if there is one."""

    side: str
    workload: str
    seconds: float = 0
    goal: float | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # To the workload's fields.
    seed: int = 0


def run(job: Job, look: Callable[[int], None] | None = None) -> Figures:
    """The job's figures, with `first_s` and `last_s` counted from its start. `look` is given its pid now and then."""
    command = [ROOT / "tools/loopback", sys.executable, "-m", "benchmarks.sides", json.dumps(asdict(job))]
    started = time.time()
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=subprocess.STDOUT) as process,
    ):
        while process.poll() is None:
            if time.time() - started > job.seconds + GRACE_S:
                process.kill()
                sys.exit(f"{job} has not ended after {job.seconds + GRACE_S:.0f} s.")
            if look:
                look(process.pid)
            time.sleep(LOOK_EVERY_S)
        log.seek(0)
        printed = log.read()
    _, found, result = printed.rpartition(MARK)
    if not found:
        sys.exit(f"{job} failed:\n{printed[-3000:]}")
    figures: Figures = json.loads(result.splitlines()[0])
    return figures | {key: figures[key] - started for key in ("first_s", "last_s")}


def medians(jobs: Mapping[str, Job], rounds: int, runner: Callable[[Job], Figures] = run) -> dict[str, Figures]:
    """The jobs take turns, with the seeds 0, 1, …"""
    runs = [{name: runner(replace(job, seed=seed)) for name, job in jobs.items()} for seed in range(rounds)]
    return {name: {key: median(turn[name][key] for turn in runs) for key in runs[0][name]} for name in jobs}


def verdict(value: float, *, at_least: float | None = None, at_most: float | None = None) -> str:
    if at_least is not None:
        return f"  (target {at_least:g}×{'' if value >= at_least else ', MISSED'})"
    return "" if at_most is None else f"  (limit {at_most:g}×{'' if value <= at_most else ', MISSED'})"
