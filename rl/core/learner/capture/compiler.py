"""Decides which of a learner's steps are compiled, and takes those steps."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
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
from rl.core.learner.capture.reads import Reads
from rl.core.learner.capture.recorder import hand_over
from rl.core.learner.capture.user_code import find_user_code, has_users_class
from rl.core.learner.capture.watch import Watch, attribute_tables
from rl.core.learner.epoch import Epoch
from rl.core.learner.minibatches import Block, Minibatches, take
from rl.core.learner.norms import any_not_finite
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns

# An attribute that changes more often than this, within so many gradient steps, is not worth compiling again for.
MOST_CHANGES, WITHIN_STEPS = 3, 10_000
_USE_CHANGING = "each value takes a compilation. Read it with rl.changing(lambda: ...), or change a tensor in place"
_USE_A_TENSOR = "Keep what changes in a tensor, and change that in place"


@dataclass
class _Plan:
    """How a module's steps are taken, for as long as the watch sees no change."""

    watch: Watch
    settings: tuple[Any, ...]
    obstacle: str | None
    reads: Reads | None  # Of the user's code, if there is any.
    module_ids: list[str]
    changes: list[tuple[int, str]]  # The gradient steps at which earlier plans ended, and the attributes to blame.
    programs: dict[Any, Program] = field(default_factory=dict)
    has_given_up: bool = False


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
        if obstacle := self._obstacle(module_id):
            return f"eager, because {obstacle}"
        left = self._eager_steps_left(module_id)
        return f"compiled after {left} gradient steps" if left > 0 else "compiled"

    def take_steps(self, module_id: str, minibatches: Iterable[Any], epoch: Epoch) -> Iterable[Any] | None:
        """Train on the minibatches as far as that can be compiled. Returns those that are left, if any."""
        learner = self._learner
        self.compiled.discard(module_id)
        if self._eager_steps_left(module_id) > 0 or self._obstacle(module_id):
            return minibatches
        self.compiled.add(module_id)
        if learner.peers.size > 1:
            return minibatches
        blocks = Minibatches.blocks_of(minibatches)
        for block in blocks:
            count = sum(map(bool, block.rows))  # Empty minibatches come last.
            full, *empty = block.split_at(count) if 0 < count < len(block.rows) else [block]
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
        return vars(self._learner.module_configs[module_id]).get("compile", False)

    def _eager_steps_left(self, module_id: str) -> int:
        return automatic.EAGER_STEPS - self.steps[module_id] if self._mode(module_id) == "auto" else 0

    def _obstacle(self, module_id: str) -> str | None:
        """What keeps a module's steps eager. The config is asked first, so that such a module is not even watched."""
        learner, mode = self._learner, self._mode(module_id)
        if mode is False:
            return "compile is False"
        for name in "mixed_precision", "torch_compile_learner":
            if getattr(learner.module_configs[module_id], name):
                return _allowed(mode, module_id, f"{name} is set")
        if mode == "auto" and learner.device.type != "cpu":
            return "on a GPU only compile=True compiles"
        return self._plan(module_id).obstacle

    def _plan(self, module_id: str) -> _Plan:
        learner, plan = self._learner, self._plans.get(module_id)
        optimizers = learner.optimizers[module_id].values()
        settings = learner.module_configs[module_id], *learner.networks(module_id), *optimizers
        if plan is None or plan.settings != settings:
            return self._new_plan(module_id, settings, [])
        if plan.has_given_up:
            return plan
        read = plan.reads.changed() if plan.reads else None
        if not (read or plan.watch.has_changed()):
            return plan
        now = self.steps[module_id]
        changes = [(step, name) for step, name in plan.changes if now - step < WITHIN_STEPS]
        if plan.programs and plan.module_ids == list(learner.module) and (name := read or plan.watch.assigned()):
            changes.append((now, name))
            if sum(name == other for _, other in changes) > MOST_CHANGES:
                self._give_up(module_id, CannotCapture(f"{name} keeps changing, and {_USE_CHANGING}"))
                return plan
        return self._new_plan(module_id, settings, changes)

    def _new_plan(self, module_id: str, settings: tuple[Any, ...], changes: list[tuple[int, str]]) -> _Plan:
        learner, networks, steppers = self._parts(module_id)
        mode, size = self._mode(module_id), _usual_size(learner.module_configs[module_id])
        obstacle = _allowed(mode, module_id, find_user_code(learner, networks, steppers))
        if not obstacle and mode == "auto" and not automatic.pays(learner.module[module_id], size):
            obstacle = "torch's kernels are as fast for this network"
        reads = Reads() if not obstacle and has_users_class(learner, networks) else None
        watch = Watch(learner, networks, steppers)
        self._plans[module_id] = _Plan(watch, settings, obstacle, reads, list(learner.module), changes)
        return self._plans[module_id]

    def _parts(self, module_id: str) -> tuple[Any, list[Any], list[torch.optim.Optimizer]]:
        learner = self._learner
        return learner, learner.networks(module_id), [own.optimizer for own in learner.optimizers[module_id].values()]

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
        key = shapes, torch.get_num_threads()  # The order of a sum may depend on the threads.
        if (program := plan.programs.get(key)) is None or not program.is_checked:
            try:
                program = plan.programs[key] = program or self._compile(module_id, columns, units[0])
                self._check(plan, program, block, columns, units[0], real is not None)
            except CannotCapture as error:
                plan.programs.pop(key, None)
                self._give_up(module_id, error)
                return None
            finally:
                plan.watch = Watch(*self._parts(module_id))  # The first recording makes the optimisers' state.
        result = program.run(list(tensors.values()), units, real)
        program.hand_over()
        if is_last:
            program.report(learner.metrics)
        return result

    def _compile(self, module_id: str, columns: Columnar, units: np.ndarray) -> Program:
        """It is recorded on other data than it is checked on, so that a value that was taken for a constant shows."""
        example = take(columns, np.full_like(units, units[0]))
        program = Program(partial(self._step, module_id), example, self._learner.device)
        if reads := self._plans[module_id].reads:
            reads.remember()
        return program

    def _check(
        self, plan: _Plan, program: Program, block: Block, columns: Columnar, units: np.ndarray, pads: bool
    ) -> None:
        count = -(-block.sizes[0] // 2) if pads else len(units)
        checked, real = padding.padded_units(units, [count], len(units))
        tensors = list(tensors_of(columns).values())
        if plan.reads:
            program.check_repeats(take(columns, units))
            if name := plan.reads.changed():
                raise CannotCapture(f"it changes {name}. {_USE_A_TENSOR}")
            if pads:
                program.check_ignores_padding(tensors, [checked, units[None]], real)
        program.check(take(block.columns, units[:count]), tensors, checked, real if pads else None)
        if plan.reads:
            plan.reads.remember()  # A minibatch that is not the last may have run other functions.

    def _step(self, module_id: str, minibatch: Columnar, log: Any, is_last: bool) -> tuple[list[Any], Any]:
        """The learner's own gradient step, which leaves the learner's attributes as they were."""
        learner = self._learner
        module, parameters = learner.module[module_id], learner.trained_parameters(module_id)
        kept, was_training = (learner.metrics, learner.is_last_minibatch), module.training
        learner.metrics, learner.is_last_minibatch = log, is_last
        module.train()
        reads, parts = self._plans[module_id].reads, [learner, *module.modules()]
        attributes = [(type(part), table, dict(table)) for part in parts for table in attribute_tables(part)]
        try:
            _clear_gradients(parameters)
            with reads.noting() if reads else nullcontext():
                norms = self._take_step(module_id, minibatch, parameters)
        finally:
            assigned = [f"{cls.__name__}.{name}" for cls, *tables in attributes for name in _put_back(*tables)]
            learner.metrics, learner.is_last_minibatch = kept
            module.train(was_training)
            _clear_gradients(parameters)
        if assigned:
            raise CannotCapture(f"it assigns {assigned[0]}. {_USE_A_TENSOR}")
        return norms, any_not_finite(norms)

    def _take_step(self, module_id: str, minibatch: Columnar, parameters: list[Tensor]) -> list[Any]:
        learner = self._learner
        learner.accumulate_gradients(module_id, minibatch)
        if learner.peers.size > 1:
            for parameter in parameters:
                if parameter.grad is not None:
                    hand_over(partial(setattr, parameter, "grad"), parameter.grad)
            return [managed.clip(None, "") for managed in learner.optimizers[module_id].values()]
        norms = learner.step_optimizers(module_id, parameters, len(next(iter(tensors_of(minibatch).values()))))
        learner.after_optimizer_step(module_id)
        return list(norms)

    def _give_up(self, module_id: str, error: CannotCapture) -> None:
        """For good, unless the module gets another config or optimiser: each attempt takes time, and would warn."""
        if self._mode(module_id) is True:
            raise _refusal(module_id, str(error)) from error
        plan = self._plans[module_id]
        plan.obstacle, plan.has_given_up, plan.programs = str(error), True, {}
        self.compiled.discard(module_id)
        warnings.warn(f"The gradient step of {module_id!r} is not compiled, because {error}.", stacklevel=2)


def _usual_size(config: Any) -> int:
    return int(vars(config).get("minibatch_size") or config.train_batch_size_per_learner)


def _clear_gradients(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        parameter.grad = None


def _put_back(table: dict[str, Any], before: dict[str, Any]) -> list[str]:
    """Undo assignments to a table of attributes, and name them."""
    names = [name for name, member in table.items() if name not in before or before[name] is not member]
    for name in table.keys() - before.keys():
        del table[name]
    table.update(before)
    return names


def _allowed(mode: bool | str, module_id: str, obstacle: str | None) -> str | None:
    """The obstacle, unless `compile=True` forbids that there is one."""
    if obstacle and mode is True:
        raise _refusal(module_id, obstacle)
    return obstacle


def _refusal(module_id: str, cause: str) -> ValueError:
    return ValueError(
        f"compile=True cannot capture the gradient step of {module_id!r}, because {cause}. "
        "With compile='auto', such a step runs eagerly."
    )
