"""`rl plot`."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rl.cli.curves import Group, band, read_groups
from rl.run.results import ELO, LIMITS, LOG_PROB, RETURN, result_key

# What is drawn by default: the first of these that the runs have.
FIGURES = {
    ELO: "Elo rating",
    RETURN: "mean return",
    f"evaluation/{RETURN}": "mean return in evaluation",
    LOG_PROB: "log-prob of held-out actions",
}
AXES = {"steps": "env steps", "seconds": "seconds of training", "iterations": "iterations"}
PANEL_INCHES, MAX_NUMBERED_PLAYERS = (6.4, 4.6), 12
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def run(args: argparse.Namespace) -> int:
    out = Path(args.out).expanduser()
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--out {out} must end in .png, .svg or .pdf.")
    groups = read_groups(args.folders)
    with matplotlib.rc_context(STYLE):
        picture = draw(groups, [result_key(f"--metric {key}", key) for key in args.metric], args.x)
        out.parent.mkdir(parents=True, exist_ok=True)
        picture.savefig(out, dpi=130)
    runs = sum(len(group.runs) for group in groups)
    print(f"Wrote {out}: {runs} run{'s' * (runs > 1)}, as {'; '.join(group.label for group in groups)}.")
    return 0


def draw(groups: list[Group], metrics: list[str], x: str | None) -> Figure:
    """A panel for each env and metric, and one for each league's win matrix."""
    panels: list[Callable[[Any], None]] = []
    for env in dict.fromkeys(group.env for group in groups):
        own = [group for group in groups if group.env == env]
        axis = x or ("steps" if all(run[-1].get(LIMITS["steps"]) for g in own for run in g.runs) else "iterations")
        keys = metrics or [key for key in FIGURES if any(group.series(LIMITS[axis], key) for group in own)][:1]
        if not keys:
            raise ValueError(f"No episode has ended in {env or own[0].name}. Choose another figure with --metric.")
        panels += [partial(_curves, own, axis, key) for key in keys]
        panels += [partial(_win_matrix, group) for group in own if "league" in group.runs[0][-1] and not metrics]
    columns = len(panels) if len(panels) < 4 else 2 if len(panels) == 4 else 3
    rows = math.ceil(len(panels) / columns)
    picture = Figure((PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows), layout="constrained")
    for place, panel in enumerate(panels, 1):
        panel(picture.add_subplot(rows, columns, place))
    return picture


def _curves(groups: list[Group], x: str, key: str, axes: Any) -> None:
    """The seeds' mean, in a band from the lowest to the highest. Where only some seeds got, each is a thin line."""
    lines = {}
    for number, group in enumerate(groups):
        if series := group.series(LIMITS[x], key):
            (xs, ys), colour = band(series), f"C{number}"
            (line,) = axes.plot(xs, ys.mean(0), color=colour, marker="o" * (len(xs) == 1))
            axes.fill_between(xs, ys.min(0), ys.max(0), color=colour, alpha=0.2, linewidth=0)
            for points in series:
                beyond = points[:, points[0] >= xs[-1]] if len(xs) else points
                axes.plot(*beyond, color=colour, linewidth=0.6)
            lines[line] = group.label
    if not lines:
        raise ValueError(f"No run has a number under {key}. docs/results.md lists the keys.")
    axes.set(title=groups[0].env, xlabel=AXES[x], ylabel=FIGURES.get(key, key))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.legend(list(lines), list(lines.values()), fontsize="small")


def _win_matrix(group: Group, axes: Any) -> None:
    league = group.runs[0][-1]["league"]
    players, scores = league["players"], np.array(league["win_matrix"], float)
    image = axes.imshow(scores, vmin=0, vmax=1, cmap=matplotlib.colormaps["RdBu"].with_extremes(bad="0.85"))
    size = min(10, 220 / len(players))
    axes.set_xticks(range(len(players)), players, rotation=45, ha="right", rotation_mode="anchor", size=size)
    axes.set_yticks(range(len(players)), players, size=size)
    which = ", first seed" * (len(group.runs) > 1)
    axes.set(title=f"{group.label.partition(' (')[0]}{which}: row against column")
    axes.figure.colorbar(image, ax=axes, label="score (a draw is half; grey has not met)")
    for (row, column), score in np.ndenumerate(scores if len(players) <= MAX_NUMBERED_PLAYERS else []):
        if not np.isnan(score):
            colour = "white" if abs(score - 0.5) > 0.3 else "black"
            axes.text(
                column, row, f"{score:.2f}", ha="center", va="center", color=colour, size=min(10, 70 / len(players))
            )
