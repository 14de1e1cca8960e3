"""Installs the last commit as a stranger would, from a wheel and from a git URL, and runs the README's first steps.

Each goes into a new venv, so it needs the network. Each extra is then added alone, for its main job, and taken out
again. The dev extra is left to .ci/run. Other arguments go to pip, such as torch==2.13.0.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ("rl/py.typed", "rl/__init__.pyi", "rl/compat/__init__.pyi", "rl/presets/ppo-mujoco.yaml", "LICENSE")
MINARI_DATA = """
import gymnasium, minari, numpy as np
from minari.data_collector import EpisodeBuffer

env = gymnasium.make("CartPole-v1")
steps = {"actions": np.array([0, 1]), "rewards": [1, 1], "terminations": [False, True], "truncations": [False, False]}
episodes = [EpisodeBuffer(observations=np.zeros((3, 4), "f4"), **steps) for _ in range(20)]
minari.create_dataset_from_buffers("pole/steps-v0", episodes, env)
"""
# By extra, the commands of its main job. They find a trained CartPole policy in `run`.
JOBS = {
    "onnx": [["rl", "export", "run", "policy.onnx"]],
    "video": [["rl", "play", "run", "--video", "episode.mp4"]],
    "minari": [
        ["python", "-c", MINARI_DATA],
        ["rl", "train", "CartPole-v1", "--algo=BC", "--stop-iterations=1", "--set=input_=minari:pole/steps-v0"],
    ],
    "llm": [["rl", "train", ROOT / "configs/debug/train.toml"]],
    "rllib": [
        ["python", ROOT / "tests/compat/rllib_runs.py", "old"],
        ["rl", "migrate", "--checkpoint", "old/dqn", "new"],
    ],
    "docs": [["mkdocs", "build", "--strict", "--config-file", ROOT / "mkdocs.yml", "--site-dir", "{folder}/site"]],
}


def run(*command: object, cwd: Path, status: int = 0) -> str:
    """What it printed. Nothing of this checkout is on its path."""
    print("$", *command, flush=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(done.stdout, end="", flush=True)
    if done.returncode != status:
        sys.exit(f"Its exit status is {done.returncode}, and should be {status}.")
    return done.stdout


def build_wheel(url: str, folder: Path) -> Path:
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", url, cwd=folder)
    (wheel,) = folder.glob("rlcore-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        if missing := [name for name in SHIPPED if not any(own.endswith(name) for own in archive.namelist())]:
            sys.exit(f"{wheel.name} lacks {missing}.")
    return wheel


def run_offline(program: str, *arguments: object, folder: Path, status: int = 0) -> str:
    """A program of the venv in `folder`. That is also its home, where RLlib and Minari keep their files."""
    filled = [str(argument).replace("{folder}", str(folder)) for argument in arguments]
    command = ROOT / "tools/loopback", "env", f"HOME={folder}", folder / "venv/bin" / program, *filled
    return run(*command, cwd=folder, status=status)


def installed(folder: Path) -> dict[str, str]:
    command = [folder / "venv/bin/pip", "list", "--format=freeze", "--exclude=rlcore"]
    return dict(line.split("==") for line in subprocess.check_output(command, cwd=folder, text=True).split())


def check_extra(extra: str, url: str, folder: Path, pip_arguments: list[str]) -> None:
    """The venv is left as it was, so that no extra passes on what another has brought."""
    pip, before = folder / "venv/bin/pip", installed(folder)
    if JOBS[extra][-1][0] == "rl" and f"'.[{extra}]'" not in run_offline(*JOBS[extra][-1], folder=folder, status=2):
        sys.exit(f"It should say how to install the {extra} extra.")
    run(pip, "install", "--quiet", f"rlcore[{extra}] @ {url}", *pip_arguments, cwd=folder)
    for command in JOBS[extra]:
        run_offline(*command, folder=folder)
    after = installed(folder)
    if added := after.keys() - before.keys():
        run(pip, "uninstall", "--quiet", "--yes", *added, cwd=folder)
    if changed := [f"{name}=={version}" for name, version in before.items() if after.get(name) != version]:
        run(pip, "install", "--quiet", "--no-deps", *changed, cwd=folder)


def install_and_run(url: str, folder: Path, extras: list[str], pip_arguments: list[str]) -> None:
    folder.mkdir()
    python, offline = folder / "venv/bin/python", ROOT / "tools/loopback"
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run(python, "-m", "pip", "install", "--quiet", f"rlcore @ {url}", *pip_arguments, cwd=folder)

    rl = offline, folder / "venv/bin/rl"
    run(*rl, "train", "CartPole-v1", "--stop-return", 450, "--stop-steps", 200_000, "--out", "run", cwd=folder)
    run(*rl, "eval", "run", "--episodes", 5, cwd=folder)
    example = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S | re.M)[0]
    (folder / "example.py").write_text(example, encoding="utf-8")
    run(offline, python, "example.py", cwd=folder)
    for extra in extras:
        check_extra(extra, url, folder, pip_arguments)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.check_install", description=__doc__, allow_abbrev=False)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it there")
    parser.add_argument("--extra", action="append", choices=JOBS, help="check this one, and not all; may be repeated")
    args, pip_arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch, "install")).resolve()
        folder.mkdir(parents=True)
        repository = "git+" + ROOT.as_uri().replace("://", "://localhost")  # After `rlcore @`, older pips want a host.
        for name, url in {"from_wheel": build_wheel(repository, folder).as_uri(), "from_git": repository}.items():
            install_and_run(url, folder / name, args.extra or list(JOBS), pip_arguments)
    print("Both installations work.")


if __name__ == "__main__":
    main()
