"""`rl rollouts`: a run's recorded rollouts as one HTML page."""

import argparse
import re
from pathlib import Path

from rl.llm.records.files import ROLLOUTS, read_rollouts, rollout_files, step_of
from rl.llm.records.page import render_page
from rl.services.orchestrator import LOGS

MAX_MEGABYTES = 200  # A browser holds the whole page in memory, several times over.


def run(args: argparse.Namespace) -> int:
    folder = Path(args.run).expanduser()
    paths = [path for place in (folder, folder / ROLLOUTS, folder / LOGS / ROLLOUTS) for path in rollout_files(place)]
    if not paths:
        raise ValueError(f"{folder} has no rollouts. Give a GRPO run's save_path, or the folder of `rl eval --record`.")
    steps = sorted(map(step_of, paths))
    first, last = _step_range(args.steps) if args.steps else (steps[0], steps[-1])
    if not (paths := [path for path in paths if first <= step_of(path) <= last]):
        raise ValueError(f"--steps {args.steps} has no rollouts. {folder} has steps {steps[0]} to {steps[-1]}.")
    if (megabytes := sum(path.stat().st_size for path in paths) / 1e6) > MAX_MEGABYTES:
        raise ValueError(
            f"These rollouts take {megabytes:,.0f} MB, and a page holds {MAX_MEGABYTES}. "
            f"Choose some of the steps {steps[0]} to {steps[-1]} with --steps FIRST:LAST."
        )
    out = Path(args.out).expanduser() if args.out else folder / "rollouts.html"
    if out.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--out is {args.out!r}. Give a name that ends in .html.")
    records = [record for path in paths for record in read_rollouts(path)]
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(render_page(folder.resolve().name, records), encoding="utf-8")
    print(f"Wrote {len(records):,} episodes to {out}")
    return 0


def _step_range(text: str) -> tuple[int, float]:
    if not (found := re.fullmatch(r"(\d*)(?::(\d*))?", text)):
        raise ValueError(f"--steps is {text!r}. Give one step, or FIRST:LAST, as in 10:20 or 10:")
    first, last = found[1], found[1] if found[2] is None else found[2]
    return int(first or 0), int(last) if last else float("inf")
