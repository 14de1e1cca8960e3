"""A learner that stores what it is given, and trains on draws from all that it has stored."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.core.learner.capture.recorder import hand_over
from rl.core.learner.minibatches import ROWS_PER_PASS, Block, Minibatches
from rl.core.learner.targets import TargetLearner
from rl.core.rl_module.rl_module import Columnar, multiply_adds
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.replay import Replay
from rl.data.tensors import to_numpy, to_torch
from rl.ops.losses import masked_mean, td_loss
from rl.ops.schedules import value_at
from rl.ops.seeding import derive_seed
from rl.runtime.threads import threads_for

DEFAULT_ALPHA, DEFAULT_BETA = 0.6, 0.4


def is_prioritized(options: Mapping[str, Any]) -> bool:
    """Whether a `replay_buffer_config` asks for priorities."""
    return "prioritized" in options["type"].lower() if "type" in options else "alpha" in options or "beta" in options


@dataclass
class _Pace:
    rows_owed: float = 0.0
    last_target_update: int = 0


class ReplayLearner(TargetLearner):
    """Each new row earns `training_intensity` rows of training, however the rows are batched.

    Several learners hold the same replay and make the same draws, of which each trains on its share. So they
    compute what one learner would with a batch as large as all of theirs, and a checkpoint fits any number of them.
    """

    takes_whole_batches = True

    def build(self) -> None:
        self.replays: dict[str, Replay] = {}
        self._paces: dict[str, _Pace] = {}
        self._draws = np.random.default_rng(derive_seed(self.config.seed, "replay"))
        self._td_errors = torch.zeros(0)
        self._multiply_adds: dict[str, int] = {}  # Counting them anew would be a twentieth of a small round.
        super().build()

    def train_modules(self, batches: Mapping[str, Batch | None], rows: Mapping[str, int]) -> dict[str, int]:
        size, trained = self.config.train_batch_size_per_learner, {}
        for module_id in rows:
            count = self._store(module_id, batches[module_id])
            if count:
                if module_id not in self._multiply_adds:
                    self._multiply_adds[module_id] = multiply_adds(self.module[module_id])
                self.target(module_id)  # Before the step is looked at, which must see all its networks.
                with threads_for(self._multiply_adds[module_id] * size):
                    self.train_epoch(module_id, Minibatches(self._replayed(module_id, count)), count - 1)
            trained[module_id] = count * size
        return trained

    def draw_noise(self, module: Any, rows: tuple[int, ...], rng: np.random.Generator) -> np.ndarray | None:
        """The random numbers that the loss needs for `rows`, which it gets as the column `noise`."""
        return None

    def critic_losses(
        self, module_id: str, batch: Columnar, predictions: Mapping[str, Tensor], next_values: Tensor
    ) -> list[Tensor]:
        """Each critic's loss against the n-step targets, reported under its key. Their errors become priorities."""
        kind, mask = self.module_configs[module_id].td_error_loss_fn, batch.get(Columns.LOSS_MASK)
        targets = torch.addcmul(batch[Columns.REWARDS], batch[Columns.DISCOUNTS], next_values)
        weights = batch.get(Columns.WEIGHTS)
        losses = {key: td_loss(q, targets, kind, weights, mask) for key, q in predictions.items()}
        if weights is not None or self.is_last_minibatch:
            values = torch.stack(list(predictions.values())).detach()
            errors = (values - targets).abs().mean(0)
        if weights is not None:
            hand_over(self._keep_td_errors, errors if mask is None else (errors * mask).sum(1) / mask.sum(1))
        if self.is_last_minibatch:
            low, high = (values if mask is None else values.where(mask, pad) for pad in (math.inf, -math.inf))
            report = {"qf_mean": masked_mean(values.mean(0), mask), "qf_min": low.min(), "qf_max": high.max(), **losses}
            self.metrics.log_dict({**report, "td_error_mean": masked_mean(errors, mask)}, key=module_id, window=1)
        return list(losses.values())

    def after_optimizer_step(self, module_id: str) -> None:
        config = self.module_configs[module_id]
        if not config.target_network_update_freq:
            self.target(module_id).move(config.tau)

    def remove_module(self, module_id: str) -> None:
        super().remove_module(module_id)
        self.replays.pop(module_id, None)
        self._paces.pop(module_id, None)
        self._multiply_adds.pop(module_id, None)

    def get_state(self) -> dict[str, Any]:
        stored = self.replays if self.config.store_buffer_in_checkpoints and not self.peers.rank else {}
        return {
            **super().get_state(),
            "replays": {key: replay.get_state() for key, replay in stored.items()},
            "paces": {key: asdict(pace) for key, pace in self._paces.items()},
            "draws": self._draws.bit_generator.state,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self.replays, self._paces = {}, {key: _Pace(**pace) for key, pace in state.get("paces", {}).items()}
        for module_id, replay in state.get("replays", {}).items():
            self._replay(module_id).set_state(replay)
        self._draws.bit_generator.state = state.get("draws", self._draws.bit_generator.state)

    def _keep_td_errors(self, errors: Tensor) -> None:
        self._td_errors = errors

    def _replay(self, module_id: str) -> Replay:
        if module_id not in self.replays:
            options = self.module_configs[module_id].replay_buffer_config
            alpha = options.get("alpha", DEFAULT_ALPHA) if is_prioritized(options) else None
            self.replays[module_id] = Replay(int(options["capacity"]), alpha)
        return self.replays[module_id]

    def _store(self, module_id: str, batch: Batch | None) -> int:
        """Add the batch to the replay, and return the number of gradient steps that are due."""
        config, replay, rows = self.module_configs[module_id], self._replay(module_id), len(batch or ())
        pace = self._paces.setdefault(module_id, _Pace())
        # A runner may have died between two learners' reads. Then none keeps the batch, so the replays stay equal.
        total, squares = self.peers.sum(rows, rows**2)
        if batch and total**2 == squares * self.peers.size:
            replay.add(batch)
            earning = min(rows, max(0, replay.rows_added - config.num_steps_sampled_before_learning_starts))
            pace.rows_owed += earning * config.training_intensity
        self.metrics.log_value((module_id, "replay_size"), len(replay), reduce="item")
        count, pace.rows_owed = divmod(pace.rows_owed, self.config.total_train_batch_size)
        return int(count) if len(replay) else 0

    def _replayed(self, module_id: str, count: int) -> Iterator[Block]:
        """`count` minibatches. If the target is due and does not follow every step, it follows after the first."""
        config, target, pace = self.module_configs[module_id], self.target(module_id), self._paces[module_id]
        interval = config.target_network_update_freq
        for block in self._drawn(module_id, count):
            if not interval:
                yield block
                target.updates, pace.last_target_update = target.updates + len(block.sizes), self.timestep
            elif self.timestep - pace.last_target_update >= interval:
                first, *others = block.split_at(1)
                yield first
                target.follow(config.tau)
                pace.last_target_update = self.timestep
                yield from others
            else:
                yield block
        self.metrics.log_value((module_id, "num_target_updates"), target.updates, reduce="item")

    def _drawn(self, module_id: str, count: int) -> Iterator[Block]:
        """Many are drawn and moved to the device at once, unless each needs the last one's priorities."""
        module, config, rng = self.module[module_id], self.module_configs[module_id], self._draws
        replay = self.replays[module_id]
        size, total = self.config.train_batch_size_per_learner, self.config.total_train_batch_size
        length = module.model_config.get("max_seq_len", 20) if module.is_sequence() else None
        beta = value_at(config.replay_buffer_config.get("beta", DEFAULT_BETA), self.timestep)
        fewest, most = np.broadcast_to(config.n_step, 2).tolist()
        one_by_one = is_prioritized(config.replay_buffer_config) or fewest != most
        at_once = 1 if one_by_one else max(1, ROWS_PER_PASS // (total * (length or 1)))
        for done in range(0, count, at_once):
            together = min(at_once, count - done)
            steps, weights = replay.draw(together * total, rng, beta)
            own = np.arange(len(steps)).reshape(together, -1, size)[:, self.peers.rank].ravel()
            n_step = fewest if fewest == most else int(rng.integers(fewest, most + 1))
            columns = replay.transitions(steps[own], n_step, config.gamma, length)
            if weights is not None:
                columns[Columns.WEIGHTS] = weights[own] if length is None else weights[own, None]
            if (noise := self.draw_noise(module, (len(steps), length) if length else steps.shape, rng)) is not None:
                columns[Columns.NOISE] = noise[own]
            rows = columns[Columns.LOSS_MASK].reshape(together, -1).sum(1).tolist() if length else [size] * together
            yield Block(to_torch(columns, self.device), [size] * together, rows)
            if weights is not None:
                replay.update_priorities(steps, to_numpy(self.peers.gather(self._td_errors)))
