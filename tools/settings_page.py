"""Writes docs/settings.md from the configs' declarations."""

from pathlib import Path

import rl
from rl.algorithms.registry import ALGORITHMS

PAGE = Path(__file__).parent.parent / "docs/settings.md"
HEAD = """# Settings

Each section is a method of `AlgorithmConfig`, and each setting is a keyword of it and an attribute of the config.
Names are checked at once, and values at `build()`. A † marks what `algorithm_config_overrides_per_module` may set.
"""


def render() -> str:
    declared = {algo: rl.AlgorithmConfig(algo).declared_settings() for algo in ALGORITHMS}
    sections: dict[str, list[str]] = {}
    for name in {name: None for own in declared.values() for name in own}:
        having = {algo: own[name] for algo, own in declared.items() if name in own}
        defaults = {algo: f"`{setting.default!r}`" for algo, setting in having.items()}
        shown = ", ".join(f"{algo} {default}" for algo, default in defaults.items())
        if len(having) == len(declared) and len(set(defaults.values())) == 1:
            shown = defaults["PPO"]
        first = next(iter(having.values()))
        sections.setdefault(first.section, []).append(f"| `{name}`{' †' * first.per_module} | {shown} | {first.doc} |")
    table = "| Setting | Default | Meaning |\n|---|---|---|\n"
    return HEAD + "".join(f"\n## `{name}`\n\n{table}" + "\n".join(rows) + "\n" for name, rows in sections.items())


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
