"""Turning a `PolicyGraph` into the bytes of an ONNX model, with either of torch's two exporters."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import torch

from rl.export.graph import PolicyGraph

OPSET, IR_VERSION = 18, 8  # The oldest version of the file format that has this opset, so old runtimes read it.


def captured(graph: PolicyGraph, example: dict[str, np.ndarray]) -> bytes:
    """By `torch.export`, which follows no branch on a tensor's values."""
    batch = torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in example),)
    model = _export(graph, example, None, dynamo=True, dynamic_shapes=shapes).model_proto
    own = model.graph
    for part in (own, *own.node, *own.input, *own.output, *own.value_info, *own.initializer):
        part.ClearField("metadata_props")  # They hold stack traces, with the paths of the user's files.
    model.ir_version = IR_VERSION
    return bytes(model.SerializeToString())


def traced(graph: PolicyGraph, example: dict[str, np.ndarray]) -> bytes:
    """By the deprecated tracer, for a module of the user's that only it can follow, as one that asserts on values."""
    import onnx

    with _quietly():
        outputs, file = graph(*_tensors(example)), io.BytesIO()
    axes = {name: {0: "batch"} for name in [*example, *graph.output_names]}
    _export(graph, example, file, dynamo=False, dynamic_axes=axes)
    model = onnx.load_from_string(file.getvalue())
    for declared, output in zip(model.graph.output, outputs):  # The tracer leaves most sizes open.
        for axis, size in zip(declared.type.tensor_type.shape.dim[1:], output.shape[1:]):
            axis.dim_value = size
    return bytes(model.SerializeToString())


def _export(graph: PolicyGraph, example: dict[str, np.ndarray], file: Any, **options: Any) -> Any:
    with _quietly():
        graph(*(tensors := _tensors(example)))  # This names the outputs.
        options |= {"input_names": list(example), "output_names": list(graph.output_names)}
        return torch.onnx.export(graph, tensors, file, opset_version=OPSET, verbose=False, **options)


def _tensors(example: dict[str, np.ndarray]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(np.array(value)) for value in example.values())


@contextmanager
def _quietly() -> Iterator[None]:
    """What the exporters warn of, the check of the file would find."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
