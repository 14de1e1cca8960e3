"""A language model's run: beside its logs, validations, sample conversations and trackers."""

import errno
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rl.llm.records import files as records
from rl.llm.rollout.rollout import Rollout
from rl.run.console import rewards_text, step_line
from rl.run.folder import refuse_other_kinds
from rl.run.results import LIMITS
from rl.run.run import Result, Run
from rl.run.trackers import Trackers

SAMPLES, VALIDATION, STEP = "samples.txt", "validation", LIMITS["iterations"]


class LLMRun(Run):
    """`step` is the one that the run goes on from. `folder` replaces the config's `save_path`."""

    def __init__(
        self, config: Any, step: int, folder: Path | None = None, save: Callable[[Result], object] | None = None
    ) -> None:
        folder = folder or (Path(config.save_path).expanduser() if config.save_path else None)
        limits = {} if config.max_steps is None else {STEP: config.max_steps}
        self._trackers = Trackers(config)
        self.on_validation: Callable[[Result], None] | None = None
        if folder:
            refuse_other_kinds(folder)
        super().__init__(folder, step, limits, save, config.save_interval, step_key=STEP)
        self._config, self.is_over = config, bool(limits) and step >= config.max_steps
        with self._exits:
            if folder and (folder / VALIDATION).exists():
                self._log_in(folder / VALIDATION, step)
            if folder:
                records.forget_after(folder / records.ROLLOUTS, step)
            self._exits.callback(self._trackers.close)
            if folder:  # Otherwise `fit` may still give it one.
                self._trackers.start(folder)
            self._exits = self._exits.pop_all()
        if step:
            self._print(f"Resuming from step {step} in {folder}.")

    def step(self, result: Result) -> None:
        """Print and record a step's result. An error in printing saves nothing, since a save takes all ranks."""
        self._print(step_line(result, self._config.max_steps))
        own = {key: value for key, value in result.items() if key != "evaluation"}
        self._trackers.log(own, result[STEP])
        self.record(own)

    def validation(self, metrics: dict[str, Any], rollouts: Sequence[Rollout]) -> None:
        """It has a log of its own, because it is drawn at the step that it was of, which training may have passed."""
        step = metrics["version"]
        if self.on_validation:
            self.on_validation(metrics)
        self._print(f"validation at step {step}  {rewards_text(metrics['env_runners'])}")
        if self.folder:
            self._log_in(self.folder / VALIDATION, step).log({STEP: step, "evaluation": metrics})
        self._trackers.log({"evaluation": metrics}, step)
        self.samples(f"validation at step {step}", rollouts)
        if self.folder and self._config.record_interval:
            records.write_rollouts(self.folder / records.ROLLOUTS, records.VALIDATION, step, rollouts)

    def episodes(self, step: int, rollouts: Sequence[Rollout]) -> None:
        """Write a training step's samples, and when that is due, all its episodes."""
        self.samples(f"step {step}", rollouts)
        if self.folder and rollouts and (interval := self._config.record_interval) and step % interval == 0:
            records.write_rollouts(self.folder / records.ROLLOUTS, records.TRAINING, step, rollouts)

    def samples(self, title: str, rollouts: Sequence[Rollout]) -> None:
        """Append each task's best and worst conversations, and some between, to the file for reading."""
        count = self._config.num_samples_logged
        if not (self.folder and count):
            return
        with (self.folder / SAMPLES).open("a", encoding="utf-8", errors="backslashreplace") as file:
            for task in sorted({rollout.task for rollout in rollouts}):
                ranked = sorted((r for r in rollouts if r.task == task), key=lambda r: (r.failed, -r.reward))
                for index in sorted({n * (len(ranked) - 1) // max(count - 1, 1) for n in range(count)}):
                    file.write(conversation_text(title, ranked[index]))

    def _print(self, line: str) -> None:
        try:
            if self._config.console:
                print(line, flush=True)
        except OSError as error:  # The terminal has closed, and the step is still to be saved.
            if error.errno != errno.EIO and not self._stop_requested:
                raise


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
