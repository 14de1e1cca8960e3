"""One module's step, compiled for one shape of minibatch."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rl.core.learner.capture.graph import CannotCapture, Graph, Value
from rl.core.learner.capture.recorder import Recorder
from rl.core.rl_module.rl_module import Columnar
from rl.data import tree
from rl.data.columns import Columns
from rl.data.tensors import to_torch
from rl.metrics import Key, MetricsLogger, flatten

# Takes a minibatch, a logger and whether it is the last minibatch. Returns the gradient norms, and if it was skipped.
Step = Callable[[Columnar, Any, bool], tuple[Sequence[Any], Any]]

_HEED_THE_MASK = 'Leave out the rows where `batch.get("loss_mask")` is False'


class Executor(Protocol):
    """The seam between a graph and what runs it."""

    capacity: int  # The most steps of one call.
    columns: list[Tensor]  # `[capacity, ...]` for each of the graph's columns. The caller fills them.

    def __init__(self, graph: Graph, state: dict[Value, Tensor]) -> None: ...

    @staticmethod
    def supports(name: str) -> bool: ...

    def run(self, steps: int, numbers: Sequence[float]) -> tuple[list[Any], Any]:
        """Step on the first `steps` minibatches, updating the state. Returns the outputs and the tally."""


def executor_for(device: torch.device) -> type[Executor]:
    if device.type == "cuda":
        from rl.core.learner.capture.cuda import CudaExecutor

        return CudaExecutor
    from rl.core.learner.capture.xla import XlaExecutor

    return XlaExecutor


class Program:
    def __init__(self, step: Step, example: Columnar, device: torch.device) -> None:
        """Records `step` on the minibatch `example`, and compiles it. Nothing is trained."""
        self._step, self._device, self._kind = step, device, executor_for(device)
        recorder, self._log, norms, skipped = self._record(example, is_last=True)
        self._norms = [recorder.output(norm) for norm in norms]
        graph = self._graph = recorder.graph(skipped)
        self._places = [recorder.columns[value] for value in graph.columns]
        self._numbers = [recorder.numbers[value] for value in graph.numbers]
        self._receivers = [(receive, place, graph.outputs[place].dtype) for receive, place in recorder.receivers]
        self._changed = [recorder.state[value] for value in graph.updates]
        try:
            self._executor = self._kind(graph, {value: recorder.state[value] for value in graph.state})
        except CannotCapture:
            raise
        except Exception as error:
            raise CannotCapture(f"compiling it raised {error!r}") from error
        self._slots = [column.flatten(0, 1) for column in self._executor.columns]
        masks = [place for place, path in enumerate(tensors_of(example)) if path == Columns.LOSS_MASK]
        self._masks = [slot for slot, place in zip(self._slots, self._places) if place in masks]
        self._outputs: list[Any] = []
        self.is_checked = False

    def run(self, columns: Sequence[Tensor], units: np.ndarray, real: np.ndarray | None) -> tuple[list[Any], Any]:
        """A step on each row of `units`. Returns the last step's gradient norms, and how many steps were skipped."""
        skipped = self._run(columns, units, real, [read() for read in self._numbers])
        return [self._outputs[place] for place in self._norms], skipped

    def hand_over(self) -> None:
        """Give the learner the tensors that it asked for with `hand_over`."""
        for receive, place, dtype in self._receivers:
            receive(torch.as_tensor(self._outputs[place], dtype=dtype))

    def report(self, metrics: MetricsLogger) -> None:
        """Log what the latest step would have logged as an update's last."""
        for key, place, value, how in self._log.entries:
            metrics.log_value(key, value if place is None else value(self._outputs[place]), **how)

    def check(self, minibatch: Columnar, columns: Sequence[Tensor], units: np.ndarray, real: np.ndarray | None) -> None:
        """Refuse to be used unless a step on `units` has the gradient norms that torch gives for `minibatch`."""
        recorder, log, expected, skipped = self._record(minibatch, is_last=False)
        for key, _, _, how in log.entries:
            if how.get("window") != 1 and how.get("reduce") != "item":
                raise CannotCapture(f"it logs {key} for every minibatch. Log it only `if self.is_last_minibatch`")
        changed = [recorder.state[value] for value in recorder.graph(skipped).updates]
        if {tensor.data_ptr() for tensor in changed} != {tensor.data_ptr() for tensor in self._changed}:
            raise CannotCapture("it changes other tensors in the last minibatch than in those before")
        self._rehearse(columns, units, real, [read() for read in self._numbers])
        norms = [self._outputs[place] for place in self._norms]
        eager, compiled = (np.array([float(norm) for norm in own]) for own in (expected, norms))
        if np.isfinite(eager).all() and not np.allclose(compiled, eager, rtol=2e-3, atol=1e-5):
            cause = "depend on Python state" if real is None else f"count padded rows. {_HEED_THE_MASK}"
            raise CannotCapture(f"its gradient norms are {compiled} compiled and {eager} in torch. It may {cause}")
        self.is_checked = bool(np.isfinite(eager).all())

    def check_repeats(self, minibatch: Columnar) -> None:
        """Refuse to be used unless another minibatch of the same shape gives the very same graph."""
        recorder, log, norms, skipped = self._record(minibatch, is_last=True)
        for norm in norms:
            recorder.output(norm)
        if recorder.graph(skipped).key() != self._graph.key() or log.constants() != self._log.constants():
            raise CannotCapture("two recordings of it differ, so it depends on Python state or random numbers")

    def check_ignores_padding(self, columns: Sequence[Tensor], paddings: list[np.ndarray], real: np.ndarray) -> None:
        """Refuse to be used unless two sets of units that differ only where they are not `real` give one result."""
        numbers = [read() or 1.0 for read in self._numbers]  # A term whose weight starts at 0 must show as well.
        first, second = (self._rehearse(columns, units, real, numbers) for units in paddings)
        if not all(torch.allclose(a, b, rtol=1e-5, atol=1e-8, equal_nan=True) for a, b in zip(first, second)):
            raise CannotCapture(f"what it computes or logs depends on padded rows. {_HEED_THE_MASK}")

    def _run(self, columns: Sequence[Tensor], units: np.ndarray, real: np.ndarray | None, numbers: list[float]) -> Any:
        skipped, capacity = 0, self._executor.capacity
        for start in range(0, len(units), capacity):
            own = units[start : start + capacity]
            picks = to_torch(own.ravel(), self._device)
            for slot, place in zip(self._slots, self._places):
                torch.index_select(columns[place], 0, picks, out=slot[: own.size])
            if real is not None:
                padding = to_torch(~real[start : start + capacity].ravel(), self._device)
                for mask in self._masks:
                    mask[: own.size].masked_fill_(padding.view(-1, *[1] * (mask.ndim - 1)), False)
            self._outputs, tally = self._executor.run(len(own), numbers)
            skipped = skipped + tally
        return skipped

    def _rehearse(self, *arguments: Any) -> list[Tensor]:
        """`_run`, undone. Returns the outputs, and what the state would have become."""
        before = [tensor.clone() for tensor in self._changed]
        self._run(*arguments)
        results = [torch.as_tensor(own).clone() for own in (*self._outputs, *self._changed)]
        for tensor, original in zip(self._changed, before):
            tensor.copy_(original)
        return results

    def _record(self, minibatch: Columnar, is_last: bool) -> tuple[Recorder, "_Log", list[Tensor], Tensor]:
        recorder = Recorder(self._device, self._kind.supports)
        log = _Log(recorder)
        inputs = tree.tree_map(lambda x: recorder.column(x) if isinstance(x, Tensor) else _ColumnOfObjects(), minibatch)
        try:
            with recorder.recording():
                norms, skipped = self._step(inputs, log, is_last)
                return recorder, log, [torch.as_tensor(norm) for norm in norms], torch.as_tensor(skipped)
        except CannotCapture:
            raise
        except Exception as error:
            raise CannotCapture(f"recording it raised {error!r}") from error


