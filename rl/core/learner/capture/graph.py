"""A recorded step: torch operators that change nothing in place, and the values that pass between them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor


class CannotCapture(Exception):
    """The message says what stands in the way, as a clause that can follow "because"."""


@dataclass(frozen=True)
class Value:
    index: int
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class Node:
    """One call of an ATen operator, with a `Value` in place of each tensor."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[Value | None, ...]

    @property
    def name(self) -> str:
        return operator_name(self.op)

    @property
    def inputs(self) -> Iterator[Value]:
        return values_in([self.args, list(self.kwargs.values())])


@dataclass(frozen=True)
class Graph:
    columns: list[Value]  # The minibatch.
    numbers: list[Value]  # What may change between two calls, such as a learning rate.
    state: list[Value]  # Each is the whole memory of a tensor that outlives the step, as a vector.
    constants: dict[Value, Tensor]
    nodes: list[Node]
    updates: dict[Value, Value]  # The state that the step changes, and what it becomes.
    outputs: list[Value]  # Of several steps, the last one's count.
    tally: Value  # A number that is summed over the steps.

    def pruned(self) -> "Graph":
        """Without what no result depends on."""
        nodes, used = needed(self.nodes, [*self.updates, *self.updates.values(), *self.outputs, self.tally])
        return replace(
            self,
            columns=[value for value in self.columns if value in used],
            numbers=[value for value in self.numbers if value in used],
            state=[value for value in self.state if value in used],
            constants={value: tensor for value, tensor in self.constants.items() if value in used},
            nodes=nodes,
        )

    def key(self) -> str:
        """Equal for two graphs only if they compute the same."""
        return repr(replace(self, constants={value: tensor.tolist() for value, tensor in self.constants.items()}))  # type: ignore[misc]


def needed(nodes: Sequence[Node], results: Iterable[Value]) -> tuple[list[Node], set[Value]]:
    """The nodes that `results` depend on, in their order, and all the values that are read on the way."""
    used, kept = set(results), []
    for node in reversed(nodes):
        if not used.isdisjoint(node.results):
            kept.append(node)
            used.update(node.inputs)
    return kept[::-1], used


def evaluate(nodes: Iterable[Node], known: dict[Value, Any], apply: Callable[..., Sequence[Any]]) -> None:
    """Add each node's results to `known`. `apply(node, *args, **kwargs)` computes them."""

    def filled(arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [filled(part) for part in arg]
        return known[arg] if isinstance(arg, Value) else arg

    for node in nodes:
        results = apply(node, *filled(node.args), **{name: filled(arg) for name, arg in node.kwargs.items()})
        known.update((value, result) for value, result in zip(node.results, results) if value)


def values_in(nested: Any) -> Iterator[Value]:
    if isinstance(nested, Value):
        yield nested
    elif isinstance(nested, list | tuple):
        for part in nested:
            yield from values_in(part)


def operator_name(op: Any) -> str:
    """`add` for `aten.add.Tensor`. An operator from elsewhere keeps its namespace."""
    return str(op.overloadpacket).removeprefix("aten.")
