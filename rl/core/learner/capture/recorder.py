"""Runs torch code on real tensors, writes down every operator as a graph, and undoes what the code changed.

This is the one file of the capture that uses private names of torch.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from rl.core.learner.capture.graph import CannotCapture, Graph, Node, Value, operator_name
from rl.core.learner.capture.memory import Layout, Memory, aten
from rl.data.tensors import groups_to_join, joined, spread

_RECORDER: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)
_SET_DATA = vars(torch._C.TensorBase)["data"].__set__
_READS_A_VALUE = "which brings a tensor's value into Python"


def is_recording() -> bool:
    return _RECORDER.get() is not None


def changing(read: Callable[[], float]) -> Any:
    """A number in a loss that changes during a run, such as a scheduled weight.

    In an eager step it is `read()`. In a captured step it is a tensor without axes, which gets the value of `read()`
    before each epoch.
    """
    recorder = _RECORDER.get()
    return read() if recorder is None else recorder.number(read)


def hand_over(receive: Callable[[Any], None], tensor: Tensor) -> None:
    """Call `receive(tensor)`. A captured step does so after each call, with the tensor of its last minibatch."""
    if (recorder := _RECORDER.get()) is None:
        receive(tensor)
    else:
        recorder.receivers.append((receive, recorder.output(tensor)))


def unrecorded() -> AbstractContextManager[Any]:
    """What runs inside happens once, now. Tensors that it makes are state."""
    return _disable_current_modes()


class Recorder(TorchDispatchMode):
    """Any tensor that the code reads and did not make is state: a weight, a buffer, an optimiser's moment."""

    def __init__(self, device: torch.device, supports: Callable[[str], bool]) -> None:
        super().__init__()
        self._device, self._supports, self._indices = device, supports, itertools.count()
        self._is_decomposing = False
        self._memories: dict[int, Memory] = {}
        self._nodes: list[Node] = []
        self._constants: dict[Value, Tensor] = {}
        self._outputs: list[Value] = []
        self._originals: dict[Value, Tensor] = {}
        self._state_of: dict[Memory, Value] = {}
        self.columns: dict[Value, int] = {}
        self.numbers: dict[Value, Callable[[], float]] = {}
        self.state: dict[Value, Tensor] = {}
        self.receivers: list[tuple[Callable[[Any], None], int]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes longer than the whole capture.

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _RECORDER.set(self)
        try:
            with _without_cudnn(self._device), _RefuseExports(), self:
                yield
        finally:
            _RECORDER.reset(token)
            for value, original in self._originals.items():
                self.state[value].copy_(original)

    def column(self, tensor: Tensor) -> Tensor:
        """A copy of the minibatch's next column, which is an input of the graph."""
        tensor = tensor.clone(memory_format=torch.contiguous_format)
        self.columns[self._made(tensor)] = len(self.columns)
        return tensor

    def number(self, read: Callable[[], float]) -> Tensor:
        with unrecorded():
            tensor = torch.tensor(read(), dtype=torch.float64, device=self._device)
        self.numbers[self._made(tensor)] = read
        return tensor

    def output(self, tensor: Tensor) -> int:
        """Make what `tensor` now holds an output of the graph, and return its place among them."""
        with unrecorded():
            self._outputs.append(self._read(tensor))
        return len(self._outputs) - 1

    def graph(self, tally: Tensor) -> Graph:
        updates = {value: memory.vector() for memory, value in self._state_of.items() if value in self._originals}
        total = self._read(tally)
        inputs = list(self.columns), list(self.numbers), list(self.state)
        return Graph(*inputs, self._constants, self._nodes, updates, self._outputs, total).pruned()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operator_name(op), kwargs or {}
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default:  # What torch.tensor() and torch.from_numpy() make.
            self._constants[self._made(args[0])] = args[0].clone()
            return args[0]
        if torch.Tag.data_dependent_output in op.tags:
            raise CannotCapture(f"it calls item(), float() or bool() on a tensor ({op}), {_READS_A_VALUE}")
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise CannotCapture(f"the operator {op} draws random numbers")
        if _has_varying_shape(op, args):
            raise CannotCapture(f"the operator {op} gives a shape that depends on the data")
        if op is torch.ops.prims.copy_to.default:  # How torch's decompositions write into a view.
            with self:
                return args[0].copy_(args[1])
        if name in ("_foreach_mul_", "_foreach_lerp_"):
            with self:
                return _as_vectors(name.removeprefix("_foreach_"), *args, **kwargs)
        if self._is_decomposing and (result := self._expanded(op, args, kwargs)) is not NotImplemented:
            return result
        if op.is_view and (op is aten.view.dtype or not self._supports(name)):
            self._memory(args[0])  # It works out what the view holds from where its elements lie.
            return op(*args, **kwargs)
        pure = _without_mutation(op)
        if pure is None or not self._supports(operator_name(pure)):
            return self._decomposed(op, args, kwargs)
        return self._record(op, pure, args, kwargs)

    def _record(self, op: Any, pure: Any, args: Any, kwargs: Any) -> Any:
        inputs = self._read_all(args), {name: self._read_all(arg) for name, arg in kwargs.items()}
        overwrites = pure is not op and torch.Tag.inplace_view not in op.tags
        if overwrites and (value := self._state_of.get(self._memory(args[0]))) and value not in self._originals:
            self._originals[value] = self.state[value].clone()
        result = op(*args, **kwargs)
        if overwrites:
            values: Sequence[Value | None] = [written := self._value(result.shape, result.dtype)]
        else:
            values = [self._result(tensor) for tensor in (result if isinstance(result, list | tuple) else [result])]
        self._nodes.append(Node(pure, tuple(inputs[0]), inputs[1], tuple(values)))
        if overwrites:
            self._memory(result).write(Layout.of(result), written)
        return result

    def _decomposed(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Torch writes many of its operators in terms of simpler ones."""
        refusal = f"the operator {op} is not supported"
        was_decomposing, self._is_decomposing = self._is_decomposing, True
        try:
            result = self._expanded(op, args, kwargs)
            if result is NotImplemented and op in decomposition_table:
                with self:
                    result = decomposition_table[op](*args, **kwargs)
        except (CannotCapture, RecursionError) as error:
            raise CannotCapture(refusal) from error
        finally:
            self._is_decomposing = was_decomposing
        if result is NotImplemented:
            raise CannotCapture(refusal)
        return result

    def _expanded(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Torch expands its composite operators before we see them, except within a decomposition.

        An executor knows operators by name, and a composite one may have other arguments than its namesake.
        """
        with self:
            return op.decompose(*args, **kwargs)

    def _result(self, tensor: Tensor | None) -> Value | None:
        """None if the graph already has this very view."""
        if tensor is None:
            return None
        if (memory := self._memories.get(id(tensor.untyped_storage()))) is None:
            return self._made(tensor)
        if (layout := Layout.of(tensor)) in memory.views:
            return None
        memory.views[layout] = value = self._value(tensor.shape, tensor.dtype)
        return value

    def _read_all(self, arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [self._read_all(part) for part in arg]
        return self._read(arg) if isinstance(arg, Tensor) else arg

    def _read(self, tensor: Tensor) -> Value:
        return self._memory(tensor).read(Layout.of(tensor))

    def _memory(self, tensor: Tensor) -> Memory:
        storage = tensor.untyped_storage()
        if id(storage) not in self._memories:
            vector = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage)
            value = self._made(vector)
            self.state[value], self._state_of[self._memories[id(storage)]] = vector, value
        return self._memories[id(storage)]

    def _made(self, tensor: Tensor) -> Value:
        value = self._value(tensor.shape, tensor.dtype)
        self._memories[id(tensor.untyped_storage())] = Memory(tensor, value, self._emit)
        return value

    def _value(self, shape: Sequence[int], dtype: torch.dtype) -> Value:
        return Value(next(self._indices), tuple(shape), dtype)

    def _emit(self, op: Any, args: Any, shape: tuple[int, ...], dtype: torch.dtype) -> Value:
        def constant(arg: Any) -> Any:
            if isinstance(arg, Tensor):
                self._constants[value := self._value(arg.shape, arg.dtype)] = arg
                return value
            return list(map(constant, arg)) if isinstance(arg, list) else arg

        self._nodes.append(Node(op, tuple(map(constant, args)), {}, (result := self._value(shape, dtype),)))
        return result


class _RefuseExports(TorchFunctionMode):
    """These methods call no operator, so a graph would hold what they give as a constant, or miss what they do."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.__repr__):
            raise CannotCapture(f"it calls Tensor.{func.__name__}(), {_READS_A_VALUE}")
        if func == _SET_DATA:
            raise CannotCapture("it assigns a tensor's `data`. Change the tensor in place")
        return func(*args, **(kwargs or {}))


def _without_cudnn(device: torch.device) -> AbstractContextManager[Any]:
    """cuDNN's recurrent layers keep state of their own. Without it, torch runs them as plain operators."""
    return torch.backends.cudnn.flags(enabled=False) if device.type == "cuda" else nullcontext()


def _without_mutation(op: Any) -> Any:
    """`add` for `add_` and for itself. None for an operator that writes anywhere else than to its first argument."""
    written = [place for place, arg in enumerate(op._schema.arguments) if arg.alias_info and arg.alias_info.is_write]
    if not written:
        return op
    name = operator_name(op)
    if written != [0] or not name.endswith("_"):
        return None
    overloads = getattr(aten, name[:-1], None)
    wanted = [str(arg.type) for arg in op._schema.arguments]
    candidates = [getattr(overloads, overload) for overload in overloads.overloads()] if overloads else []
    return next((own for own in candidates if [str(arg.type) for arg in own._schema.arguments] == wanted), None)


def _has_varying_shape(op: Any, args: Any) -> bool:
    if operator_name(op) in ("index", "index_put", "index_put_"):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.dynamic_output_shape in op.tags


def _as_vectors(method: str, tensors: list[Tensor], *others: Any) -> None:
    """Few kernels in place of one per tensor, which also take less time to compile."""
    if any(isinstance(other, list) and not isinstance(other[0], Tensor) for other in others):
        raise CannotCapture(f"torch._foreach_{method} is given a list of numbers")
    for places in groups_to_join(tensors):
        own = [tensors[place] for place in places]
        operands = [joined([other[p] for p in places]) if isinstance(other, list) else other for other in others]
        spread(getattr(joined(own), method)(*operands), own)
