"""A race's figures as printed lines, as saved files and as a Markdown table."""

import json
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.jobs import NAMES, ROOT, Figures, eager_note, median_of, verdict
from benchmarks.race_sides import SIDES

Runs = dict[str, list[Figures]]  # By side and round.
RESULTS = ROOT / "benchmarks/results"
HEAD = f"{'steps/s':>9}{'return':>10}{'after steps':>13}{'timed from':>12}{'rl is':>9}"


def summary(runs: Runs) -> dict[str, Figures]:
    """Each side's medians, but its `first_s` from the first round, which found nothing in a cache."""
    return {side: median_of(own) | {"first_s": own[0]["first_s"]} for side, own in runs.items()}


def best_peer(found: dict[str, Figures]) -> str:
    return max((side for side in found if side != "rl"), key=lambda side: found[side]["rate"])


def line(runs: Runs, side: str) -> str:
    """The side's columns under `HEAD`."""
    found = summary(runs)
    own = found[side]
    text = f"{own['rate']:9,.0f}{own['return']:10.1f}{own['steps']:13,.0f}{own['first_s']:10.1f} s"
    if side == "rl" or "rl" not in found:
        return text + eager_note(own)
    ratio = found["rl"]["rate"] / own["rate"]
    return f"{text}{ratio:8.2f}×{verdict(ratio, at_least=1 if side == best_peer(found) else None)}"


def save(folder: Path, name: str, runs: Runs) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"race-{name}.json").write_text(json.dumps({"processor": _processor(), "runs": runs}) + "\n")


def table(folder: Path, names: Sequence[str]) -> str:
    """A cell has a side's steps per second and, in brackets, its return and its seconds before the timed part."""
    rows = [["Workload", *(NAMES[side] for side in SIDES), "rl over the best"]]
    for name in names:
        path = folder / f"race-{name}.json"
        if not path.exists():
            raise SystemExit(f"{path} does not exist. Run `python -m benchmarks.race {name}`.")
        found = summary(json.loads(path.read_text())["runs"])
        ratio = found["rl"]["rate"] / found[best_peer(found)]["rate"]
        rows.append([f"`{name}`", *(_cell(found[side]) if side in found else "" for side in SIDES), f"**{ratio:.2f}**"])
    head, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([head, "|---" * len(rows[0]) + "|\n", *body])


def _cell(own: Figures) -> str:
    return f"{own['rate']:,.0f} ({own['return']:,.0f}; {own['first_s']:.0f} s)".replace("-", "−") + eager_note(own)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.*)", info.read_text(), re.MULTILINE) if info.exists() else None
    return named[1] if named else platform.processor()
