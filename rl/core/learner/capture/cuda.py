"""Runs a graph on a GPU: torch replays its operators once, into a CUDA graph that each step then launches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rl.core.learner.capture.graph import Graph, Node, Value, evaluate

CAPACITY = 16


class CudaExecutor:
    """The state stays where it is, and no call waits for the device. Without a GPU, each step replays the operators."""

    @staticmethod
    def supports(name: str) -> bool:
        return "batch_norm" not in name  # These write their running statistics without declaring it.

    def __init__(self, graph: Graph, state: dict[Value, Tensor]) -> None:
        self._graph, self.capacity = graph, CAPACITY
        self._device = device = next(iter(state.values())).device
        self.columns = [torch.zeros(CAPACITY, *own.shape, dtype=own.dtype, device=device) for own in graph.columns]
        self._minibatch = [column[0].clone() for column in self.columns]
        self._numbers = torch.zeros(len(graph.numbers), dtype=torch.float64, device=device)
        self._tally = torch.zeros((), dtype=torch.int64, device=device)
        self._inputs = {value: tensor.to(device) for value, tensor in graph.constants.items()} | state
        self._inputs |= dict(zip(graph.columns, self._minibatch)) | dict(zip(graph.numbers, self._numbers))
        self._outputs: list[Tensor] = []
        self._launch = self._captured() if device.type == "cuda" else self._step

    def run(self, steps: int, numbers: Sequence[float]) -> tuple[list[Any], Any]:
        self._numbers.copy_(torch.tensor(numbers, dtype=torch.float64), non_blocking=True)
        self._tally.zero_()
        for step in range(steps):
            for own, column in zip(self._minibatch, self.columns):
                own.copy_(column[step])
            self._launch()
        return [output.clone() for output in self._outputs], self._tally.clone()

    def _captured(self) -> Any:
        # Libraries allocate their workspaces at the first call, which must precede the capture, on another stream.
        side, launcher = torch.cuda.Stream(self._device), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(side):
            self._computed()
        torch.cuda.current_stream(self._device).wait_stream(side)
        with torch.cuda.graph(launcher, stream=side, capture_error_mode="thread_local"):
            self._step()
        return launcher.replay

    def _step(self) -> None:
        known, graph = self._computed(), self._graph
        # A result may be a view of the state, so all are copied before any state is written.
        self._outputs = [known[value].clone() for value in graph.outputs]
        self._tally += known[graph.tally]
        if graph.updates:
            news = [known[value].clone() for value in graph.updates.values()]
            torch._foreach_copy_([known[value] for value in graph.updates], news)

    def _computed(self) -> dict[Value, Tensor]:
        known = dict(self._inputs)
        with torch.no_grad():
            evaluate(self._graph.nodes, known, self._apply)
        return known

    def _apply(self, node: Node, *args: Any, **kwargs: Any) -> list[Any]:
        if node.name in ("view", "_unsafe_view"):  # The strides may differ from the recording's.
            return [args[0].reshape(args[1])]
        results = node.op(*args, **(kwargs | {"device": self._device} if "device" in kwargs else kwargs))
        results = results if isinstance(results, list | tuple) else [results]
        return [result.to(value.dtype) if value else None for value, result in zip(node.results, results)]
