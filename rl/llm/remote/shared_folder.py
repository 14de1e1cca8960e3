"""The folder through which batches go to the trainer, and weights come back. Nothing in it is a pickle."""

import json
import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from rl.checkpoint import durable
from rl.core.rl_module.spec import Blueprint
from rl.data.batch import Batch
from rl.data.columns import DEFAULT_MODULE_ID
from rl.llm.generation.engine import Weights
from rl.llm.tasks import main_thread
from rl.weights import MissingWeights, WeightsHandle, WeightStore
from rl.weights.folder import FolderTransport

logger = logging.getLogger(__name__)
POLL_S, QUIET_S, REMINDER_S = 0.02, 5.0, 60.0
_SEGMENTS, _NOTES = ("offsets", "episode_ids"), ("metrics", "state", "temperature")


@dataclass(frozen=True)
class StepBatch:
    """A step's batch, its rollouts' metrics, and the `state` from which an orchestrator goes on after it."""

    batch: Batch
    metrics: dict[str, Any]
    state: dict[str, Any]
    temperature: float


@dataclass(frozen=True)
class AsLoaded:
    """Version 0, which nobody publishes."""

    blueprint: Blueprint

    def load(self, into: Mapping[str, Tensor]) -> None:
        for name, value in self.blueprint.build().state_dict().items():
            into[name].copy_(value)


class SharedFolder:
    """Steps count from 1, and version N has had N steps. A batch or a version appears whole, by one rename."""

    def __init__(self, root: str | os.PathLike[str], keep_versions: int = 2) -> None:
        self.root = Path(root).expanduser().resolve()
        if self.root.is_file():
            raise ValueError(f"save_path={str(root)!r} is a file. Give a folder.")
        self.batches = self.root / "batches"
        self._store = WeightStore(FolderTransport(self.root / "weights"), keep=keep_versions)

    def batch_path(self, step: int) -> Path:
        return self.batches / f"step_{step}.safetensors"

    def steps(self) -> list[int]:
        """Of the batches that are there, oldest first."""
        found = (re.fullmatch(r"step_([0-9]+)", path.stem) for path in self.batches.glob("step_*.safetensors"))
        return sorted(int(match[1]) for match in found if match)

    def write_batch(self, step: int, step_batch: StepBatch) -> None:
        arrays = {**step_batch.batch.columns, **{name: getattr(step_batch.batch, name) for name in _SEGMENTS}}
        notes = {name: json.dumps(getattr(step_batch, name)) for name in _NOTES}
        self.batches.mkdir(parents=True, exist_ok=True)
        content = save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, notes)
        durable.replace_file(self.batch_path(step), content)

    def read_batch(self, step: int) -> StepBatch:
        try:
            with safe_open(self.batch_path(step), "numpy") as file:
                arrays, notes = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
            segments = {name: arrays.pop(name) for name in _SEGMENTS}
            return StepBatch(Batch(arrays, **segments), **{name: json.loads(notes[name]) for name in _NOTES})
        except (SafetensorError, ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self.batch_path(step)} is damaged ({error}). {self.how_to_start_over()}") from error

    def discard_before(self, step: int) -> None:
        for old in self.steps():
            if old < step:
                self.batch_path(old).unlink()

    def how_to_start_over(self) -> str:
        return f"To go on from the last checkpoint, stop the services and delete batches/ and weights/ in {self.root}."

    def versions(self) -> list[int]:
        """Those that can be loaded, oldest first."""
        return [0, *self._store.versions(DEFAULT_MODULE_ID)]

    def publish(self, weights: WeightsHandle, version: int) -> None:
        """A trainer that is repeating steps after a restart finds them published, and no version ever changes."""
        if version > self.versions()[-1]:
            self._store.put_packed(DEFAULT_MODULE_ID, weights.packed, version)

    def weights(self, version: int, blueprint: Blueprint) -> Weights:
        if version not in (known := self.versions()):
            raise MissingWeights(f"There is no version {version} in {self.root}. It has {known}.")
        return self._store.handle(DEFAULT_MODULE_ID, version) if version else AsLoaded(blueprint)


def wait_until(ready: Callable[[], Any], what: str, setting: str, timeout_s: float, cure: str) -> None:
    """Poll. A wait that lasts says what it is for, and at the deadline it raises."""
    started, next_notice = time.monotonic(), min(QUIET_S, timeout_s / 2)
    while not ready():
        waited = time.monotonic() - started
        if waited >= next_notice:
            logger.warning("Waiting for %s, for up to %s=%g seconds.", what, setting, timeout_s)
            next_notice += REMINDER_S
        if waited >= timeout_s:
            raise TimeoutError(f"Gave up waiting for {what} after {setting}={timeout_s:g} seconds. {cure}")
        main_thread.serve(POLL_S)
