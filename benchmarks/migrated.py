"""RLlib's example scripts, before and after `rl migrate`: the wall time that each takes to pass its own `--as-test`.

The scripts are copied out of the installed RLlib into a temporary folder. With --survey, every one of them is
migrated and run briefly instead.
"""

import argparse
import ast
import contextlib
import io
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from rl.compat.migrate.command import migrate

ROOT = Path(__file__).parent.parent
PACKAGE = "ray.rllib.examples"
# With the arguments that their own headers ask for.
TIMED = {
    "envs/custom_gym_env": [],
    "envs/agents_act_in_sequence": [],
    "multi_agent/two_step_game_with_grouped_agents": ["--num-agents=2"],
}
WITHOUT_RAY = ["--no-tune", "--num-env-runners=0", "--num-envs-per-env-runner=2"]
BRIEFLY = ["--no-tune", "--num-env-runners=0", "--stop-iters=1"]


def examples_folder() -> Path:
    return Path(find_spec("ray").origin).parent / "rllib" / "examples"  # type: ignore[arg-type, union-attr]


def all_scripts() -> list[str]:
    return sorted(f"{file.parent.name}/{file.stem}" for file in examples_folder().glob("*/[!_]*.py"))


def copy_and_migrate(scripts: Iterable[str], folder: Path) -> str:
    """Put the scripts, and the example modules that they import, under `folder/examples`. Returns what migrate says."""
    source, copied, waiting = examples_folder(), set(), [Path(script) for script in scripts]
    while waiting:
        module = waiting.pop()
        for file in module.with_suffix(".py"), *(parent / "__init__.py" for parent in (module, *module.parents)):
            if file not in copied and (source / file).is_file() and file != Path("utils.py"):
                copied.add(file)
                (folder / "examples" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source / file, folder / "examples" / file)
                waiting += _imported_examples(source / file)
    with contextlib.redirect_stdout(io.StringIO()) as said:
        migrate([folder], write=True)
    return said.getvalue()


def _imported_examples(file: Path) -> list[Path]:
    names = []
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            names += [f"{module}.{alias.name}" if module else alias.name for alias in node.names] + [module or ""]
    return [Path(*name.split(".")[3:]) for name in names if name.startswith(f"{PACKAGE}.")]


def _environment(folder: Path) -> dict[str, str]:
    """A script with two runners asks Tune for three CPUs, and would wait for ever on a machine with fewer."""
    own = {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)]), "HOME": str(folder)}
    return {**os.environ, **own, "RAY_OVERRIDE_RESOURCES": '{"CPU": 4}'}


class WarmRunner:
    """Runs migrated scripts where RLlib cannot be imported, each in a fork of a process that has loaded our code."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        command = [ROOT / "tools/loopback", sys.executable, "-c", "from benchmarks.migrated import serve; serve()"]
        self._process = subprocess.Popen(
            command, cwd=folder, env=_environment(folder), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def run(self, script: str, args: Iterable[str], seconds: int) -> tuple[int | None, str]:
        """The exit status, or None if the time ran out, and all that the script printed."""
        assert self._process.stdin and self._process.stdout
        log = self._folder / "output.txt"
        print(
            repr((str(self._folder / "examples" / f"{script}.py"), list(args), str(log), seconds)),
            file=self._process.stdin,
            flush=True,
        )
        return ast.literal_eval(self._process.stdout.readline()), log.read_text(errors="replace")

    def close(self) -> None:
        self._process.communicate(timeout=60)


def serve() -> None:
    sys.modules["ray.rllib"] = None  # type: ignore[assignment]
    for module in (
        "torch._dynamo",
        "rl.compat.algorithms.built_in",
        "rl.compat.algorithms.core_config",
        "rl.compat.algorithms.trial",
    ):
        import_module(module)
    for line in sys.stdin:
        script, args, log, seconds = ast.literal_eval(line)
        if not (child := os.fork()):
            _be_the_script(script, args, log)
        deadline, status = time.monotonic() + seconds, None
        while status is None and time.monotonic() < deadline:
            time.sleep(0.05)
            done, code = os.waitpid(child, os.WNOHANG)
            status = os.waitstatus_to_exitcode(code) if done else None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)  # With any Ray that it has left running.
        print(status, flush=True)


def _be_the_script(script: str, args: list[str], log: str) -> None:
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(1, 2)
    sys.argv, status = [script, *args], 0
    try:
        runpy.run_path(script, run_name="__main__")
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    import_module("ray").shutdown()
    os._exit(status)


def survey(folder: Path, scripts: list[str], seconds: int) -> None:
    copy_and_migrate(scripts, folder)
    with contextlib.closing(WarmRunner(folder)) as runner:
        for script in scripts:
            source = (examples_folder() / f"{script}.py").read_text()
            asks_for_agents = re.search(r"num_agents (== 2|> 0),|requires at least 1 agent", source)
            args = (
                BRIEFLY
                + ["--num-agents=2"] * bool(asks_for_agents)
                + ["--num-episodes-human-play=0"] * ("human-play" in source)
            )
            status, output = runner.run(script, args if "add_rllib_example_script_args" in source else [], seconds)
            last = ["", *filter(None, output.splitlines())][-1]
            verdict = "runs" if status == 0 else f"{'out of time' if status is None else 'fails'}: {last:.200}"
            print(f"{script}: {verdict}", flush=True)


def seconds_to_pass(script: Path, args: list[str], folder: Path) -> float:
    command = [ROOT / "tools/loopback", sys.executable, script, "--as-test", *args]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=_environment(folder), capture_output=True, text=True, timeout=1800)
    if done.returncode:
        sys.exit(f"{script} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - started


def compare(folder: Path, scripts: list[str], with_peer: bool, without_ray: bool) -> None:
    copy_and_migrate(scripts, folder)
    print(f"{'seconds to pass --as-test':48}{'RLlib':>8}{'migrated':>10}")
    for script in scripts:
        args = TIMED.get(script, [])
        theirs = seconds_to_pass(examples_folder() / f"{script}.py", args, folder) if with_peer else float("nan")
        ours = seconds_to_pass(folder / "examples" / f"{script}.py", args + WITHOUT_RAY * without_ray, folder)
        print(f"{script:48}{theirs:8.0f}{ours:10.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.migrated", description=__doc__)
    parser.add_argument("scripts", nargs="*", metavar="SCRIPT", help=f"default: {', '.join(TIMED)}")
    parser.add_argument("--no-peers", action="store_true", help="only the migrated scripts")
    parser.add_argument("--without-ray", action="store_true", help=f"give the migrated ones {' '.join(WITHOUT_RAY)}")
    parser.add_argument("--survey", type=int, metavar="SECONDS", help="run each script for an iteration, or this long")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.survey:
            survey(Path(folder), args.scripts or all_scripts(), args.survey)
        else:
            compare(Path(folder), args.scripts or list(TIMED), not args.no_peers, args.without_ray)


if __name__ == "__main__":
    main()
