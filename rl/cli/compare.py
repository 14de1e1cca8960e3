"""`rl compare`."""

import argparse
import itertools
import json
import math
from typing import Any

import numpy as np

from rl.cli.curves import AXES, FIGURES, Group, by_env, default_axis, default_figure, read_groups, require_figure
from rl.ops import comparison
from rl.run.checkpoint_series import LOWEST
from rl.run.results import LIMITS, result_key

FEW_RUNS, MOST_GROUPS_IN_PAIRS = 5, 4


def run(args: argparse.Namespace) -> int:
    key = args.metric and result_key(f"--metric {args.metric}", args.metric.removeprefix(LOWEST))
    lower_is_better = bool(args.metric) and args.metric.startswith(LOWEST)
    groups = read_groups(args.folders, [key] if key else [])
    reports = [compare(own, key, lower_is_better, args.x, args.at) for own in by_env(groups)]
    print(json.dumps({"comparisons": reports}) if args.json else "\n\n".join(map(_text, reports)))
    return 0


def compare(groups: list[Group], key: str | None, lower_is_better: bool, x: str | None, at: Any) -> dict[str, Any]:
    """One env's groups, the best first. A run's score is its last figure at or before `at`, or with "end" its last."""
    x = x or default_axis(groups)
    key = key or default_figure(groups, x)
    require_figure(groups, x, key)
    curves = {run: run.points(LIMITS[x], key) for group in groups for run in group.runs}
    ends = [float(run.curves[LIMITS[x]][-1]) for run, points in curves.items() if points.size]
    budget = math.inf if at == "end" else min(ends) if at is None else at
    scores = {
        run: float(points[1, points[0] <= budget][-1])
        for run, points in curves.items()
        if points.size and points[0, 0] <= budget and (at == "end" or run.curves[LIMITS[x]][-1] >= budget)
    }
    if not scores:
        raise ValueError(
            f"No run has {key} at {budget:,g} {AXES[x]}. They end between {min(ends):,g} and {max(ends):,g}."
        )
    sign = -1 if lower_is_better else 1
    rows = [
        _row(group.name_in_tables, {str(run.folder): scores[run] for run in group.runs if run in scores})
        for group in groups
        if scores.keys() & set(group.runs)
    ]
    rows.sort(key=lambda row: -sign * row["iqm"])
    return {
        "env": groups[0].env,
        "metric": key,
        "lower_is_better": lower_is_better,
        "x": x,
        "at": None if at == "end" else budget,
        "longest": max(ends),
        "groups": rows,
        "pairs": [_pair(first, second, sign) for first, second in itertools.combinations(rows, 2)],
        "left_out": [str(run.folder) for run in curves if run not in scores],
    }


def _row(label: str, scores: dict[str, float]) -> dict[str, Any]:
    values = np.sort(list(scores.values()))
    return {
        "label": label,
        "runs": len(values),
        "iqm": float(comparison.interquartile_mean(values)),
        "confidence_interval": comparison.interquartile_mean_interval(values).tolist() if len(values) > 1 else None,
        "scores": scores,
    }


def _pair(first: dict[str, Any], second: dict[str, Any], sign: int) -> dict[str, Any]:
    both = [sign * np.sort(list(row["scores"].values())) for row in (first, second)]
    return {
        "first": first["label"],
        "second": second["label"],
        "probability": comparison.probability_of_improvement(*both),
        "confidence_interval": comparison.probability_interval(*both).tolist() if min(map(len, both)) > 1 else None,
    }


def _text(report: dict[str, Any]) -> str:
    rows, unit = report["groups"], AXES[report["x"]]
    when = "at each run's end" if report["at"] is None else f"at {report['at']:,.0f} {unit}"
    title = (
        f"{FIGURES.get(report['metric'], report['metric'])} {when}" + ", lower is better" * report["lower_is_better"]
    )
    largest = max(abs(score) for row in rows for score in row["scores"].values())
    shown = f"{{:,.{max(1, 2 - math.floor(math.log10(largest or 1)))}f}}".format
    table = [["", "runs", "IQM", "95% interval", "lowest", "highest"]]
    for row in rows:
        extremes = (shown(extreme(row["scores"].values())) for extreme in (min, max))
        table.append([row["label"], str(row["runs"]), shown(row["iqm"]), _interval(row, shown), *extremes])
    lines = [": ".join(filter(None, [report["env"], title])), *_aligned(table)]

    pairs = report["pairs"][: len(rows) - 1 if len(rows) > MOST_GROUPS_IN_PAIRS else None]  # Or only the best one's.
    table = [["The chance that a run of", "beats one of", "is", "95% interval"]]
    table += [[p["first"], p["second"], f"{p['probability']:.0%}", _interval(p, "{:.0%}".format)] for p in pairs]
    lines += ["", *_aligned(table, names=2)] if pairs else []
    if report["at"] is not None and report["longest"] > 1.1 * report["at"]:
        lines.append(f"Some runs go on to {report['longest']:,.0f} {unit}. --at chooses another point.")
    if report["left_out"]:
        lines.append(f"Left out, for lack of a figure there: {', '.join(report['left_out'])}")
    if min(row["runs"] for row in rows) < FEW_RUNS:
        lines.append(f"With fewer than {FEW_RUNS} runs, an interval is too narrow. `rl train --seeds` makes more.")
    return "\n".join(lines)


def _interval(row: dict[str, Any], shown: Any) -> str:
    return " to ".join(map(shown, row["confidence_interval"] or ())) or "-"


def _aligned(table: list[list[str]], names: int = 1) -> list[str]:
    """The first `names` columns to the left, and the figures to the right."""
    widths = [max(map(len, column)) for column in zip(*table)]
    sides = [str.ljust] * names + [str.rjust] * (len(widths) - names)
    return ["  ".join(side(cell, width) for side, cell, width in zip(sides, row, widths)) for row in table]
