"""A language model's large linear layers, switched to oneDNN."""

from typing import Any

import torch
from torch import Tensor, nn

from rl.ops import onednn

MIN_WEIGHTS = 2**16  # Below it, the call costs more than the product.
DECODING_ROWS = 32  # A hint for the packed layout, which serves any number of rows.


class CpuLinear(nn.Linear):
    """`nn.Linear` on any other device or dtype. `packed` is a copy of the weight in oneDNN's layout, for inference."""

    packed: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        suits = onednn.suits(self.weight) and onednn.suits(input) and input.numel()
        if suits and not torch.is_autocast_enabled("cpu"):
            if self.packed is not None:
                return onednn.product(input, self.packed, self.bias)
            if onednn.BEATS_MKL:
                return onednn.linear(input, self.weight, self.bias)
        return super().forward(input)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "packed": None}  # That layout cannot be copied.


def use_onednn(model: nn.Module, wanted: bool = True) -> None:
    """Turn the large linear layers into `CpuLinear`, or back."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear) and type(layer) in (nn.Linear, CpuLinear):
            is_worthwhile = onednn.IS_AVAILABLE and layer.weight.numel() >= MIN_WEIGHTS
            layer.__class__ = CpuLinear if wanted and is_worthwhile else nn.Linear


def pack_weights(model: nn.Module) -> None:
    """Call it after every change of the weights. The model then has no gradients, and takes twice the memory."""
    for layer in model.modules():
        if (
            isinstance(layer, CpuLinear)
            and onednn.suits(layer.weight)
            and (layer.packed is None or layer.weight.requires_grad)
        ):
            layer.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), DECODING_ROWS)
