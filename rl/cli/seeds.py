"""`rl train --seeds`: one ordinary run for each seed, in a process and a folder of its own."""

import argparse
import contextlib
import copy
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path

import psutil

from rl.checkpoint import durable
from rl.cli.plan import Plan, make_plan
from rl.config.documents import to_yaml
from rl.run.console import print_pointers
from rl.run.fitting import subject_of
from rl.run.folder import RESOLVED, SEED_PREFIX, choose_folder, seed_folders
from rl.run.signals import on_stop_signals
from rl.runtime.system import IS_WINDOWS, shell_word
from rl.runtime.threads import available_cores

PARENT = "RL_SEED_OF_PARENT"
# What a resumed seed is told, as `rl train` spells it. It changes its own resolved.yaml, once that is safe.
_PASSED_ON = ("stop_return", "stop_steps", "stop_seconds", "stop_iterations", "checkpoint_every", "keep", "best_by")
_INTERRUPTED = (130, 0xC000013A)  # Our exit status after Ctrl-C, and that of Windows for a process without a handler.
_printing = threading.Lock()


def run(args: argparse.Namespace) -> int:
    if args.resume:
        folder, plan, options = _resumed(args)
    else:
        plan, options = make_plan(args), []
        folder = choose_folder(args.out, subject_of(plan.config), plan.config["algo_class"].__name__)
    there = seed_folders(folder)
    first = min(there, default=plan.config.seed or 0)
    if args.seeds and args.seeds < len(there):
        raise ValueError(f"--seeds is {args.seeds}, and {folder} has {len(there)} already. Leave it out, or raise it.")
    if new := [seed for seed in range(first, first + (args.seeds or 0)) if seed not in there]:
        plan.build().stop()  # A mistake shows once, and before there is any folder.
    for seed in new:
        plan.config.debugging(seed=seed)
        (folder / f"{SEED_PREFIX}{seed}").mkdir(parents=True, exist_ok=True)
        durable.replace_file(folder / f"{SEED_PREFIX}{seed}" / RESOLVED, to_yaml(plan.document()).encode())

    needs = max(1.0, sum(worker.cpus for worker in plan.config.remote_workers()))
    uses_gpu = plan.config.num_gpus_per_learner or plan.config.num_gpus_per_env_runner
    at_once = args.parallel or (1 if uses_gpu else max(1, int(available_cores() / needs)))
    runs = {seed: [f"--resume={own}", *options] for seed, own in seed_folders(folder).items()}
    return train_each(runs, folder, at_once, again=f"rl train --resume {shell_word(folder)}")


def train_each(runs: dict[int, list[str]], folder: Path, at_once: int, again: str) -> int:
    """Run `rl train` with each seed's arguments, and return the exit status. `again` is how to go on after a stop."""
    at_once = min(len(runs), at_once)
    print(f"Training {len(runs)} seeds in {folder}, {at_once} at a time. Ctrl-C saves and stops.", flush=True)
    statuses, was_stopped = _train(runs, at_once, threads=max(1, available_cores() // at_once))

    if failed := [str(seed) for seed, status in statuses.items() if status]:
        print(f"These seeds failed or missed their target, as they say above: {', '.join(failed)}.", file=sys.stderr)
    quoted = shell_word(folder)
    pointers = {"table": f"rl compare {quoted}", "curves": f"rl plot {quoted}"}
    print_pointers(pointers | ({"go on": again} if was_stopped or failed else {}))
    return max((status if status >= 0 else 1 for status in statuses.values()), default=0)


def stop_with_parent() -> None:
    """In a seed's process: save and stop once the command has been killed, which closes our input."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGHUP if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else signal.SIGTERM)

    def watch_on_windows() -> None:
        """There, a pending read of the input blocks other uses of it, and `os.kill` runs no handler."""
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        signal.raise_signal(signal.SIGTERM)

    if parent := int(os.environ.pop(PARENT, 0)):
        threading.Thread(target=watch_on_windows if IS_WINDOWS else watch, name="parent", daemon=True).start()


def _resumed(args: argparse.Namespace) -> tuple[Path, Plan, list[str]]:
    folder = Path(args.resume).expanduser()
    if not (there := seed_folders(folder)):
        raise ValueError(f"{folder} is no run of several seeds. Leave --seeds out, or start one with a new --out.")
    first = copy.copy(args)
    first.resume = str(there[min(there)])
    if (plan := make_plan(first)).config.seed != min(there) or args.seed is not None:
        raise ValueError("Each of the runs keeps its seed. Leave the new one out; --seeds adds more.")
    given = {name.replace("_", "-"): getattr(args, name) for name in _PASSED_ON}
    options = [f"--{name}={value}" for name, value in given.items() if value is not None]
    return folder, plan, [*options, *(f"--set={text}" for text in args.set), *["--traceback"] * args.traceback]


def _train(runs: dict[int, list[str]], at_once: int, threads: int) -> tuple[dict[int, int], bool]:
    """The exit status of each seed that was started, and whether a signal came."""
    waiting, statuses, signals = deque(runs), dict[int, int](), list[int]()
    running: dict[int, tuple[subprocess.Popen[bytes], threading.Thread]] = {}
    environment = {"OMP_NUM_THREADS": str(threads), **os.environ, PARENT: str(os.getpid())}
    environment |= {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}

    def pass_on(number: int, _: object) -> None:
        signals.append(number)
        if not IS_WINDOWS:  # There they share our console, which has told them itself.
            for process, _ in list(running.values()):
                process.send_signal(number)

    with on_stop_signals(pass_on):
        while running or (waiting and not signals):
            if waiting and not signals and len(running) < at_once:
                seed = waiting.popleft()
                process = subprocess.Popen(
                    [sys.executable, "-m", "rl", "train", *runs[seed]],
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=not IS_WINDOWS,  # Or it would get each Ctrl-C twice.
                )
                running[seed] = process, threading.Thread(target=_relay, args=(seed, process), daemon=True)
                running[seed][1].start()
                if signals:
                    process.send_signal(signal.SIGTERM if IS_WINDOWS else signals[0])
                continue
            time.sleep(0.05)
            for seed in [seed for seed, (process, _) in running.items() if process.poll() is not None]:
                process, relay = running.pop(seed)
                relay.join(1)
                assert process.stdin
                process.stdin.close()
                was_starting = signals and process.returncode in (*_INTERRUPTED, *(-number for number in signals))
                statuses[seed] = 0 if was_starting and len(signals) == 1 else process.returncode
    return statuses, bool(signals)


def _relay(seed: int, process: "subprocess.Popen[bytes]") -> None:
    assert process.stdout
    with process.stdout:
        for line in process.stdout:
            if (text := line.decode(errors="replace").rstrip()) and not text.startswith(("  curves ", "  evaluate ")):
                with _printing, contextlib.suppress(OSError, UnicodeError):  # A closed terminal must not block it.
                    print(f"[seed {seed}] {text}", flush=True)
