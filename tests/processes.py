"""Python in another process. Each function takes the interpreter's arguments, and gives what was printed."""

import contextlib
import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

# Importing these takes longer than most scripts run. Our own code is left out, so each script must import what it uses.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["gymnasium", "torch", "torch._dynamo", "torch.distributed.tensor", __name__])


def run_fresh(*args, timeout=120):
    """In a new interpreter, for checks of what gets imported and of what differs between interpreters."""
    done = subprocess.run([sys.executable, *args], capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


def run_forked(*args, cwd=".", timeout=280, status=0):
    """In a fork of a process that has imported torch and has run nothing."""
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = FORKS.Process(target=_be_python, args=(list(map(str, args)), cwd, dict(os.environ), logs))
        process.start()
        try:
            process.join(timeout)
            found = process.exitcode
        finally:
            if process.is_alive():
                kill_tree(process.pid)
        printed, errors = (log.read_text(errors="replace") for log in logs)
    print(printed)
    assert found == status, f"Exit status {found}.\n{errors[-6000:]}"
    return printed


def kill_tree(pid):
    """Kill a process and all that it has started."""
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _be_python(args, cwd, environment, logs):
    gc.freeze()  # Or each full collection would walk all of torch, and copy its pages.
    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)
    try:
        if args[0] == "-m":
            sys.argv = args[1:]
            runpy.run_module(args[1], run_name="__main__", alter_sys=True)
        elif args[0] == "-c":
            sys.argv = ["-c", *args[2:]]
            exec(args[1], {"__name__": "__main__"})
        else:
            sys.argv = args
            sys.path.insert(0, str(Path(args[0]).resolve().parent))
            runpy.run_path(args[0], run_name="__main__")
    finally:
        if "ray" in sys.modules:  # A fork skips the exit handlers.
            sys.modules["ray"].shutdown()