def tensors_of(columns: Columnar) -> dict[str, Tensor]:
    """By path. Columns of Python objects, such as infos, cannot enter a graph."""
    return {path: column for path, column in tree.leaves(columns) if isinstance(column, Tensor)}


class _ColumnOfObjects:
    """Stands in for a column such as the infos, so that a step which uses it fails, and does not take it for absent."""


class _Log:
    """Stands in for the learner's `metrics` while a step is recorded."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # A key; the place of an output and its conversion, or None and a constant; the keywords of `log_value`.
        self.entries: list[tuple[Key, int | None, Any, dict[str, Any]]] = []

    def log_value(self, key: Key, value: Any, **how: Any) -> None:
        if isinstance(value, Tensor):
            self.entries.append((key, self._recorder.output(value), partial(_as_logged, value.dtype), how))
        elif value is None or np.isscalar(value):
            self.entries.append((key, None, value, how))
        else:
            raise CannotCapture(f"it logs a {type(value).__name__} as {key}. Log tensors and numbers")

    def constants(self) -> str:
        return repr([(key, value) for key, place, value, _ in self.entries if place is None])

    def log_dict(self, values: Mapping[str, Any], *, key: Key = (), **how: Any) -> None:
        for path, value in flatten(values, key if isinstance(key, tuple) else (key,)):
            self.log_value(path, value, **how)

    def __getattr__(self, name: str) -> Any:
        raise CannotCapture(f"it uses metrics.{name}")


def _as_logged(dtype: torch.dtype, output: Any) -> Any:
    return output if dtype.is_floating_point or isinstance(output, Tensor) else int(output)
