"""Decides which of a learner's steps are compiled, and takes those steps."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.core.learner.capture import automatic, padding
from rl.core.learner.capture.graph import CannotCapture
from rl.core.learner.capture.program import Program, tensors_of
from rl.core.learner.capture.recorder import hand_over
from rl.core.learner.capture.user_code import find_user_code
from rl.core.learner.capture.watch import Watch
from rl.core.learner.epoch import Epoch
from rl.core.learner.minibatches import Block, Minibatches, take
from rl.core.learner.optimizers import any_not_finite
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns


@dataclass
class _Plan:
    """How a module's steps are taken, for as long as the watch sees no change."""

    watch: Watch
    settings: tuple[Any, ...]
    obstacle: str | None
    programs: dict[Any, Program] = field(default_factory=dict)


class StepCompiler:
    """The path of a step depends only on the config, the code and the saved count of steps, so a run repeats exactly.

    With several learners only the gradients are compiled, since they are averaged before the optimisers step.
    """

    def __init__(self, learner: Any) -> None:
        self._learner = learner
        self._plans: dict[str, _Plan] = {}
        self.steps: Counter[str] = Counter()
        self.compiled: set[str] = set()  # The modules whose latest epoch was.

    def describe(self, module_id: str) -> str:
        """The path that a module's steps take, in words."""
        if obstacle := self._plan(module_id).obstacle:
            return f"eager, because {obstacle}"
        left = self._eager_steps_left(module_id)
        return f"compiled after {left} gradient steps" if left > 0 else "compiled"

    def take_steps(self, module_id: str, minibatches: Iterable[Any], epoch: Epoch) -> Iterable[Any] | None:
        """Train on the minibatches as far as that can be compiled. Returns those that are left, if any."""
        learner = self._learner
        self.compiled.discard(module_id)
        if self._eager_steps_left(module_id) > 0 or self._plan(module_id).obstacle:
            return minibatches
        self.compiled.add(module_id)
        if learner.peers.size > 1:
            return minibatches
        blocks = Minibatches.blocks_of(minibatches)
        for block in blocks:
            count = sum(map(bool, block.rows))  # Empty minibatches come last.
            full, *empty = [block] if count == len(block.rows) else block.split_at(count)
            if not (count and (result := self._run(module_id, full, epoch.reaches_last(count)))):
                return chain(block, chain.from_iterable(blocks))
            epoch.add(count, *result)
            learner.updated[module_id] = full.rows[-1]
            if empty:
                return chain(*empty, chain.from_iterable(blocks))
        return None

    def accumulate_gradients(self, module_id: str, minibatch: Columnar, rows: int) -> bool:
        """For one of several learners, a compiled `Learner.accumulate_gradients`. Returns whether it took place."""
        if self._learner.peers.size == 1 or module_id not in self.compiled:
            return False
        return bool(self._run(module_id, Block.of_one(minibatch, rows), self._learner.is_last_minibatch))

    def count_steps(self, module_id: str, steps: int) -> None:
        self.steps[module_id] += steps

    def forget(self, module_id: str) -> None:
        self._plans.pop(module_id, None)
        self.compiled.discard(module_id)
        del self.steps[module_id]

    def restart(self, steps: Mapping[str, int]) -> None:
        self._plans, self.steps = {}, Counter(steps)

    def _mode(self, module_id: str) -> bool | str:
        return vars(self._learner.module_configs[module_id]).get("compile", False)  # type: ignore[no-any-return]

    def _eager_steps_left(self, module_id: str) -> int:
        return automatic.EAGER_STEPS - self.steps[module_id] if self._mode(module_id) == "auto" else 0

    def _plan(self, module_id: str) -> _Plan:
        learner, plan = self._learner, self._plans.get(module_id)
        settings = learner.module_configs[module_id], *learner.networks(module_id), *learner.optimizers[module_id].values()
        if plan is None or plan.settings != settings or plan.watch.has_changed():
            plan = self._plans[module_id] = _Plan(Watch(*self._parts(module_id)), settings, self._obstacle(module_id))
        return plan

    def _parts(self, module_id: str) -> tuple[Any, list[Any], list[torch.optim.Optimizer]]:
        learner = self._learner
        return learner, learner.networks(module_id), [own.optimizer for own in learner.optimizers[module_id].values()]

    def _obstacle(self, module_id: str) -> str | None:
        learner, mode = self._learner, self._mode(module_id)
        config, module = learner.module_configs[module_id], learner.module[module_id]
        if mode is False:
            return "compile is False"
        for name in "mixed_precision", "torch_compile_learner":
            if getattr(config, name):
                return f"{name} is set"
        if mode == "auto" and learner.device.type != "cpu":
            return "on a GPU only compile=True compiles"
        if mode == "auto" and not automatic.pays(module, _usual_size(config)):
            return "torch's kernels are as fast for this network"
        if (found := find_user_code(*self._parts(module_id))) and mode is True:
            raise _refusal(module_id, found)
        return found

    def _run(self, module_id: str, block: Block, is_last: bool) -> tuple[list[Any], Any] | None:
        """The gradient norms and the number of skipped steps, or None if the block cannot be compiled."""
        learner, plan = self._learner, self._plans[module_id]
        columns, sizes, usual = block.columns, block.sizes, _usual_size(learner.module_configs[module_id])
        if (mask := columns.get(Columns.LOSS_MASK)) is not None and mask.ndim > 1:
            columns = padding.padded_in_time(columns, learner.module[module_id].model_config.get("max_seq_len", 20))
        if min(sizes) == max(sizes) == usual:
            units, real = block.units().reshape(-1, usual), None
        else:
            units, real = padding.padded_units(block.units(), sizes, padding.padded_size(max(sizes), usual))
            columns = padding.with_mask(columns)
        tensors = tensors_of(columns)
        shapes = units.shape[1], real is None, *[(path, own.shape[1:], own.dtype) for path, own in tensors.items()]
        if (program := plan.programs.get(shapes)) is None:
            try:
                program = plan.programs[shapes] = self._compile(module_id, block, columns, units[0], real is not None)
            except CannotCapture as error:
                self._give_up(module_id, error)
                return None
            finally:
                plan.watch = Watch(*self._parts(module_id))  # The first recording makes the optimisers' state.
        result = program.run(list(tensors.values()), units, real)
        program.hand_over()
        if is_last:
            program.report(learner.metrics)
        return result

    def _compile(self, module_id: str, block: Block, columns: Columnar, units: np.ndarray, pads: bool) -> Program:
        """It is recorded on other data than it is checked on, so that a value that was taken for a constant shows."""
        example = take(columns, np.full_like(units, units[0]))
        program = Program(partial(self._step, module_id), example, self._learner.device)
        count = -(-block.sizes[0] // 2) if pads else len(units)
        checked, real = padding.padded_units(units, [count], len(units))
        tensors = list(tensors_of(columns).values())
        program.check(take(block.columns, units[:count]), tensors, checked, real if pads else None)
        return program

    def _step(self, module_id: str, minibatch: Columnar, log: Any, is_last: bool) -> tuple[list[Any], Any]:
        """The learner's own gradient step, which leaves the learner's attributes as they were."""
        learner = self._learner
        module, parameters = learner.module[module_id], learner.trained_parameters(module_id)
        kept, was_training = (learner.metrics, learner.is_last_minibatch), module.training
        learner.metrics, learner.is_last_minibatch = log, is_last
        module.train()
        attributes = [(part, dict(vars(part))) for part in (learner, *module.modules())]
        try:
            _clear_gradients(parameters)
            learner.accumulate_gradients(module_id, minibatch)
            if learner.peers.size > 1:
                norms = [managed.clip(None, "") for managed in learner.optimizers[module_id].values()]
                for parameter in parameters:
                    if parameter.grad is not None:
                        hand_over(partial(setattr, parameter, "grad"), parameter.grad)
            else:
                norms = learner.step_optimizers(module_id, parameters, len(next(iter(tensors_of(minibatch).values()))))
                learner.after_optimizer_step(module_id)
        finally:
            assigned = [name for part, before in attributes for name in _put_back(part, before)]
            learner.metrics, learner.is_last_minibatch = kept
            module.train(was_training)
            _clear_gradients(parameters)
        if assigned:
            raise CannotCapture(f"it assigns {assigned[0]}. Keep what changes in a tensor, and change that in place")
        return norms, any_not_finite(norms)

    def _give_up(self, module_id: str, error: CannotCapture) -> None:
        if self._mode(module_id) is True:
            raise _refusal(module_id, str(error)) from error
        self._plans[module_id].obstacle = str(error)
        self.compiled.discard(module_id)
        warnings.warn(f"The gradient step of {module_id!r} is not compiled, because {error}.", stacklevel=2)


def _usual_size(config: Any) -> int:
    return int(vars(config).get("minibatch_size") or config.train_batch_size_per_learner)


def _clear_gradients(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        parameter.grad = None


def _put_back(part: Any, before: dict[str, Any]) -> list[str]:
    """Undo assignments to its attributes, and name them."""
    names = [name for name, member in vars(part).items() if name not in before or before[name] is not member]
    vars(part).clear()
    vars(part).update(before)
    return [f"{type(part).__name__}.{name}" for name in names]


def _refusal(module_id: str, cause: str) -> ValueError:
    return ValueError(
        f"compile=True cannot capture the gradient step of {module_id!r}, because {cause}. "
        "With compile='auto', such a step runs eagerly."
    )
