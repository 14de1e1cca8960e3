"""Installs the last commit as a stranger would, from a wheel and from a git URL, and runs the README's first steps.

Each goes into a new venv without extras, so it needs the network. Other arguments go to pip, such as torch==2.13.0.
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


def install_and_run(url: str, folder: Path, pip_arguments: list[str]) -> None:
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
    for extra, arguments in {
        "llm": ["train", ROOT / "configs/debug/train.toml"],
        "rllib": ["migrate", "--checkpoint", "old", "new"],
    }.items():
        if f"pip install '.[{extra}]'" not in run(*rl, *arguments, cwd=folder, status=2):
            sys.exit(f"It should say how to install the {extra} extra.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.check_install", description=__doc__, allow_abbrev=False)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it there")
    args, pip_arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch, "install")).resolve()
        folder.mkdir(parents=True)
        repository = "git+" + ROOT.as_uri().replace("://", "://localhost")  # After `rlcore @`, older pips want a host.
        install_and_run(build_wheel(repository, folder).as_uri(), folder / "from_wheel", pip_arguments)
        install_and_run(repository, folder / "from_git", pip_arguments)
    print("Both installations work.")


if __name__ == "__main__":
    main()
