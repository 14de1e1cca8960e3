"""A run's progress: one live display on a terminal, and a line per iteration in a pipe."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

BARS = "▁▂▃▄▅▆▇█"


def headline(result: dict[str, Any]) -> tuple[str, float]:
    """The figure to watch. The players' returns in a game add up to nothing, so there it is the rating."""
    if "league" in result:
        return "elo", result["league"]["elo"]["main"]
    if "action_logp_mean" in (evaluation := result.get("evaluation", {}).get("env_runners", {})):
        return "log-prob", evaluation["action_logp_mean"]
    return "return", result["env_runners"]["episode_return_mean"]


def digits(name: str) -> int:
    return 3 if name == "log-prob" else 1


def status_line(result: dict[str, Any]) -> str:
    (name, value), steps, seconds = (
        headline(result),
        result["num_env_steps_sampled_lifetime"],
        result["time_total_s"],
    )
    parts = [
        f"iteration {result['training_iteration']:>4}",
        f"steps {steps:>9,}",
        f"{name} {_shown(value, digits(name)):>7}",
    ]
    if league := result.get("league"):
        parts += [f"league {league['size']:>2}", f"win rate {_shown(league['win_rate'], 2):>4}"]
    if name != "log-prob" and (evaluation := result.get("evaluation")):
        parts.append(f"evaluation {evaluation['env_runners']['episode_return_mean']:.1f}")
    return "  ".join([*parts, f"{steps / seconds:>7,.0f} steps/s", f"{seconds:.1f} s"])


@contextmanager
def progress() -> Iterator[Callable[[dict[str, Any]], None]]:
    if not sys.stdout.isatty():
        yield lambda result: print(status_line(result), flush=True)
        return
    from rich.live import Live
    from rich.text import Text

    history: list[float] = []
    with Live(auto_refresh=False) as live:

        def show(result: dict[str, Any]) -> None:
            history.extend(filter(math.isfinite, [headline(result)[1]]))
            curve = _curve(history, min(live.console.width, 72)) if "utf" in live.console.encoding else ""
            live.update(Text.assemble((curve, "cyan"), "\n", status_line(result)), refresh=True)

        yield show


def _curve(values: list[float], width: int) -> str:
    count = min(len(values), width)
    shown = [values[(i + 1) * len(values) // count - 1] for i in range(count)]
    low, high = min(shown, default=0), max(shown, default=0)
    return "".join(BARS[int((value - low) / (high - low or 1) * (len(BARS) - 1))] for value in shown)


def _shown(value: float, places: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{places}f}"
