"""Writes docs/settings.md from the configs' declarations."""

from collections import defaultdict
from pathlib import Path

import rl
from rl.algorithms.registry import ALGORITHMS
from rl.services.job import SECTIONS

PAGE = Path(__file__).parent.parent / "docs/settings.md"
LLMS = ("GRPO", "SFT")
HEAD = """# Settings

Each section is a method of `AlgorithmConfig`, and each setting is a keyword of it and an attribute of the config.
Names are checked at once, and values at `build()`. A † marks what `algorithm_config_overrides_per_module` may set.
A default without an algorithm's name is that of all in its part of this page. [Language models](#language-models)
have the second part.
"""


def render() -> str:
    others = [algo for algo in ALGORITHMS if algo not in LLMS]
    return f"{HEAD}\n## Control and games\n{_part(others)}\n## Language models\n{_part(LLMS)}{_services()}"


def _part(algos) -> str:
    rows = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))  # By section, setting and default: who has it.
    for algo in algos:
        for name, declared in rl.AlgorithmConfig(algo).declared_settings().items():
            title = f"`{name}`{' †' * (declared.per_module and algo not in LLMS)}"
            rows[declared.section][title, declared.doc][f"`{declared.default!r}`"].append(algo)
    text = ""
    for section in sorted(rows, key=_place):
        text += _heading(section)
        for (title, doc), defaults in rows[section].items():
            shown = [
                value if len(own) == len(algos) else f"{', '.join(own)} {value}" for value, own in defaults.items()
            ]
            text += f"| {title} | {'; '.join(shown)} | {doc} |\n"
    return text


def _services() -> str:
    text = "\n## Services\n\nThese sections are for the config file of [LLM training as services](llm-services.md).\n"
    for section, own in SECTIONS.items():
        text += _heading(section)
        text += "".join(f"| `{name}` | `{f.default!r}` | {f.description} |\n" for name, f in own.model_fields.items())
    return text


def _heading(section: str) -> str:
    return f"\n### `{section}`\n\n| Setting | Default | Meaning |\n|---|---|---|\n"


def _place(section: str) -> int:
    """The order of the config's methods, and then those that only some algorithms have."""
    methods = list(vars(rl.AlgorithmConfig))
    return methods.index(section) if section in methods else len(methods)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
