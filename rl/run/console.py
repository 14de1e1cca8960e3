"""What a run prints: its progress, and at its end what it has left and what to do with that."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rl.data.columns import DEFAULT_MODULE_ID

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
    if name != "log-prob" and "episode_return_mean" in (played := result.get("evaluation", {}).get("env_runners", {})):
        parts.append(f"evaluation {played['episode_return_mean']:.1f}")
    return "  ".join([*parts, f"{steps / seconds:>7,.0f} steps/s", f"{seconds:.1f} s"])


def step_line(result: Mapping[str, Any], max_steps: int | None) -> str:
    """A language model's step. It shows what the result has, which may be the runners' part or the learners' alone."""
    runners, learner = result.get("env_runners", {}), result.get("learners", {}).get(DEFAULT_MODULE_ID, {})
    parts = [f"step {result['training_iteration']:>3}{f'/{max_steps}' if max_steps else ''}"]
    if "tasks" in runners:
        dropped = ", ".join(f"{count} {cause}" for cause, count in runners["num_dropped"].items() if count)
        parts += [rewards_text(runners), f"dropped {dropped or 0}", f"staleness {runners['staleness_mean']:.1f}"]
        parts.append(f"{runners['tokens_per_s']:,.0f} tokens/s")
    shown = {"total_loss": "loss", "entropy": "entropy", "gradients_default_optimizer_global_norm": "grad"}
    parts += [f"{label} {learner[key]:.3f}" for key, label in shown.items() if key in learner]
    return "  ".join([*parts, f"{result['time_this_iter_s']:.1f} s"])


def rewards_text(runners: Mapping[str, Any]) -> str:
    overall, tasks = runners["overall"], runners["tasks"]
    each = ", ".join(f"{name} {_shown(task['reward_mean'], 3)}" for name, task in tasks.items())
    passed = f"pass {_shown(overall['pass_rate'], 2)}  turns {_shown(overall['turns_mean'], 1)}"
    failed = f"  failed {runners['num_failed']}" * bool(runners["num_failed"])
    return f"reward {_shown(overall['reward_mean'], 3)}{f' ({each})' * (len(tasks) > 1)}  {passed}{failed}"


@contextmanager
def progress() -> Iterator[Callable[[dict[str, Any]], None]]:
    """A function that shows a result: in one live display on a terminal, and as a line of its own in a pipe."""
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


def print_pointers(pointers: Mapping[str, object]) -> None:
    """The paths and commands that end a run's output, each after its label."""
    print("\n".join(f"  {label:<13}{pointer}" for label, pointer in pointers.items()))


def _curve(values: list[float], width: int) -> str:
    count = min(len(values), width)
    shown = [values[(i + 1) * len(values) // count - 1] for i in range(count)]
    low, high = min(shown, default=0), max(shown, default=0)
    return "".join(BARS[int((value - low) / (high - low or 1) * (len(BARS) - 1))] for value in shown)


def _shown(value: float, places: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{places}f}"
