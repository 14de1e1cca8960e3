"""Where an LLM run's results go: the console, its folder, and Weights & Biases."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from numbers import Real
from pathlib import Path
from typing import Any

from rl.data.columns import DEFAULT_MODULE_ID
from rl.llm.rollout.rollout import Rollout
from rl.metrics import flatten
from rl.run.log import RunLog

SAMPLES, VALIDATION = "samples.txt", "validation"


class Report:
    """`step` is the one that the run resumes from. `folder` replaces the config's `save_path`."""

    def __init__(self, config: Any, step: int, folder: Path | None = None) -> None:
        self._config = config
        self._wandb: Any = None
        self._folder: Any = folder or (config.save_path and Path(config.save_path).expanduser())
        with ExitStack() as self._exits:
            self._log = self._open_log(self._folder, step) if self._folder else None
            # A validation is drawn at the step that it was of, which may be an earlier one than training's.
            has_some = self._folder and (self._folder / VALIDATION).exists()
            self._validation_log = self._open_log(self._folder / VALIDATION, step) if has_some else None
            if config.wandb is not None:
                self._wandb = _start_wandb(config, self._folder)
                self._exits.callback(self._wandb.finish)
            self._exits = self._exits.pop_all()
        if step:
            self._print(f"Resuming from step {step} in {self._folder}.")

    def step(self, result: dict[str, Any]) -> None:
        self._print(step_line(result, self._config.max_steps))
        own = {key: value for key, value in result.items() if key != "evaluation"}
        if self._log:
            self._log.log(own)
        self._to_wandb(own, result["training_iteration"])

    def validation(self, metrics: dict[str, Any], rollouts: Sequence[Rollout]) -> None:
        step = metrics["version"]
        self._print(f"validation at step {step}  {rewards_text(metrics['env_runners'])}")
        if self._folder:
            self._validation_log = self._validation_log or self._open_log(self._folder / VALIDATION, step)
            self._validation_log.log({"training_iteration": step, "evaluation": metrics})
        self._to_wandb({"evaluation": metrics}, step)
        self.samples(f"validation at step {step}", rollouts)

    def samples(self, title: str, rollouts: Sequence[Rollout]) -> None:
        """Append each task's best and worst conversations, and some between, to the file for reading."""
        count = self._config.num_samples_logged
        if not (self._folder and count):
            return
        with (self._folder / SAMPLES).open("a", encoding="utf-8", errors="backslashreplace") as file:
            for task in sorted({rollout.task for rollout in rollouts}):
                ranked = sorted((r for r in rollouts if r.task == task), key=lambda r: (r.failed, -r.reward))
                for index in sorted({n * (len(ranked) - 1) // max(count - 1, 1) for n in range(count)}):
                    file.write(conversation_text(title, ranked[index]))

    def flush(self) -> None:
        for log in filter(None, (self._log, self._validation_log)):
            log.flush()

    def close(self) -> None:
        self._exits.close()

    def _open_log(self, folder: Path, step: int) -> RunLog:
        return self._exits.enter_context(closing(RunLog(folder, step, "training_iteration")))

    def _print(self, line: str) -> None:
        if self._config.console:
            print(line, flush=True)

    def _to_wandb(self, values: Mapping[str, Any], step: int) -> None:
        if self._wandb:
            numbers = {"/".join(path): value for path, value in flatten(values) if isinstance(value, Real)}
            self._wandb.log({**numbers, "step": step})


def step_line(result: Mapping[str, Any], max_steps: int | None) -> str:
    """It shows what the result has, which may be the runners' part or the learners' alone."""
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
    def shown(value: float, digits: int = 3) -> str:
        return "-" if math.isnan(value) else f"{value:.{digits}f}"

    overall, tasks = runners["overall"], runners["tasks"]
    each = ", ".join(f"{name} {shown(task['reward_mean'])}" for name, task in tasks.items())
    passed = f"pass {shown(overall['pass_rate'], 2)}  turns {shown(overall['turns_mean'], 1)}"
    failed = f"  failed {runners['num_failed']}" * bool(runners["num_failed"])
    return f"reward {shown(overall['reward_mean'])}{f' ({each})' * (len(tasks) > 1)}  {passed}{failed}"


def conversation_text(title: str, rollout: Rollout) -> str:
    """Everything that was said is indented, so none of it can pass for a heading. Control characters are escaped."""
    outcome = rollout.error or f"reward {rollout.reward:g}, {rollout.status}"
    notes = ", ".join([outcome, *["truncated"] * rollout.truncated, *rollout.flags])
    lines = [f"=== {title}, {rollout.task}: {' '.join(notes.split())}"]
    for message in rollout.messages:
        calls = [
            f"{call['function']['name']}({call['function']['arguments']})" for call in message.get("tool_calls") or ()
        ]
        said = "\n".join([*filter(None, [str(message.get("content") or "")]), *calls])
        lines += [f"{message['role']}:", textwrap.indent(said, "    ", lambda _: True)]
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in "\n".join(lines)) + "\n\n"


def _start_wandb(config: Any, folder: Path | None) -> Any:
    try:
        import wandb
    except ImportError:
        raise ValueError("reporting(wandb=...) needs the package. Install it: pip install wandb") from None
    plain = {name: value for name, value in config.to_dict().items() if isinstance(value, Real | str | None)}
    run = wandb.init(**{"dir": folder, "config": plain, "reinit": "create_new", **config.wandb})
    run.define_metric("*", step_metric="step")
    return run
