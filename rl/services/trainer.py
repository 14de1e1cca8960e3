"""GRPO's training loop alone: its batches come from the shared folder, and its weights go there."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rl.algorithms.common.llm.algorithm import SHARDS_SCRATCH
from rl.algorithms.common.llm.learner import TORCHRUN_PLACE
from rl.algorithms.grpo import GRPO, GRPOConfig
from rl.data.batch import Batch
from rl.data.columns import DEFAULT_MODULE_ID
from rl.llm.remote.settings import TrainerSettings
from rl.llm.remote.shared_folder import SharedFolder, wait_until
from rl.llm.rollout.rollout import Rollout, to_batch
from rl.llm.rollout.source import TextSource
from rl.ops.seeding import derive_seed
from rl.run.llm_run import LLMRun
from rl.runtime import Runtime, process_group
from rl.runtime.process_group import GroupPlace
from rl.services.job import Job, without_ray_generators

GENERATED_PROMPT_TOKENS = 16


class Trainer(GRPO):
    """Step N trains on batch N. Batches stay until a checkpoint has them, so a restart sees each exactly once."""

    env_runner_group: Any

    def __init__(self, config: GRPOConfig, settings: TrainerSettings, place: GroupPlace) -> None:
        self._settings, self._place = settings, place
        # The orchestrator may still ask for any version within the lag.
        self._shared = SharedFolder(config.save_path, config.max_lag + 2) if config.save_path else None
        if config.num_gpus_per_learner and place.size > 1:
            process_group.take_local_gpu()
        before = TORCHRUN_PLACE.set(place if place.size > 1 else None)
        try:
            super().__init__(config)
        finally:
            TORCHRUN_PLACE.reset(before)

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> Any:
        if in_evaluation:
            return self.env_runner_group
        if self._settings.generated_batches or self._shared is None:
            return GeneratedBatches(self.config)
        return FolderBatches(self.config, self._shared, self._settings.batch_timeout_s)

    def setup(self, config: Any) -> None:
        super().setup(config)
        self._publish(self.iteration)

    def _open_run(self, config: Any) -> LLMRun:
        """Only the first rank logs."""
        silent = {"save_path": None, "console": False, "wandb": None, "mlflow": None}
        return super()._open_run(config.copy().update_from_dict(silent) if self._place.rank else config)

    def training_step(self) -> None:
        with self.metrics.log_time(("timers", "sample_s")):
            batch = self.env_runner_group.take(self.iteration + 1)
        rank, size, started = self._place.rank, self._place.size, time.perf_counter()
        own = np.searchsorted(batch.offsets, [len(batch) * rank // size, len(batch) * (rank + 1) // size])
        self.learn({DEFAULT_MODULE_ID: batch.segments(*own.tolist())})
        if size > 1:  # `learn` has counted this rank's share.
            rate = len(batch) / (time.perf_counter() - started)
            totals = {"num_module_steps_trained": len(batch), "tokens_per_s": rate}
            totals["tokens_per_s_per_learner"] = rate / size
            self.metrics.log_dict({"learners": {DEFAULT_MODULE_ID: totals}}, reduce="item")
        with self.metrics.log_time(("timers", "broadcast_s")):
            self._publish(self.iteration + 1)

    def end_iteration(self, evaluates: bool) -> dict[str, Any]:
        """The orchestrator validates."""
        return {}

    def save_step(self) -> str:
        if self._place.rank:
            assert self.folders is not None
            self.learner_group.ask_learners(
                "save_shards", self.folders.root / SHARDS_SCRATCH
            )  # The first does the rest.
            return ""
        path = super().save_step()
        if self._shared and not self._settings.keep_batches:
            self._shared.discard_before(self.iteration)
        return path

    @property
    def _num_ranks(self) -> int:
        return max(self._place.size, super()._num_ranks)

    def _publish(self, version: int) -> None:
        if self._shared and not self._place.rank:
            self._shared.publish(self.learner_group.handles[DEFAULT_MODULE_ID], version)


def checked_config(job: Job, place: GroupPlace) -> GRPOConfig:
    config = without_ray_generators(job.grpo())
    if not (config.save_path or job.trainer.generated_batches):
        raise ValueError(
            "There are no batches to train on. Set checkpointing.save_path to the orchestrator's folder, "
            "or trainer.generated_batches=true to run alone."
        )
    if job.trainer.generated_batches and not config.max_steps:
        raise ValueError("With trainer.generated_batches=true, it would never end. Set training.max_steps.")
    if job.trainer.generated_batches and config.save_path:  # Or it would go on with a real run's checkpoint.
        config.save_path = Path(config.save_path) / "generated"
    if place.size > 1 and config.num_learners not in (0, place.size):
        raise ValueError(f"torchrun has started {place.size} ranks, but num_learners is {config.num_learners}.")
    return config.learners(num_learners=0) if place.size > 1 or config.num_learners == 1 else config


class _Batches(TextSource):
    """Its state is the orchestrator's after the last batch, so a checkpoint is the same as an embedded run's."""

    def __init__(self, config: GRPOConfig) -> None:
        super().__init__(config.make_chat())
        self._config, self._state, self._metrics = config, dict[str, Any](), dict[str, Any]()

    def reduce_metrics(self) -> dict[str, Any]:
        return self._metrics

    def get_state(self) -> dict[str, Any]:
        return self._state

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._state, self.env_steps_lifetime = dict(state), state.get("env_steps", 0)


class FolderBatches(_Batches):
    """The batches that the orchestrator writes into the shared folder."""

    def __init__(self, config: GRPOConfig, folder: SharedFolder, timeout_s: float) -> None:
        super().__init__(config)
        self._folder, self._timeout_s = folder, timeout_s

    def take(self, step: int) -> Batch:
        folder, path = self._folder, self._folder.batch_path(step)
        if step < max(folder.steps(), default=0) and not path.exists():
            raise ValueError(f"Batch {step} is next, but only later ones are left. {folder.how_to_start_over()}")
        cure = "Start `rl orchestrate` with this save_path, or set trainer.generated_batches=true to run without one."
        wait_until(path.exists, f"the orchestrator to ship {path}", "trainer.batch_timeout_s", self._timeout_s, cure)
        step_batch = folder.read_batch(step)
        if step_batch.temperature != self._config.temperature:
            raise ValueError(
                f"Batch {step} was sampled at temperature={step_batch.temperature}, and the trainer's is "
                f"{self._config.temperature}. Give both the same env_runners.temperature."
            )
        self._metrics = step_batch.metrics
        self.set_state(step_batch.state)
        return step_batch.batch


class GeneratedBatches(_Batches):
    """Random tokens and advantages, in the numbers of a real step whose replies all reach `max_new_tokens`."""

    def take(self, step: int) -> Batch:
        config, vocabulary, rollouts = self._config, self.chat.vocabulary, []
        rng, count = np.random.default_rng(derive_seed(config.seed or 0, "generated", step)), config.max_new_tokens
        for _ in range(config.prompts_per_batch):
            prompt = rng.integers(vocabulary, size=GENERATED_PROMPT_TOKENS).tolist()
            for advantage in rng.normal(size=config.group_size).tolist():
                rollouts.append(Rollout("generated", advantage=advantage))
                reply = rng.integers(vocabulary, size=count).tolist()
                rollouts[-1].add_turn(prompt, reply, [-math.log(vocabulary)] * count, [step - 1] * count)
        return to_batch(rollouts)
