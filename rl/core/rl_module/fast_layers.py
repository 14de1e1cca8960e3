"""Torch's layers with the same results, by the kernels that are fastest on a CPU."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl.ops import onednn

NARROW = 16
LARGE_TENSOR = 8192  # Above it, a faster kernel is worth a detour through Python.
LARGE_PRODUCT = 4e6  # Likewise, in multiply-adds.
# MKL leaves AVX-512 unused on AMD's CPUs, and oneDNN does not.
ONEDNN_PAYS = onednn.BEATS_MKL and torch.backends.cpu.get_cpu_capability() == "AVX512"


class _NumpyTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, inplace: bool) -> Tensor:
        y = x if inplace else torch.empty_like(x)
        np.tanh(x.detach().numpy(), out=y.detach().numpy())
        if inplace:
            ctx.mark_dirty(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.tanh_backward.default(grad, ctx.saved_tensors[0]), None


class Tanh(nn.Tanh):
    """Uses NumPy's tanh for large CPU tensors: torch's takes up to nine times as long on AMD processors."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        if _is_eager() and input.is_cpu and input.dtype == torch.float32 and input.numel() > LARGE_TENSOR:
            # Overwriting a view would cost autograd two copies.
            return _NumpyTanh.apply(input, self.inplace and input._base is None)
        return input.tanh()


class WideLinear(nn.Linear):
    """Uses oneDNN for large products, unless `torch.backends.mkldnn` is disabled.

    It compiles and keeps about 2 MB for each number of rows, so it gets only the usual sizes of a minibatch.
    """

    def forward(self, input: Tensor) -> Tensor:
        if (
            ONEDNN_PAYS
            and _is_eager()
            and input.numel() * self.out_features > LARGE_PRODUCT
            and _is_near_power_of_two(input.numel() // self.in_features)
            and onednn.suits(input)
            and onednn.suits(self.weight)
            and torch.backends.mkldnn.enabled
            and not torch.is_autocast_enabled("cpu")
        ):
            return onednn.linear(input, self.weight, self.bias)
        return nn.functional.linear(input, self.weight, self.bias)


class NarrowLinear(nn.Linear):
    """A layer with few inputs or outputs. It costs little, so it stays float32 under mixed precision."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_autocast_enabled(kind := "cpu" if input.is_cpu else "cuda"):
            with torch.autocast(kind, enabled=False):
                return super().forward(input.float())
        is_learning = self.in_features < NARROW and input.is_cpu and torch.is_grad_enabled()
        if is_learning and input.numel() // self.in_features * self.out_features > LARGE_TENSOR and _is_eager():
            # The gradient takes the weight's layout, and MKL is five times as fast with the long side last.
            return nn.functional.linear(input, self.weight.T.contiguous().T, self.bias)
        return super().forward(input)


def convolve(layers: nn.Module, planes: Tensor) -> Tensor:
    """`layers(planes)` with its channels last. On a CPU the batch is padded, so that oneDNN keeps few kernels."""
    if planes.is_cpu and _is_eager() and (padded := onednn.shared_row_count(rows := len(planes))) > rows:
        planes = torch.cat([planes, planes.new_zeros(padded - rows, *planes.shape[1:])])
        return convolve(layers, planes)[:rows]
    return layers(planes.contiguous(memory_format=torch.channels_last)).permute(0, 2, 3, 1)


def _is_near_power_of_two(rows: int) -> bool:
    """A batch's remainder is spread over its minibatches, so they may have a row or two more or fewer."""
    return bool(abs(rows - 2 ** round(math.log2(rows))) <= 2)


def _is_eager() -> bool:
    """Whether nothing is tracing or recording the operators."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
    )
