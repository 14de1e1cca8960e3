"""A float32 linear layer through oneDNN, which torch itself uses only for lower precisions.

Torch's float32 products go to MKL, which on AMD's CPUs is up to twice as slow, and slower still for a few rows.
On Intel's, MKL is the faster one, unless the weight has been packed for oneDNN beforehand.
"""

import platform
from typing import Any

import torch
from torch import Tensor

IS_AVAILABLE = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
_CPU: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # Older versions of torch do not tell.
BEATS_MKL = IS_AVAILABLE and "Intel" not in _CPU.get("cpu_name", "")


def suits(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`, without gradients."""
    out: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
    return out


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The same, with gradients."""
    out: Tensor = _Linear.apply(rows, weight, bias)
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (rows, weight), (of_rows, of_weight, of_bias) = grads, ctx.saved_tensors, ctx.needs_input_grad
        times = linear if torch.is_grad_enabled() else product  # Someone wants the gradient's gradient.
        flat = grad.flatten(0, -2)
        return (
            times(grad, weight.T, None) if of_rows else None,
            times(flat.T, rows.flatten(0, -2).T, None) if of_weight else None,
            flat.sum(0) if of_bias else None,
        )


def shared_row_count(rows: int) -> int:
    """The count to pad a convolution's batch to: at most a sixteenth more, and one of 16 in each doubling.

    oneDNN compiles and keeps a megabyte or so for each count, and in self-play nearly every batch has a new one.
    A minibatch's usual sizes, a power of two and a row or two more, stay as they are.
    """
    step = 1 << max(0, rows.bit_length() - 5)
    return rows if rows - (1 << rows.bit_length() >> 1) <= 2 else -(-rows // step) * step
