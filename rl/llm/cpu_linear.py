"""Float32 linear layers through oneDNN, which torch itself uses only for lower precisions.

Torch's float32 products go to MKL, which is much slower on AMD's CPUs, above all for the few rows of a decoding step.
"""

import platform
from typing import Any

import torch
from torch import Tensor, nn

MIN_WEIGHTS = 2**16  # Below it, the call costs more than the product.
DECODING_ROWS = 32  # A hint for the packed layout, which serves any number of rows.


class CpuLinear(nn.Linear):
    """`nn.Linear` on any other device or dtype. `packed` is a copy of the weight in oneDNN's layout, for inference."""

    packed: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not (_suits(self.weight) and _suits(input) and input.numel()) or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        out = _Product.apply(input, self.weight) if self.packed is None else _product(input, self.packed)
        return out if self.bias is None else out + self.bias

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "packed": None}  # That layout cannot be copied.


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _product(rows, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (grad,), (rows, weight) = grads, ctx.saved_tensors
        of_rows = _product(grad, weight.T) if ctx.needs_input_grad[0] else None
        of_weight = _product(grad.flatten(0, -2).T, rows.flatten(0, -2).T) if ctx.needs_input_grad[1] else None
        return of_rows, of_weight


def use_onednn(model: nn.Module, wanted: bool = True) -> None:
    """Turn the large linear layers into `CpuLinear`, or back."""
    is_there = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
    for layer in model.modules():
        if isinstance(layer, nn.Linear) and type(layer) in (nn.Linear, CpuLinear):
            layer.__class__ = CpuLinear if wanted and is_there and layer.weight.numel() >= MIN_WEIGHTS else nn.Linear


def pack_weights(model: nn.Module) -> None:
    """Call it after every change of the weights. The model then has no gradients, and takes twice the memory."""
    for layer in model.modules():
        if (
            isinstance(layer, CpuLinear)
            and _suits(layer.weight)
            and (layer.packed is None or layer.weight.requires_grad)
        ):
            layer.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), DECODING_ROWS)


def _suits(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def _product(rows: Tensor, weight: Tensor) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")
    return out
