"""Runs a graph on the CPU: XLA compiles it as the body of a loop over minibatches."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from jaxlib import xla_client
from torch import Tensor

from rl.core.learner.capture import xla_ops
from rl.core.learner.capture.graph import CannotCapture, Graph, Value, evaluate, needed
from rl.core.learner.capture.xla_ops import numpy_type

MOST_STEPS, MOST_BYTES = 128, 2**22  # Of the minibatches of one call.
KEPT_EXECUTABLES = 64
_THREADS = "PJRT_NPROC"

_executables: dict[tuple[str, int], Any] = {}


class XlaExecutor:
    """Each call copies the state in and out, so torch's tensors stay the only owners of the weights.

    It runs on as many threads as torch has when it is made.
    """

    def __init__(self, graph: Graph, state: dict[Value, Tensor]) -> None:
        step_bytes = sum(math.prod(value.shape) * value.dtype.itemsize for value in graph.columns)
        self.capacity = min(MOST_STEPS, max(1, MOST_BYTES // max(step_bytes, 1)))
        self.columns = [torch.zeros(self.capacity, *value.shape, dtype=value.dtype) for value in graph.columns]
        loop = _Loop(graph)
        self._scalars, self._outputs = loop.scalars, graph.outputs
        self._parts = [[state[value].numpy() for value in values] for values in loop.packs]
        self._packs = [np.concatenate(parts) for parts in self._parts]
        self._targets = [_places([state[value].numpy() for value in values]) for values in loop.changed_packs]
        self._numbers = np.zeros(1 + len(graph.numbers))
        self._arguments = self._numbers, *self._packs, *[column.numpy() for column in self.columns]
        self._call = _compiled(graph, loop, self._arguments)

    @staticmethod
    def supports(name: str) -> bool:
        return xla_ops.supports(name)

    def run(self, steps: int, numbers: Sequence[float]) -> tuple[list[Any], Any]:
        self._numbers[:] = steps, *numbers
        for parts, pack in zip(self._parts, self._packs):
            np.concatenate(parts, out=pack)
        with jax.enable_x64(True):
            scalars, *arrays = map(np.asarray, self._call(*self._arguments))
        for targets, pack in zip(self._targets, arrays):
            source = pack.data
            for target, place in targets:
                target[:] = source[place]
        tally, *outputs = scalars.tolist()
        if len(outputs) < len(self._outputs):
            small, large = iter(outputs), iter(arrays[len(self._targets) :])
            outputs = [torch.tensor(next(large)) if value.shape else next(small) for value in self._outputs]
        return outputs, int(tally)


class _Loop:
    """The function that XLA compiles. It takes the state as one vector per type, and returns the part that changes."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._groups = graph, _groups(graph)
        changed = [value for group in self._groups for value in group]
        self.packs = _by_type(changed + [value for value in graph.state if value not in graph.updates])
        self.changed_packs = _by_type(changed)
        self.scalars = [value for value in graph.outputs if not value.shape]
        # What is only reported is computed once, after the loop, from values that the last step hands on.
        self._body, _ = needed(graph.nodes, [*graph.updates.values(), graph.tally])
        in_body = set(map(id, self._body))
        self._after, used = needed([node for node in graph.nodes if id(node) not in in_body], graph.outputs)
        made = [*graph.columns, *changed, *[value for node in self._body for value in node.results]]
        self._handed_on = [value for value in made if value in used]

    def __call__(self, numbers: Any, *arrays: Any) -> tuple[Any, ...]:
        graph, columns = self._graph, arrays[len(self.packs) :]
        fixed: dict[Value, Any] = {value: jnp.asarray(tensor.numpy()) for value, tensor in graph.constants.items()}
        fixed |= {value: numbers[place] for place, value in enumerate(graph.numbers, 1)}
        for values, pack in zip(self.packs, arrays):
            fixed |= _unpacked(values, pack)

        def step(index: Any, carried: tuple[Any, ...]) -> tuple[Any, ...]:
            vectors, tally, _ = carried
            known = fixed | {
                value: lax.dynamic_index_in_dim(column, index, keepdims=False, allow_negative_indices=False)
                for value, column in zip(graph.columns, columns)
            }
            for group, vector in zip(self._groups, vectors):
                known |= _unpacked(group, vector)
            evaluate(self._body, known, xla_ops.apply)
            vectors = [lax.concatenate([known[graph.updates[value]] for value in group], 0) for group in self._groups]
            return vectors, tally + known[graph.tally], [known[value] for value in self._handed_on]

        vectors = [lax.concatenate([fixed[value] for value in group], 0) for group in self._groups]
        blanks = [jnp.zeros(value.shape, numpy_type(value.dtype)) for value in self._handed_on]
        start = vectors, np.int32(0), blanks
        vectors, tally, handed_on = lax.fori_loop(np.int32(0), numbers[0].astype(np.int32), step, start)

        known = fixed | dict(zip(self._handed_on, handed_on))
        evaluate(self._after, known, xla_ops.apply)
        scalars = jnp.stack([own.astype(np.float64) for own in (tally, *[known[value] for value in self.scalars])])
        packs = [
            lax.concatenate([own for group, own in zip(self._groups, vectors) if group[0].dtype == values[0].dtype], 0)
            for values in self.changed_packs
        ]
        return scalars, *packs, *[known[value] for value in graph.outputs if value.shape]


