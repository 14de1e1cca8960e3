"""One module on one runner: it acts, and its decisions are recorded."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from rl.core.rl_module.actor import Actor, Memory
from rl.core.rl_module.rl_module import Columnar, multiply_adds
from rl.core.rl_module.spec import Blueprint
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.device_array import DeviceArray
from rl.data.recorder import Recorder
from rl.data.samples import Part, Samples
from rl.data.tree import Tree
from rl.env.registry import env_name
from rl.errors import BadEnvData
from rl.runtime import Ref
from rl.weights import WeightsHandle


class ModuleSampler:
    def __init__(self, module_id: str, blueprint: Blueprint, seed: int, device: torch.device | str = "cpu") -> None:
        self.module_id = module_id
        self.actor, self.recorder = Actor(blueprint, seed, device), Recorder()
        self.cost = multiply_adds(self.actor.module)
        self.version = 0
        self._versions: dict[int, np.ndarray] = {}  # The column of versions, by its length.

    def load(self, handle: WeightsHandle) -> None:
        handle.load(self.actor.module)
        self.version, self._versions = handle.version, {}

    def act(self, streams: Any, inputs: Columnar, memory: Memory, t: Any, infos: Any, live: Any = slice(None)) -> Tree:
        """Decide, record, and return the actions for the env. `infos` is recorded unless it is None."""
        columns, actions = self.actor.act(inputs, memory, live)
        if (versions := self._versions.get(count := len(streams))) is None:
            versions = self._versions[count] = np.array([self.version] * count)
        columns[Columns.T], columns[Columns.WEIGHTS_VERSION] = t, versions
        if infos is not None:
            columns[Columns.INFOS] = tree.objects([dict(info) for info in infos])
        self.recorder.add_rows(streams, columns)
        return actions

    def deliver(self, batch: Batch, into: Samples, share: Callable[[Any], Ref]) -> None:
        """Complete a batch for training, and add it to `into` with what each connector has to report."""
        columns = batch.columns
        if Columns.ACTION_DIST_INPUTS in columns and Columns.ACTION_LOGP not in columns:
            columns[Columns.ACTION_LOGP] = self.actor.log_probs(columns)
        if self.actor.connectors:
            found = {i: connector.finish_fragment(batch) for i, connector in enumerate(self.actor.connectors)}
            if statistics := {i: own for i, own in found.items() if own is not None}:
                into.statistics[self.module_id] = [statistics]
        into.parts[self.module_id] = [Part(share(batch), 0, len(batch))]

    def get_state(self) -> dict[str, Any]:
        """All but the weights, which the learners have."""
        return {
            "random": self.actor.rng.bit_generator.state,
            "recorder": self.recorder.get_state(),
            "connectors": [(type(own).__name__, own.get_runner_state()) for own in self.actor.connectors],
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.actor.rng.bit_generator.state = state["random"]
        self.recorder.set_state(state["recorder"])
        for connector, (name, own) in zip(self.actor.connectors, state["connectors"], strict=True):
            if name != type(connector).__name__:
                raise ValueError(f"{name} has been replaced by {type(connector).__name__}")
            connector.set_runner_state(own)


def clip_rewards(batch: Batch, limit: bool | float) -> None:
    rewards = batch[Columns.REWARDS]
    batch[Columns.REWARDS] = np.sign(rewards) if limit is True else rewards.clip(-float(limit), float(limit))


def require_finite(batch: Batch, env: Any) -> None:
    columns = batch.columns
    returned = (
        columns[Columns.OBS],
        columns[Columns.REWARDS],
        columns.get(Columns.ENV_STATE, ()),
        batch.last[Columns.OBS],
    )
    if _is_finite(returned):
        return
    from_env = {name: batch[name] for name in (Columns.OBS, Columns.REWARDS, Columns.ENV_STATE) if name in batch}
    last = tree.take(batch.last[Columns.OBS], ~batch.terminated)
    for field, values in tree.leaves({**from_env, "final obs": last}):
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise BadEnvData(
                f"The env {env_name(env)} returned {values[~np.isfinite(values)][0]} in {field!r}. Nothing was trained "
                "on it. Make the env, or its connectors, return finite numbers."
            )
    # What is left came with a termination. Its value counts as 0, but 0 times NaN is NaN.
    for segment in np.flatnonzero(batch.terminated).tolist():
        if not _is_finite(tree.take(batch.last[Columns.OBS], [segment])):
            own = tree.take(batch[Columns.OBS], batch.ends[[segment]])
            batch.last[Columns.OBS] = tree.replace(batch.last[Columns.OBS], [segment], own)


def _is_finite(values: Tree) -> bool:
    if isinstance(values, np.ndarray):
        return values.dtype.kind != "f" or 0 not in np.isfinite(values).tobytes()  # Far quicker than all() on few.
    if isinstance(values, DeviceArray):
        return bool(values.tensor.isfinite().all())
    return all(map(_is_finite, values.values() if isinstance(values, dict) else values))
