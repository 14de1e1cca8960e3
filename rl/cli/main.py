"""The command line: its arguments, and users' mistakes as one line each. It starts without importing torch."""

import argparse
import errno
import gc
import math
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType

from rl import __version__
from rl.cli.llm import arguments as llm
from rl.compat.migrate import arguments as compat
from rl.extras import MissingExtra, require_extra

USAGE_ERROR, HUNG_UP, INTERRUPTED = 2, 129, 130


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    try:
        module = llm.module_for(args) or args.module
        if module.startswith("rl.cli.llm."):
            require_extra("llm", "Working with language models")
        load = _import_for_good if argv is None else import_module  # With `argv`, the process is someone else's.
        return int(load(module if "." in module else f"rl.cli.{module}").run(args))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python's last flush fails too.
        return 1
    except (ValueError, TypeError, OSError, MissingExtra) as error:
        if getattr(error, "errno", None) == errno.EIO and _has_lost_its_terminal():
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return HUNG_UP
        if args.traceback:
            raise
        print(f"rl {args.command}: error: {getattr(error, 'cause', error)}", file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        print(f"\nrl {args.command}: interrupted", file=sys.stderr)
        return INTERRUPTED


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rl", description="Train, evaluate and play reinforcement-learning policies.")
    parser.add_argument("--version", action="version", version=f"rlcore {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, module: str = "", summary: str = "", seed: bool = True) -> Callable[..., object]:
        """The `add_argument` of a command, which is made at the first call. `module` has its `run(args)`."""
        if name not in commands.choices:
            sub = commands.add_parser(name, help=summary, description=summary)
            sub.set_defaults(module=module)
            if seed:
                sub.add_argument("--seed", type=_at_least(0), metavar="S", help="make it repeatable")
            sub.add_argument("--traceback", action="store_true", help="show where an error came from")
        return commands.choices[name].add_argument

    def reads_a_checkpoint(add: Callable[..., object]) -> None:
        add("checkpoint", help="a checkpoint, a run's folder for its latest, or RUN/best")
        add("--module", dest="module_id", metavar="ID", help="default: the one that was trained")
        add("--trust", action="store_true", help="load the classes and functions in it, which runs their code")

    def changes_settings(add: Callable[..., object], example: str) -> None:
        add("--set", action="extend", nargs="+", default=[], metavar="SECTION.NAME=VALUE", help=example)

    add = command("train", "train", "Train from an env or a config file, until a limit is reached or Ctrl-C.")
    add(
        "env",
        nargs="?",
        metavar="ENV|FILE",
        help="a Gymnasium id, MODULE:CLASS, MODULE:ID, open_spiel:GAME for self-play, or a .yaml, .toml or .json file",
    )
    add("--resume", metavar="DIR", help="go on with this run; it trusts the run's code")
    add("--algo", help="PPO (the default), AlphaZero, IMPALA, APPO, DQN, SAC, TD3, BC, MARWIL, IQL, CQL or TD3BC")
    add("--preset", metavar="NAME", help="tuned settings and their step limit; `rl presets` lists them")
    add(
        "--stop-return",
        type=_number,
        metavar="R",
        help="stop at this mean return; exit 1 if it is not reached",
    )
    add("--stop-steps", type=_at_least(1), metavar="N", help="stop after this many env steps")
    add("--stop-seconds", type=_at_least(0, whole=False), metavar="T", help="stop after this much training")
    add("--stop-iterations", type=_at_least(1), metavar="N", help="stop after this many iterations")
    add("--out", metavar="DIR", help="the run's folder (default: a new one under runs/)")
    add("--seeds", type=_at_least(1), metavar="N", help="train N seeds from --seed on, each in DIR/seed_S")
    add("--parallel", type=_at_least(1), metavar="P", help="seeds at a time (default: as many as the cores allow)")
    add("--checkpoint-every", type=_at_least(1), metavar="ITERATIONS", help="default: every 10 minutes")
    add("--keep", type=_at_least(1), metavar="K", help="keep only the last K checkpoints and the best")
    add("--best-by", metavar="KEY", help="the result key that ranks checkpoints; min:KEY if lower is better")
    changes_settings(add, "as in training.lr=1e-3")

    add = command("tune", "tune", "Search a config file's spaces on Ray Tune, and write the best trial's config.")
    add("file", nargs="?", metavar="FILE", help="a config file with search spaces")
    add("--out", metavar="DIR", help="the sweep's folder (default: a new one under runs/)")
    add("--resume", metavar="DIR", help="go on with this sweep; it trusts the sweep's code")
    changes_settings(add, "as in tune.num_samples=20")

    add = command("eval", "evaluate", "Measure a checkpoint's greedy return, or its score in a game.")
    reads_a_checkpoint(add)
    add("--against", metavar="OPPONENT", help="random (the default), mcts:SIMULATIONS or another checkpoint")
    add("--simulations", type=_at_least(1), metavar="N", help="search before each move of a board game")
    add("--response-steps", type=_at_least(1), metavar="N", help="train a best response in a card game for N steps")
    add("--episodes", type=_at_least(1), metavar="N", help="default: 100")
    add("--explore", action="store_true", help="sample the actions, as in training")
    changes_settings(add, "as in env_config.g=5.0; with a file of LLM tasks, any setting")
    add("--record", metavar="DIR", help="also write the episodes, for offline training")
    add("--data", metavar="PATH", help="play nothing, and estimate the discounted return from these episodes")
    add("--gamma", type=float, metavar="G", help="the discount of that estimate (default: the run's)")
    add("--json", action="store_true", help="print one JSON object")

    add = command("play", "play", "Play a game against a checkpoint, or watch it in an env that draws itself.")
    reads_a_checkpoint(add)
    add("--seat", type=_at_least(0), metavar="PLAYER", help="your player number (default: 0)")
    add("--simulations", type=_at_least(1), metavar="N", help="let it search before each move of a board game")
    add("--episodes", type=_at_least(1), default=1, metavar="N", help="default: 1")
    add("--video", metavar="FILE", help="write an .mp4 or .gif; the default without a screen")
    changes_settings(add, "as in env_config.g=5.0")

    add = command("plot", "plot", "Draw learning curves, and a league's ratings and win matrix.", seed=False)
    add("folders", nargs="+", metavar="DIR", help="a run, or a folder of runs")
    add("--out", default="curves.png", metavar="FILE", help="a .png, .svg or .pdf (default: curves.png)")
    add("--metric", action="append", default=[], metavar="KEY", help="a result key; repeat it for more panels")
    add("--x", choices=("steps", "seconds", "iterations"), help="default: steps")

    add = command("compare", "compare", "Tabulate runs' scores over their seeds, with intervals.", seed=False)
    add("folders", nargs="+", metavar="DIR", help="a run, or a folder of runs")
    add("--metric", metavar="KEY", help="a result key; min:KEY if lower is better")
    add("--x", choices=("steps", "seconds", "iterations"), help="what --at counts (default: steps)")
    add("--at", type=_point, metavar="N|end", help="where to read each run (default: as far as all got)")
    add("--json", action="store_true", help="print one JSON object")

    add = command("export", "export", "Write a policy, with its connectors and state, as ONNX.", seed=False)
    reads_a_checkpoint(add)
    add("file", metavar="FILE.onnx", help="the file to write")

    add = command("check", "check", "Run an env at random, and say what it is taken to be and what is wrong with it.")
    add("env", metavar="ENV|FILE", help="as for `rl train`")
    add("--episodes", type=_at_least(1), default=5, metavar="N", help="default: 5")
    add("--preset", metavar="NAME", help="check it with this preset's preprocessing and model")
    changes_settings(add, "as for `rl train`")

    add = command("presets", "presets", "List the tuned settings, or print one as a config file.", seed=False)
    add("name", nargs="?", metavar="NAME", help="the preset to print")

    add = command("schema", "schema", "Print a JSON Schema for config files.", seed=False)
    add("algo", nargs="?", help="a name or MODULE:CLASS (default: all)")

    llm.add_commands(command)
    compat.add_commands(command)
    return parser


def _has_lost_its_terminal() -> bool:
    try:
        os.write(1, b"")
    except OSError:
        return True
    return False


def _import_for_good(name: str) -> ModuleType:
    """Hide torch's many objects from the garbage collector, which would spend over a second of each command on them."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def _point(text: str) -> float | str:
    return text if text == "end" else _at_least(0, whole=False)(text)


def _at_least(low: int, whole: bool = True) -> Callable[[str], float]:
    def parse(text: str) -> float:
        value = _number(text)
        if value < low or (whole and not value.is_integer()):
            raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * whole}number of at least {low}")
        return int(text) if text.isdigit() else int(value) if whole else value

    return parse
