"""The arguments of the commands for language models, and which files are theirs. It imports no torch."""

import argparse
from collections.abc import Callable

from rl.config.documents import is_config_file, read_document
from rl.services.loading import is_for_llm

_OWN_FLAGS = {"train": ("embedded",), "eval": ("url", "model", "k")}


def add_commands(command: Callable[..., Callable[..., object]]) -> None:
    def add_set(add: Callable[..., object]) -> None:
        add(
            "--set", action="extend", nargs="+", default=[], metavar="SECTION.NAME=VALUE", help="as in training.lr=1e-5"
        )

    for name, summary in {
        "serve": "Serve a language model behind OpenAI's API, or tasks behind AgentRL's.",
        "orchestrate": "Play a language model's rollouts, and write them as batches.",
        "learn": "Train a language model on the orchestrator's batches, and publish its weights.",
    }.items():
        add = command(name, f"rl.cli.llm.{name}", summary, seed=name != "serve")
        add("file", nargs="?", metavar="FILE", help="a .toml, .yaml or .json file")
        add_set(add)
    command("serve")("--tasks", action="store_true", help="serve the file's tasks, and not its model")
    command("train")("--embedded", action="store_true", help="run a file that has services' sections in one process")

    add = command("rollouts", "rl.cli.llm.rollouts", "Write a page to browse a language model's episodes.", seed=False)
    add("run", metavar="RUN", help="a run's folder, or that of `rl eval --record`")
    add("--steps", metavar="FIRST:LAST", help="only these steps, or one (default: all)")
    add("--out", metavar="FILE.html", help="default: rollouts.html in that folder")

    add = command("eval")
    add("--url", help="with a file of LLM tasks: an OpenAI-compatible server, as in http://127.0.0.1:8000/v1")
    add("--model", help="with such a file: a hub name, a model's or a run's folder, or with --url the name there")
    add("-k", type=int, metavar="K", help="with such a file: episodes per row, for pass@k")


def module_for(args: argparse.Namespace) -> str | None:
    """The module that runs `rl train` or `rl eval`, if they were given a language model's file."""
    if args.command not in _OWN_FLAGS:
        return None
    file = args.env if args.command == "train" else args.checkpoint
    if file and is_config_file(file) and is_for_llm(read_document(file), getattr(args, "algo", None)):
        return "rl.cli.llm.train" if args.command == "train" else "rl.cli.llm.evaluate"
    refuse_flags(args, "needs the config file of a language model", *_OWN_FLAGS[args.command])
    return None


def refuse_flags(args: argparse.Namespace, why: str, *names: str) -> None:
    for name in names:
        value = getattr(args, name, None)
        if value is not None and value is not False and value != []:
            flag = name.removesuffix("_id").replace("_", "-")
            raise ValueError(f"{'-' * min(len(flag), 2)}{flag} {why}. Leave it out.")
