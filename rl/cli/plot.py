"""`rl plot`."""

import argparse
import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rl.cli.curves import AXES, FIGURES, Group, band, by_env, default_axis, default_figure, read_groups, require_figure
from rl.ops.comparison import interquartile_mean, interquartile_mean_interval
from rl.run.results import LIMITS, result_key

PANEL_INCHES, MAX_NUMBERED_PLAYERS = (6.4, 4.6), 12
MAX_BAND_POINTS, COLOURS, LINE_STYLES = 1000, 10, ("-", "--", ":", "-.")
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def run(args: argparse.Namespace) -> int:
    out = Path(args.out).expanduser()
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--out {out} must end in .png, .svg or .pdf.")
    keys = [result_key(f"--metric {key}", key) for key in args.metric]
    groups = read_groups(args.folders, keys)
    with matplotlib.rc_context(STYLE):
        picture = draw(groups, keys, args.x)
        out.parent.mkdir(parents=True, exist_ok=True)
        picture.savefig(out, dpi=130)
    runs = sum(len(group.runs) for group in groups)
    print(f"Wrote {out}: {runs} run{'s' * (runs > 1)}, as {'; '.join(group.label for group in groups)}.")
    return 0


def draw(groups: list[Group], metrics: list[str], x: str | None) -> Figure:
    """A panel for each env and metric, and one for each league's win matrix."""
    panels: list[Callable[[Any], None]] = []
    for own in by_env(groups):
        axis = x or default_axis(own)
        panels += [partial(_curves, own, axis, key) for key in metrics or [default_figure(own, axis)]]
        panels += [partial(_win_matrix, group) for group in own if "league" in group.runs[0].last and not metrics]
    columns = len(panels) if len(panels) < 4 else 2 if len(panels) == 4 else 3
    rows = math.ceil(len(panels) / columns)
    picture = Figure((PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows), layout="constrained")
    for place, panel in enumerate(panels, 1):
        panel(picture.add_subplot(rows, columns, place))
    return picture


def _curves(groups: list[Group], x: str, key: str, axes: Any) -> None:
    """The seeds' interquartile mean in its confidence band. Where only some seeds got, each is a thin line."""
    require_figure(groups, x, key)
    lines = {}
    for number, group in enumerate(groups):
        if series := group.series(LIMITS[x], key):
            (xs, ys), colour = band(series, MAX_BAND_POINTS if len(series) > 1 else sys.maxsize), f"C{number}"
            style = LINE_STYLES[number // COLOURS % len(LINE_STYLES)]
            (line,) = axes.plot(xs, interquartile_mean(ys), color=colour, linestyle=style, marker="o" * (len(xs) == 1))
            if len(series) > 1 and len(xs):
                low, high = np.transpose([interquartile_mean_interval(scores) for scores in ys])
                axes.fill_between(xs, low, high, color=colour, alpha=0.2, linewidth=0)
            for points in series:
                beyond = points[:, points[0] >= xs[-1]] if len(xs) else points
                axes.plot(*beyond, color=colour, linewidth=0.6)
            lines[line] = group.label
    axes.set(title=groups[0].env, xlabel=AXES[x], ylabel=FIGURES.get(key, key))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    note = "interquartile mean, with a 95% interval" if axes.collections else None
    size = "small" if len(lines) <= COLOURS else "xx-small"
    axes.legend(list(lines), list(lines.values()), fontsize=size, title=note, title_fontsize="x-small").set_in_layout(
        False
    )


def _win_matrix(group: Group, axes: Any) -> None:
    league = group.runs[0].last["league"]
    players, scores = league["players"], np.array(league["win_matrix"], float)
    image = axes.imshow(scores, vmin=0, vmax=1, cmap=matplotlib.colormaps["RdBu"].with_extremes(bad="0.85"))
    size = min(10, 220 / len(players))
    axes.set_xticks(range(len(players)), players, rotation=45, ha="right", rotation_mode="anchor", size=size)
    axes.set_yticks(range(len(players)), players, size=size)
    which = ", first seed" * (len(group.runs) > 1)
    axes.set(title=f"{group.name_in_tables}{which}: row against column")
    axes.figure.colorbar(image, ax=axes, label="score (a draw is half; grey has not met)")
    for (row, column), score in np.ndenumerate(scores if len(players) <= MAX_NUMBERED_PLAYERS else []):
        if not np.isnan(score):
            colour = "white" if abs(score - 0.5) > 0.3 else "black"
            axes.text(
                column, row, f"{score:.2f}", ha="center", va="center", color=colour, size=min(10, 70 / len(players))
            )
