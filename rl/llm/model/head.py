"""A model cut in two: up to the hidden states that its head gets, and from those to logits."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

SMALL, HUGE = 1e-3, 1e9


class _Reached(BaseException):
    """Ends a forward pass at the head, and carries its input out."""


def hidden_states(model: Any, **inputs: Any) -> Tensor:
    """What the head would get, [batch, tokens, width]. Each model has its own steps up to there."""

    def stop(head: Any, arguments: tuple[Tensor, ...]) -> None:
        raise _Reached(arguments[0])

    with model.get_output_embeddings().register_forward_pre_hook(stop):
        try:
            model(**inputs)
        except _Reached as reached:
            hidden: Tensor = reached.args[0]
            return hidden
    raise ValueError("The model did not call its head.")


@dataclass(frozen=True)
class AfterHead:
    """What a model does to its head's output: it keeps `width` entries, scales them, and may softly cap them."""

    width: int
    scale: float = 1.0
    cap: float | None = None

    def __call__(self, logits: Tensor) -> Tensor:
        logits = (logits if logits.shape[-1] == self.width else logits[..., : self.width]).float()
        logits = logits if self.scale == 1 else logits * self.scale
        return logits if self.cap is None else (logits / self.cap).tanh() * self.cap

    @staticmethod
    def of(model: Any, ids: Tensor) -> "AfterHead | None":
        """Found by giving the model known numbers as its head's output. None if it does anything else to them."""
        given: list[Tensor] = []

        def replace(head: Any, arguments: Any, output: Tensor) -> Tensor:
            known = torch.linspace(-50, 50, output.shape[-1], device=output.device)
            known[:2] = known.new_tensor([SMALL, HUGE])
            given.append(known.expand(output.shape).clone())
            return given[-1].clone()

        if (head := model.get_output_embeddings()) is None:
            return None
        with head.register_forward_hook(replace):
            logits = model(input_ids=ids, use_cache=False).logits.float()
        if len(given) != 1 or given[0].shape[:-1] != ids.shape:
            return None
        small, huge = logits[0, 0, :2].tolist()
        scale = 1.0 if math.isclose(small, SMALL, rel_tol=1e-6) else small / SMALL
        found = AfterHead(logits.shape[-1], scale, huge if abs(huge) < abs(scale) * HUGE / 2 else None)
        return found if torch.allclose(found(given[0]), logits, rtol=1e-5, atol=1e-5) else None
