"""A learner that stores what it is given, and trains on draws from all that it has stored."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.core.learner.capture.recorder import hand_over
from rl.core.learner.learner import Learner
from rl.core.learner.minibatches import ROWS_PER_PASS, Block, DeviceBatch, Minibatches
from rl.core.learner.norms import Norm, any_not_finite
from rl.core.learner.return_scale import ReturnScale
from rl.core.learner.settings import Settings
from rl.core.learner.targets import TargetLearner
from rl.core.rl_module.rl_module import Columnar, multiply_adds
from rl.core.rl_module.spec import Blueprint
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.hindsight import HindsightReplay
from rl.data.replay import INPUTS, Replay
from rl.data.tensors import to_numpy, to_torch
from rl.env.goals import GoalJudge, require_goals
from rl.ops.losses import masked_mean, td_loss
from rl.ops.schedules import value_at
from rl.ops.seeding import derive_seed
from rl.ops.values import expected, project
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
    goal_judge: GoalJudge | None = None  # The algorithm gives it one if a module has a `hindsight_ratio`.

    def build(self) -> None:
        for name in "minibatches", "num_minibatches", "should_stop_epochs", "columns_to_standardize":
            if self._overrides(name):
                raise TypeError(
                    f"{type(self).__name__} defines {name}, which a learner with a replay never calls. Change what is "
                    "drawn in prepare_draw, or how it is drawn in make_replay."
                )
        if self.standardized_columns:
            raise TypeError("A learner with a replay has no standardized_columns. Standardise them in prepare_draw.")
        self.replays: dict[str, Replay] = {}
        # By module, the gradient steps before the running one. A compiled step can read a tensor as it changes.
        self.gradient_steps: dict[str, Tensor] = {}
        self._paces: dict[str, _Pace] = {}
        self._scales: dict[str, ReturnScale] = {}
        self._draws = np.random.default_rng(derive_seed(self.config.seed, "replay"))
        self._td_errors = torch.zeros(0)
        self._multiply_adds: dict[str, int] = {}  # Counting them anew would be a twentieth of a small round.
        super().build()

    def add_module(self, module_id: str, blueprint: Blueprint, config: Settings) -> None:
        super().add_module(module_id, blueprint, config)
        module = self.module[module_id]
        if not self.optimizers[module_id]:
            return
        if config.burn_in_len and not module.is_stateful():
            raise ValueError(
                f"burn_in_len warms up a recurrent state, and {module_id!r} has none. Set use_lstm, or drop it."
            )
        if config.hindsight_ratio:
            require_goals(module.observation_space)
            if module.is_sequence():
                raise ValueError(
                    "hindsight_ratio changes the goal that a recurrent state was built on. Drop one of them."
                )
        if self.counts_gradient_steps(config):
            self.gradient_steps[module_id] = torch.zeros((), dtype=torch.int64, device=self.device)

    def train_modules(self, batches: Mapping[str, Batch | None], rows: Mapping[str, int]) -> dict[str, int]:
        size, trained = self.config.train_batch_size_per_learner, {}
        for module_id in rows:
            count = self._steps_due(module_id, batches[module_id])
            if count:
                if module_id not in self._multiply_adds:
                    self._multiply_adds[module_id] = multiply_adds(self.module[module_id])
                self.target(module_id)  # Before the step is looked at, which must see all its networks.
                if module_id in self.gradient_steps:
                    self.gradient_steps[module_id].fill_(self.compiler.steps[module_id])
                with threads_for(self._multiply_adds[module_id] * size):
                    self.train_epoch(module_id, Minibatches(self._replayed(module_id, count)), count - 1)
            trained[module_id] = count * size
        return trained

    def make_replay(self, module_id: str, config: Any) -> Replay:
        """A module's empty replay. Return a subclass of `rl.Replay` to store or draw in a way of your own."""
        options = config.replay_buffer_config
        sizes = int(options["capacity"]), options.get("alpha", DEFAULT_ALPHA) if is_prioritized(options) else None
        if not config.hindsight_ratio:
            return Replay(*sizes)
        if self.goal_judge is None:
            raise ValueError("hindsight_ratio needs the env's compute_reward. Set it in the config of an algorithm.")
        return HindsightReplay(*sizes, self.goal_judge, config.hindsight_ratio, config.hindsight_goal == "final")

    def store(self, module_id: str, batch: Batch) -> None:
        """Add a batch to a module's replay, with the columns of `prepare_batch`. It earns no gradient steps."""
        module, config, extras = self.module[module_id], self.module_configs[module_id], {}
        if self._overrides("prepare_batch"):
            data = DeviceBatch(batch, module, self.device)
            extras = to_numpy(self.prepare_batch(module_id=module_id, config=config, batch=batch, data=data))
            replaced = {
                name: extras.pop(name) for name in (*INPUTS, Columns.ACTIONS, Columns.REWARDS) if name in extras
            }
            batch = copy.copy(batch)
            batch.columns = batch.columns | replaced
        self._replay(module_id).add(batch, extras | self._derived_columns(module_id, batch))
        if config.scale_returns_to:
            self._scales.setdefault(module_id, ReturnScale()).add(batch, config.gamma)

    def prepare_draw(self, *, module_id: str, config: Any, batch: Columnar) -> Columnar:
        """Columns to add to the drawn tensors, or to replace, such as `rewards` with a bonus. It is not compiled.

        `batch` holds the rows of several minibatches, which are trained on next.
        """
        return {}

    def draw_noise(self, module_id: str, rows: tuple[int, ...], rng: np.random.Generator) -> np.ndarray | None:
        """The random numbers that the loss needs for `rows`, which it gets as the column `noise`."""
        return None

    def optimizer_intervals(self, config: Any) -> Mapping[str, int]:
        """The optimisers that step only once in so many gradient steps, by name."""
        return {}

    def counts_gradient_steps(self, config: Any) -> bool:
        """Whether a step reads `self.gradient_steps[module_id]`, which is kept only then."""
        return bool(self.optimizer_intervals(config))

    def training_intensity(self, config: Any) -> float:
        """The rows of training that a new row earns."""
        return config.training_intensity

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
            self._note_errors(module_id, batch, values, (values - targets).abs().mean(0), losses)
        return list(losses.values())

    def distribution_losses(
        self,
        module_id: str,
        batch: Columnar,
        logits: Mapping[str, Tensor],
        atoms: Tensor,
        next_values: Tensor,
        next_probs: Tensor,
    ) -> list[Tensor]:
        """The same for critics' `logits` over `atoms`. `next_probs` are the chances of `next_values`."""
        mask, weights = batch.get(Columns.LOSS_MASK), batch.get(Columns.WEIGHTS)
        returns = batch[Columns.REWARDS].unsqueeze(-1) + batch[Columns.DISCOUNTS].unsqueeze(-1) * next_values
        targets = project(returns, next_probs, atoms)
        errors = {key: -(targets * own.log_softmax(-1)).sum(-1) for key, own in logits.items()}
        losses = {key: masked_mean(own if weights is None else own * weights, mask) for key, own in errors.items()}
        if weights is not None or self.is_last_minibatch:
            values = expected(torch.stack(list(logits.values())).detach(), atoms)
            self._note_errors(module_id, batch, values, torch.stack(list(errors.values())).detach().mean(0), losses)
        return list(losses.values())

    def clip_and_step(self, module_id: str) -> list[Norm]:
        config, optimizers = self.module_configs[module_id], self.optimizers[module_id]
        if not (intervals := self.optimizer_intervals(config)):
            return super().clip_and_step(module_id)
        norms = [managed.clip(config.grad_clip, config.grad_clip_by) for managed in optimizers.values()]
        skip, steps = any_not_finite(norms), self.gradient_steps[module_id]
        for name, managed in optimizers.items():
            managed.step((steps % intervals[name] != 0) | skip if name in intervals else skip)
        return norms

    def after_optimizer_step(self, module_id: str) -> None:
        config = self.module_configs[module_id]
        if not config.target_network_update_freq:
            self.target(module_id).move(config.tau)
        if module_id in self.gradient_steps:
            self.gradient_steps[module_id].add_(1)

    def remove_module(self, module_id: str) -> None:
        super().remove_module(module_id)
        for by_module in self.replays, self.gradient_steps, self._paces, self._scales, self._multiply_adds:
            by_module.pop(module_id, None)

    def get_state(self) -> dict[str, Any]:
        stored = self.replays if self.config.store_buffer_in_checkpoints and not self.peers.rank else {}
        return {
            **super().get_state(),
            "replays": {key: replay.get_state() for key, replay in stored.items()},
            "paces": {key: asdict(pace) for key, pace in self._paces.items()},
            "return_scales": {key: asdict(scale) for key, scale in self._scales.items()},
            "draws": self._draws.bit_generator.state,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self.replays, self._paces = {}, {key: _Pace(**pace) for key, pace in state.get("paces", {}).items()}
        self._scales = {key: ReturnScale(**copy.deepcopy(own)) for key, own in state.get("return_scales", {}).items()}
        for module_id, replay in state.get("replays", {}).items():
            self._replay(module_id).set_state(replay)
        self._draws.bit_generator.state = state.get("draws", self._draws.bit_generator.state)

    def _derived_columns(self, module_id: str, batch: Batch) -> dict[str, np.ndarray]:
        """What a built-in loss needs stored with the rows. `prepare_batch` is left to users."""
        return {}

    def _overrides(self, hook: str) -> bool:
        return getattr(getattr(self, hook), "__func__", None) is not getattr(Learner, hook)

    def _note_errors(
        self, module_id: str, batch: Columnar, values: Tensor, errors: Tensor, losses: Mapping[str, Tensor]
    ) -> None:
        """`values` are by critic."""
        mask = batch.get(Columns.LOSS_MASK)
        if Columns.WEIGHTS in batch:
            per_draw = (errors * mask).sum(1) / mask.sum(1) if mask is not None and mask.ndim > 1 else errors
            hand_over(self._keep_td_errors, per_draw)
        if self.is_last_minibatch:
            low, high = (values if mask is None else values.where(mask, pad) for pad in (math.inf, -math.inf))
            report = {"qf_mean": masked_mean(values.mean(0), mask), "qf_min": low.min(), "qf_max": high.max(), **losses}
            self.metrics.log_dict({**report, "td_error_mean": masked_mean(errors, mask)}, key=module_id, window=1)

    def _keep_td_errors(self, errors: Tensor) -> None:
        self._td_errors = errors

    def _replay(self, module_id: str) -> Replay:
        if module_id not in self.replays:
            self.replays[module_id] = self.make_replay(module_id, self.module_configs[module_id])
        return self.replays[module_id]

    def _steps_due(self, module_id: str, batch: Batch | None) -> int:
        """Add the batch to the replay, and return the number of gradient steps that are due."""
        config, replay, rows = self.module_configs[module_id], self._replay(module_id), len(batch or ())
        pace = self._paces.setdefault(module_id, _Pace())
        # A runner may have died between two learners' reads. Then none keeps the batch, so the replays stay equal.
        total, squares = self.peers.sum(rows, rows**2)
        if batch and total**2 == squares * self.peers.size:
            self.store(module_id, batch)
            earning = min(rows, max(0, replay.rows_added - config.num_steps_sampled_before_learning_starts))
            pace.rows_owed += earning * self.training_intensity(config)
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
        length = module.model_config.get("max_seq_len", 20) + config.burn_in_len if module.is_sequence() else None
        beta = value_at(config.replay_buffer_config.get("beta", DEFAULT_BETA), self.timestep)
        fewest, most = np.broadcast_to(config.n_step, 2).tolist()
        one_by_one = is_prioritized(config.replay_buffer_config) or fewest != most
        at_once = 1 if one_by_one else max(1, ROWS_PER_PASS // (total * (length or 1)))
        for done in range(0, count, at_once):
            together = min(at_once, count - done)
            steps, weights = replay.draw(together * total, rng, beta)
            own = np.arange(len(steps)).reshape(together, -1, size)[:, self.peers.rank].ravel()
            n_step = fewest if fewest == most else int(rng.integers(fewest, most + 1))
            columns = replay.transitions(steps[own], n_step, config.gamma, length, rng)
            if config.burn_in_len:
                columns[Columns.LOSS_MASK] = _after_burn_in(columns, module.get_initial_state(), config.burn_in_len)
            if weights is not None:
                columns[Columns.WEIGHTS] = weights[own] if length is None else weights[own, None]
            if (noise := self.draw_noise(module_id, (len(steps), length) if length else steps.shape, rng)) is not None:
                columns[Columns.NOISE] = noise[own]
            rows = columns[Columns.LOSS_MASK].reshape(together, -1).sum(1).tolist() if length else [size] * together
            batch = to_torch(columns, self.device)
            batch |= self.prepare_draw(module_id=module_id, config=config, batch=batch)
            if config.scale_returns_to and (largest := self._scales.get(module_id, ReturnScale()).largest):
                batch[Columns.REWARDS] = batch[Columns.REWARDS] * (config.scale_returns_to / largest)
            yield Block(batch, [size] * together, rows)
            if weights is not None:
                replay.update_priorities(steps, to_numpy(self.peers.gather(self._td_errors)))


def _after_burn_in(columns: Columnar, initial_state: tree.Tree, burn_in: int) -> np.ndarray:
    """The loss mask without the steps that only refresh a stored state (Kapturowski et al. 2019).

    An episode's first state is never stale, so its sequence needs none. Every sequence keeps its last step.
    """
    mask = columns[Columns.LOSS_MASK]
    differs = tree.tree_map(np.not_equal, columns[Columns.STATE_IN], to_numpy(initial_state))
    is_stale = np.any([own.reshape(len(mask), -1).any(1) for _, own in tree.leaves(differs)], 0)
    return mask & (np.arange(mask.shape[1]) >= np.minimum(is_stale * burn_in, mask.sum(1) - 1)[:, None])
