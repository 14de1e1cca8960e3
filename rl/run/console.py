"""What a run prints: its progress, and at its end what it has left and what to do with that."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rl.data.columns import DEFAULT_MODULE_ID
from rl.run.results import LIMITS, RETURN

BARS = "▁▂▃▄▅▆▇█"
REASONS = {LIMITS[name]: f"Reached the {name[:-1]} limit" for name in ("steps", "iterations")}
REASONS[LIMITS["seconds"]] = "Reached the time limit"


def headline(result: dict[str, Any]) -> tuple[str, float]:
    """The figure to watch. The players' returns in a game add up to nothing, so there it is the rating."""
    if math.isfinite(result.get("exploitability", math.nan)):
        return "exploitability", result["exploitability"]
    if "league" in result:
        return "elo", result["league"]["elo"]["main"]
    if "action_logp_mean" in (evaluation := result.get("evaluation", {}).get("env_runners", {})):
        return "log-prob", evaluation["action_logp_mean"]
    return "return", result["env_runners"]["episode_return_mean"]


def digits(name: str) -> int:
    return 3 if name in ("log-prob", "exploitability") else 1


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
    if "best_response_winnings" in result:
        parts.append(f"best response {result['best_response_winnings']:+.3f}")
    if name != "log-prob" and "episode_return_mean" in (played := result.get("evaluation", {}).get("env_runners", {})):
        parts.append(f"evaluation {played['episode_return_mean']:.1f}")
    return "  ".join([*parts, f"{steps / (seconds or math.inf):>7,.0f} steps/s", f"{seconds:.1f} s"])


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
    """A function that shows a result: in one live display in a notebook or terminal, and as a line in a pipe."""
    history: list[float] = []

    def curve(result: dict[str, Any], width: int = 72) -> str:
        history.extend(filter(math.isfinite, [headline(result)[1]]))
        return _curve(history, min(width, 72))

    if _is_notebook():
        display = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)
        yield lambda result: display.update({"text/plain": f"{curve(result)}\n{status_line(result)}"}, raw=True)
        return
    if not sys.stdout.isatty():
        yield lambda result: print(status_line(result), flush=True)
        return
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:

        def show(result: dict[str, Any]) -> None:
            bars = curve(result, live.console.width) if "utf" in live.console.encoding else ""
            live.update(Text.assemble((bars, "cyan"), "\n", status_line(result)), refresh=True)

        yield show


def print_start(algorithm: Any, config: Any, subject: str, limits: Mapping[str, float]) -> None:
    goal = f" to a return of {limits[RETURN]:g}" if RETURN in limits else ""
    resumed = f" from iteration {algorithm.iteration}" if algorithm.iteration else ""
    how = (" by self-play" if config.use_league else goal) + resumed
    stop = "Interrupting the kernel" if _is_notebook() else "Ctrl-C"
    print(f"Training {config['algo_class'].__name__} on {subject}{how}. {stop} saves and stops.")
    print(_gradient_steps(algorithm.learner_group), flush=True)


def print_outcome(result: dict[str, Any], limit: str | None) -> None:
    """`limit` is the key of the one that was reached."""
    figure, value = headline(result)
    reason = REASONS.get(limit, "Reached the target") if limit else "Interrupted"
    outcome = "no finished episode" if math.isnan(value) else f"{figure} {value:.{digits(figure)}f}"
    print(f"{reason}: {outcome} after {result[LIMITS['steps']]:,} steps and {result[LIMITS['seconds']]:.1f} s.")


def print_pointers(pointers: Mapping[str, object]) -> None:
    """The paths and commands that end a run's output, each after its label."""
    print("\n".join(f"  {label:<13}{pointer}" for label, pointer in pointers.items()))


def _gradient_steps(group: Any) -> str:
    """Whether each trained module's gradient step is compiled."""
    modules_by_path = defaultdict(list)
    ids = group.module_filter if isinstance(group.module_filter, list) else list(group.blueprints)
    paths = group.foreach_learner(lambda own: {key: own.compiler.describe(key) for key in ids if own.optimizers[key]})
    for module_id, path in paths[0].items():
        modules_by_path[path].append(module_id)
    if len(modules_by_path) == 1:
        return f"The gradient step is {next(iter(modules_by_path))}."
    return "\n".join(f"The gradient step of {', '.join(own)} is {path}." for path, own in modules_by_path.items())


def _is_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    return hasattr(shell, "kernel")


def _curve(values: list[float], width: int) -> str:
    count = min(len(values), width)
    shown = [values[(i + 1) * len(values) // count - 1] for i in range(count)]
    low, high = min(shown, default=0), max(shown, default=0)
    return "".join(BARS[int((value - low) / (high - low or 1) * (len(BARS) - 1))] for value in shown)


def _shown(value: float, places: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{places}f}"
