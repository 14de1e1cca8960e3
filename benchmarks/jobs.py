"""One measurement: a library on a workload, in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).parent.parent
NAMES = {"rl": "rl", "defaults": "rl", "eager": "eager", "rllib": "RLlib", "sb3": "SB3", "zoo": "SB3"}
NAMES |= {"sbx": "SBX", "rejax": "Rejax", "rltools": "RLtools"}
MARK, GRACE_S, LOOK_EVERY_S = "\nRESULT ", 900, 0.1
CACHE_VARIABLES = ("XDG_CACHE_HOME", "TMPDIR")  # RLtools builds in the second.
WAIT_S = 30.0
WAIT_HELP = f"the longest that our warm-up waits for the compiled update (default: {WAIT_S:g})"
Figures = dict[str, float]


@dataclass(frozen=True)
class Job:
    """It runs for `seconds` after its warm-up, and until it has `steps` and any `goal` for its mean return."""

    side: str
    workload: str
    seconds: float = 0
    goal: float | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # To the workload's fields.
    seed: int = 0
    steps: int = 0
    wait_s: float = 0  # The warm-up goes on for up to this long, until the update is compiled.


def run(
    job: Job,
    look: Callable[[int], None] | None = None,
    *,
    python: str | Path = sys.executable,
    program: str = "benchmarks.sides",
    cache: str | None = None,
) -> Figures:
    """The job's figures, with `first_s` and `last_s` counted from its start. `look` is given its pid now and then.

    Every library keeps what it compiles in the folder `cache`, if that is given.
    """
    env = os.environ | dict.fromkeys(CACHE_VARIABLES if cache else (), cache or "")
    command = [ROOT / "tools/loopback", python, "-m", program, json.dumps(asdict(job))]
    started = time.time()
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, cwd=ROOT, env=env, stdout=log, stderr=subprocess.STDOUT) as process,
    ):
        while process.poll() is None:
            if time.time() - started > (limit := job.wait_s + job.seconds + GRACE_S):
                process.kill()
                sys.exit(f"{job} has not ended after {limit:.0f} s.")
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


def run_with_empty_cache(job: Job) -> Figures:
    with tempfile.TemporaryDirectory() as cache:
        return run(job, cache=cache)


def in_turns(jobs: Mapping[str, Job], rounds: int, runner: Callable[[Job], Figures]) -> dict[str, list[Figures]]:
    """Each job's figures with the seeds 0, 1, …, for which the jobs take turns."""
    turns = [{name: runner(replace(job, seed=seed)) for name, job in jobs.items()} for seed in range(rounds)]
    return {name: [turn[name] for turn in turns] for name in jobs}


def median_of(runs: Sequence[Figures]) -> Figures:
    return {key: median(figures[key] for figures in runs) for key in runs[0]}


def medians(jobs: Mapping[str, Job], rounds: int, runner: Callable[[Job], Figures] = run) -> dict[str, Figures]:
    return {name: median_of(runs) for name, runs in in_turns(jobs, rounds, runner).items()}


def is_compiled(result: Mapping[str, Any]) -> bool:
    """Whether a result of our `train()` comes from the compiled update."""
    return any(own.get("compiled") for own in result["learners"].values() if isinstance(own, Mapping))


def warm_up(algo: Any) -> dict[str, Any]:
    """Train one of our algorithms until its update is compiled or `WAIT_S` have passed, and give the last result."""
    deadline = time.time() + WAIT_S
    while True:
        result: dict[str, Any] = algo.train()
        if is_compiled(result) or time.time() >= deadline:
            return result


def eager_note(figures: Figures) -> str:
    return "" if figures["compiled"] == 1 else "  (not compiled when the timing began)"


def verdict(value: float, *, at_least: float | None = None, at_most: float | None = None) -> str:
    if at_least is not None:
        return f"  (target {at_least:g}×{'' if value >= at_least else ', MISSED'})"
    return "" if at_most is None else f"  (limit {at_most:g}×{'' if value <= at_most else ', MISSED'})"