def _groups(graph: Graph) -> list[list[Value]]:
    """The state that changes. What the step joins, such as an optimiser's moments, goes round the loop joined."""
    left, groups = dict.fromkeys(graph.updates), []
    for node in graph.nodes:
        parts = node.args[0] if node.name == "cat" else []
        if len({part.dtype for part in parts}) == 1 and len(left.keys() & parts) == len(parts):
            groups.append(parts)
            left = {value: None for value in left if value not in parts}
    return groups + [[value] for value in left]


def _by_type(values: Sequence[Value]) -> list[list[Value]]:
    return [[value for value in values if value.dtype == dtype] for dtype in dict.fromkeys(v.dtype for v in values)]


def _unpacked(values: Sequence[Value], vector: Any) -> dict[Value, Any]:
    ends = accumulate(value.shape[0] for value in values)
    return {value: lax.slice(vector, [end - value.shape[0]], [end]) for value, end in zip(values, ends)}


def _places(parts: Sequence[np.ndarray]) -> list[tuple[memoryview, slice]]:
    """Each part, and where it lies when all are joined. A memoryview is the cheapest thing to copy into."""
    return [(part.data, slice(end - len(part), end)) for part, end in zip(parts, accumulate(map(len, parts)))]


def _compiled(graph: Graph, loop: _Loop, arguments: Sequence[np.ndarray]) -> Any:
    """Modules of the same shape share an executable. None is kept on disk."""
    threads = torch.get_num_threads()
    if (key := (graph.key(), threads)) not in _executables:
        sharding = jax.sharding.make_single_device_sharding(device := _device(threads))
        with _own_settings(device):
            shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding) for array in arguments]
            try:
                _executables[key] = jax.jit(loop, keep_unused=True).lower(*shapes).compile(_options(threads))
            except (NotImplementedError, TypeError, ValueError) as error:
                raise CannotCapture(f"XLA cannot compile it ({error})") from error
        if len(_executables) > KEPT_EXECUTABLES:
            del _executables[next(iter(_executables))]
    return _executables[key]


def _options(threads: int) -> dict[str, Any]:
    """On one thread, reusing buffers keeps a step in the processor's cache. Several need operators that can overlap."""
    aim = "MEMORY" if threads == 1 else "CONCURRENCY"
    return {"xla_cpu_scheduler_type": f"CPU_SCHEDULER_TYPE_{aim}_OPTIMIZED", "xla_cpu_prefer_vector_width": 512}


@contextmanager
def _own_settings(device: Any) -> Iterator[None]:
    """Whatever the user has set for their own JAX code."""
    with ExitStack() as stack:
        stack.enter_context(jax.default_device(device))
        stack.enter_context(jax.enable_x64(True))
        stack.enter_context(jax.numpy_dtype_promotion("standard"))
        stack.enter_context(jax.numpy_rank_promotion("allow"))
        stack.enter_context(jax.default_matmul_precision(None))
        stack.enter_context(jax.disable_jit(False))
        yield


@cache
def _device(threads: int) -> Any:
    """Of a client of our own. JAX's would claim most of a GPU's memory, and warn at every fork."""
    users, os.environ[_THREADS] = os.environ.get(_THREADS), str(threads)  # XLA has no argument for it.
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.local_devices()[0]
    finally:
        del os.environ[_THREADS]
        if users is not None:
            os.environ[_THREADS] = users
