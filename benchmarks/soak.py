"""APPO self-play on Connect Four with a remote runner killed every 30 s. Linux only.

It must go on learning, its memory after the warm-up must stay within 5%, and no process may be left.
"""

import argparse
import contextlib
import itertools
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from statistics import median

import psutil

import rl
from rl.arena import PolicyPlayer, play_match
from rl.cli.defaults import default_config
from rl.run.checkpoint_series import CheckpointSeries

GAME, WINDOWS, GAMES, LOOKS = "connect_four", 6, 400, 6


def is_runner(process: psutil.Process) -> bool:
    return "".join(process.cmdline()).startswith("ray::_Host")


def megabytes(children: list[psutil.Process]) -> Counter[str]:
    """Each process's own memory, and Ray's object store once. Libraries are shared with other programs."""
    parts: Counter[str] = Counter()
    for process in [me := psutil.Process(), *children]:
        with contextlib.suppress(OSError, psutil.Error):
            sizes = dict(re.findall(r"Rss(Anon|Shmem):\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()))
            part = "learner" if process == me else "runners" if is_runner(process) else "Ray"
            parts[part] += int(sizes.get("Anon", 0)) / 1024
            parts["object store"] = max(parts["object store"], int(sizes.get("Shmem", 0)) / 1024)
    return parts


class Killer(threading.Thread):
    """In each interval, finds the peak memory of this process and all that it started, then kills the oldest runner."""

    def __init__(self, interval: float) -> None:
        super().__init__(daemon=True)
        self.interval, self.done = interval, threading.Event()
        self.peaks: list[Counter[str]] = []
        self.seen: set[psutil.Process] = set()
        self.kills = 0

    def run(self) -> None:
        started, peak = time.monotonic(), Counter()
        for count in itertools.count(1):
            if self.done.wait(started + count * self.interval / LOOKS - time.monotonic()):
                return
            children, runners = psutil.Process().children(recursive=True), []
            self.seen |= set(children)
            peak = max(peak, megabytes(children), key=Counter.total)
            if count % LOOKS:
                continue
            self.peaks.append(peak)
            peak = Counter()
            for child in children:
                with contextlib.suppress(psutil.Error):
                    runners += [child] * is_runner(child)
            if runners:
                min(runners, key=psutil.Process.create_time).kill()
                self.kills += 1


def main(minutes: float, interval: float, folder: Path) -> bool:
    config = default_config("APPO", f"open_spiel:{GAME}", None).env_runners(num_env_runners=2).debugging(seed=0)
    config.env_runners(num_envs_per_env_runner=64).self_play(snapshot_interval=2, max_league_size=4)
    config.fault_tolerance(max_consecutive_env_runner_failures=10)  # On a busy machine a kill may hit a restart.
    killer, series = Killer(interval), CheckpointSeries(folder / "checkpoints", keep=2, best_by="league/elo/main")
    with config.build() as algo:
        killer.start()
        started = time.monotonic()
        for window in range(1, WINDOWS + 1):  # The first is the warm-up, in which the league fills.
            while time.monotonic() - started < minutes * 60 * window / WINDOWS:
                result = algo.train()
                series.save(algo, result)
            algo.save(folder / str(window))
            runners = result["env_runners"]
            print(
                f"{(time.monotonic() - started) / 60:4.1f} min: {result['num_env_steps_sampled_lifetime']:,} steps, "
                f"Elo {result['league']['elo']['main']:.0f}, league {result['league']['size']}, {killer.kills} kills, "
                f"{runners['num_env_runner_restarts']} restarts, fragments {runners['num_fragments']}, MB: "
                + ", ".join(f"{part} {size:.0f}" for peak in killer.peaks[-1:] for part, size in peak.items()),
                flush=True,
            )
        killer.done.set()
        killer.join()
        started_here = killer.seen | set(psutil.Process().children(recursive=True))
    _, alive = psutil.wait_procs(list(started_here), timeout=10)
    left = [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]

    peaks, count = [peak.total() for peak in killer.peaks], len(killer.peaks)
    medians = [median(peaks[count * i // WINDOWS : count * (i + 1) // WINDOWS]) for i in range(1, WINDOWS)]
    spread = max(medians) / min(medians) - 1
    print("Peak megabytes between kills:", *(f"{size:.0f}" for size in peaks))
    print(f"Their medians after the warm-up: {', '.join(f'{size:.0f}' for size in medians)}; spread {spread:.1%}")
    scores, env = [], rl.OpenSpielEnv(GAME, egocentric=True)
    for earlier in (1, WINDOWS // 2):
        players = (PolicyPlayer(rl.load_policy(folder / str(window))) for window in (WINDOWS, earlier))
        match = play_match(env, *players, GAMES, seed=0, random_openings=True)
        scores.append(match["confidence_interval"][0])
        print(f"The last policy scores {match['score']:.1%} against that of minute {minutes * earlier / WINDOWS:g}")
    print(f"{len(left)} of {len(started_here)} processes are left")
    return min(scores) > 0.5 and spread <= 0.05 and not left


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="default: 30")
    parser.add_argument("--kill-every", type=float, default=30, metavar="SECONDS", help="default: 30")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(args.minutes, args.kill_every, Path(scratch)))
