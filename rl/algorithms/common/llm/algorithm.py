"""An algorithm that trains one language model, and keeps its own folder of checkpoints and logs."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.common.llm import saved as saved_parts
from rl.algorithms.common.llm.config import LLMConfig
from rl.checkpoint.checkpoint import Checkpoint
from rl.core.learner.learner import STEPS_SAMPLED
from rl.data.batch import Batch
from rl.data.columns import DEFAULT_MODULE_ID
from rl.llm.model import pretrained, shard_files
from rl.llm.model.module import export_model
from rl.run import llm_fitting
from rl.run.llm_run import LLMRun
from rl.run.step_folders import STATE, StepFolders
from rl.training import saving

SHARDS_SCRATCH = ".shards"


class LLMAlgorithm(Algorithm):
    """One `train()` is one step. With a `save_path`, building it resumes from the latest step saved there."""

    config_class = LLMConfig
    _shards: Path | None = None  # Of the checkpoint that is being restored.
    _saved_shards: dict[str, Any] | None = None
    _keeps_own_run = True

    def __init__(self, config: LLMConfig) -> None:
        super().__init__(config.on_disk().planned() if isinstance(config, LLMConfig) else config)

    def setup(self, config: Any) -> None:
        self.folders = StepFolders(config.save_path, config.max_checkpoints) if config.save_path else None
        if latest := self.folders and self.folders.latest():
            saved = saving.open_algorithm(latest / STATE)
            saved_parts.require_same_model(saved, self.config.module_options(), config.save_path)
            self._restore(saved)
        self.training_run = self._open_run(self.config)
        self._exits.callback(self.training_run.close)

    def _open_run(self, config: Any) -> LLMRun:
        return LLMRun(config, self.iteration, save=(lambda _: self.save_step()) if self.folders else None)

    @property
    def finished(self) -> bool:
        """Whether `max_steps` steps have run."""
        return self.config.max_steps is not None and self.iteration >= self.config.max_steps

    def fit(
        self,
        stop: Mapping[str, float] | None = None,
        out: saving.Path | None = None,
        *,
        checkpoints: Mapping[str, Any] | None = None,
        resume: bool | None = None,
        trust: bool = False,
        progress: bool = True,
        history: int | None = None,
    ) -> list[dict[str, Any]]:
        """Train until `max_steps` or a limit of `stop`, and return the result of each step that this call ran.

        The arguments are those of `Algorithm.fit`. `out` replaces `save_path`, and without either nothing is saved.
        """
        limits, wanted = self._checked_for_fit(stop, checkpoints, history)
        if self.config.max_steps is None and not limits:
            raise ValueError("fit() would never end. Set training(max_steps=...), or give it stop=.")
        if changes := llm_fitting.changed_settings(self, out, wanted or {}, resume, progress):
            self.training_run.close()
            self.config = self.config.copy().update_from_dict(changes).copy(copy_frozen=True)
            LLMAlgorithm.setup(self, self.config)
        self.run_folder = self.training_run.folder
        return llm_fitting.fit(self, limits or {}, (wanted or {}).get("best_by"), history)

    def train(self) -> dict[str, Any]:
        if self.finished:
            raise ValueError(f"All max_steps={self.config.max_steps} steps have run. Raise that to go on.")
        result = super().train()
        self.training_run.step(result)
        return result

    def learn(self, batches: Mapping[str, Batch]) -> None:
        """One step's update. Schedules count steps."""
        started, tokens = time.perf_counter(), len(batches[DEFAULT_MODULE_ID])
        self.learner_group.update(batches, timesteps={STEPS_SAMPLED: self.iteration + 1})
        seconds, learners = time.perf_counter() - started, max(1, self.config.num_learners)
        rates = {"tokens_per_s": tokens / seconds, "tokens_per_s_per_learner": tokens / seconds / learners}
        self.metrics.log_dict({"timers": {"learn_s": seconds}, "learners": {DEFAULT_MODULE_ID: rates}}, reduce="item")

    def save_step(self) -> str:
        """Write `global_step_N/` into `save_path` now, and return its path."""
        if self.folders is None:
            raise ValueError("save_step() has no folder. Set checkpointing(save_path=...), or use export(folder).")
        # Tasks may hold a whole data set, a reward model or an open connection, and a rerun brings its own.
        declared = self.config.declared_settings()
        config = self.config.copy().update_from_dict({name: declared[name].default for name in self.config.driver_only})
        self.training_run.flush()
        with self.metrics.log_time(("timers", "save_s")), self.folders.writing(self.iteration) as folder:
            self.export(folder)
            with self._saving_shards(folder / STATE, self.folders.root / SHARDS_SCRATCH):
                saving.save(folder / STATE, config, self._modules, self.get_state())
        return str(self.folders.latest())

    def save_to_path(self, path: str | os.PathLike[str]) -> str:
        """Write a checkpoint into a new folder or over an earlier one. Several learners must all see that folder."""
        path = Path(path).expanduser().resolve()
        with self._saving_shards(path, path.with_name(f".{path.name}{SHARDS_SCRATCH}")):
            return super().save_to_path(path)

    def get_state(self) -> dict[str, Any]:
        if not self._saved_shards:
            return super().get_state() | {saved_parts.FINGERPRINT: self._fingerprint}
        self.learner_group.ask_learners("leave_out_shards")
        state: dict[str, Any] = super().get_state() | {saved_parts.FINGERPRINT: self._fingerprint}
        state["learner_group"]["learner"][saved_parts.SHARDS] = self._saved_shards
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        if self._shards:
            learner = state["learner_group"]["learner"]
            learner[saved_parts.SHARDS]["path"] = str(self._shards)
            for key in learner["optimizers"]:  # Their shapes, to be checked like any weights.
                learner["modules"][key] = shard_files.outlines(self._shards, saved_parts.weights_prefix(key))
        super().set_state(state)

    @property
    def _num_ranks(self) -> int:
        return max(1, int(self.config.num_learners))

    @cached_property
    def _fingerprint(self) -> str | None:
        return pretrained.fingerprint(pretrained.ModelSource.of(self.config.module_options()))

    @contextmanager
    def _saving_shards(self, path: Path, scratch: Path) -> Iterator[None]:
        """Within it, the state names the files in which several learners have saved their parts."""
        if self._num_ranks == 1:
            yield
            return
        try:
            self.learner_group.ask_learners("save_shards", scratch)
            with saved_parts.adding_shards(path, scratch, self._num_ranks) as self._saved_shards:
                yield
        finally:
            self._saved_shards = None
            shutil.rmtree(scratch, ignore_errors=True)

    def _restore(self, saved: Checkpoint) -> None:
        self._shards = saved_parts.checked_shards(saved)
        try:
            super()._restore(saved)
        finally:
            self._shards = None

    def export(self, folder: str | os.PathLike[str]) -> str:
        """Write the model and its tokenizer for `from_pretrained`, with any LoRA adapters merged in."""
        weights, path = self.learner_group.handles[DEFAULT_MODULE_ID], Path(folder).expanduser().resolve()
        export_model(self.config.blueprint(), weights, path, self.env_runner_group.chat.end_ids)
        self.env_runner_group.chat.tokenizer.save_pretrained(path)
        return str(path)
