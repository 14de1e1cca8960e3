"""Writes docs/settings.md from the configs' declarations."""

from collections import defaultdict
from pathlib import Path

import rl
from rl.algorithms.registry import ALGORITHMS
from rl.config.checkpoints import Checkpoints
from rl.config.config import Config
from rl.config.search import Sweep
from rl.config.setters import settings_of
from rl.config.wording import describe
from rl.services.job import SECTIONS

PAGE = Path(__file__).parent.parent / "docs/settings.md"
LLMS = ("GRPO", "SFT", "DPO")
HEAD = """# Settings

This page lists every setting, first for [control and games](#control-and-games), and then for
[language models](#language-models) and their [services](#services). Each section is a method of `AlgorithmConfig`, and
each setting is a typed keyword of that method and an attribute of the config: `config.training(lr=1e-4)` sets
`config.lr`. [Algorithms](algorithms.md#settings-of-your-own) shows how to add settings of your own.

Editors complete the keywords, a type checker refuses a wrong name or type, and `help(config.training)` explains them.
At run time, names are checked at once and values at `build()`. No value is converted, and NumPy's numbers count as
Python's.

How to read the tables:

- If a row's defaults name algorithms, the row applies to those algorithms only. A default without names holds for every
  algorithm in that part of the page.
- A † marks a setting that `algorithm_config_overrides_per_module` may set for a single module.
- A *module* is one policy with its networks. *Env runners* collect experience with the modules, and *learners* train
  them. For a language model, *generators* sample the replies.
- A *schedule* is a list `[[step, value], ...]`. The value is linear between those points, and constant after the last.
"""


def render() -> str:
    others = [algo for algo in ALGORITHMS if algo not in LLMS]
    control = f"## Control and games\n{_part(others)}{_of_files('checkpoints', Checkpoints)}{_of_files('tune', Sweep)}"
    return f"{HEAD}\n{control}\n## Language models\n{_part(LLMS)}{_services()}"


def _part(algos) -> str:
    rows = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))  # By section, setting and default: who has it.
    for algo in algos:
        for name, declared in rl.AlgorithmConfig(algo).declared_settings().items():
            title = f"`{name}`{' †' * (declared.per_module and algo not in LLMS)}"
            rows[declared.section][title, declared.doc, _takes(declared)][f"`{declared.default!r}`"].append(algo)
    text = ""
    for section in sorted(rows, key=_place):
        text += _heading(section, "Takes")
        for (title, doc, takes), defaults in rows[section].items():
            shown = [
                value if len(own) == len(algos) else f"{', '.join(own)} {value}" for value, own in defaults.items()
            ]
            text += f"| {title} | {'; '.join(shown)} | {doc} | {takes} |\n"
    return text


def _of_files(section: str, kind: type) -> str:
    text = _heading(section, "Takes", note="Only a [config file](config-files.md) has this section.\n\n")
    for name, declared in settings_of(kind).items():
        text += f"| `{name}` | `{declared.default!r}` | {declared.doc} | {_takes(declared)} |\n"
    return text


def _services() -> str:
    text = "\n## Services\n\nThese sections are for the config file of [LLM training as services](llm-services.md).\n"
    for section, own in SECTIONS.items():
        text += _heading(section)
        text += "".join(f"| `{name}` | `{f.default!r}` | {f.description} |\n" for name, f in own.model_fields.items())
    return text


def _takes(declared) -> str:
    """The meaning of a setting that is checked later says what it takes."""
    return "see the meaning" if declared.checked_later else describe(declared.annotation)


def _heading(section: str, *more: str, note: str = "") -> str:
    columns = ["Setting", "Default", "Meaning", *more]
    return f"\n### `{section}`\n\n{note}| {' | '.join(columns)} |\n{'|---' * len(columns)}|\n"


def _place(section: str) -> int:
    """The order of the config's methods, and then those that only some algorithms have."""
    methods = list(vars(Config))
    return methods.index(section) if section in methods else len(methods)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
