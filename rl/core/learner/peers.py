"""What several learners do together. For a learner alone, each of these is the identity."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

from rl.runtime import process_group
from rl.runtime.process_group import GroupPlace


class Peers:
    def __init__(self, device: torch.device) -> None:
        self.rank, self.size, self._device = 0, 1, device

    def listen(self, host: str, timeout_s: float) -> tuple[str, int]:
        """On rank 0: open the group's rendezvous, and return its address."""
        self._rendezvous = process_group.open_rendezvous(host, timeout_s)
        return host, self._rendezvous.port

    def join(self, place: GroupPlace, timeout_s: float) -> None:
        process_group.join(place, self._device, timeout_s)
        self.rank, self.size = place.rank, place.size

    def sum(self, *values: float) -> list[float]:
        """Each value, summed over the learners. All of them must call it."""
        if self.size == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total)
        return total.tolist()

    def mean(self, value: float, rows: int) -> float:
        """The mean over all learners' rows, given the mean over this learner's."""
        total, count = self.sum(value * rows if rows else 0.0, rows)
        return total / count if count else 0.0

    def gather(self, values: Tensor) -> Tensor:
        """All learners' equally long `values`, one after another."""
        if self.size == 1:
            return values
        parts = [torch.empty_like(values) for _ in range(self.size)]
        dist.all_gather(parts, values.contiguous())
        return torch.cat(parts)

    def average_gradients(self, parameters: Sequence[Tensor], rows: int) -> None:
        """Turn the gradient of this learner's mean loss over `rows` rows into that of the mean over all rows."""
        if self.size == 1:
            return
        total, *users = self.sum(rows, *[bool(rows) and p.grad is not None for p in parameters])
        used = [p for p, count in zip(parameters, users) if count]
        if used:
            flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in used])
            dist.all_reduce(flat.mul_(rows / total))
            for parameter, mean in zip(used, flat.split([p.numel() for p in used])):
                parameter.grad = mean.view_as(parameter).to(parameter.dtype)

    def average_buffers(self, module: nn.Module, rows: int) -> None:
        """Make running statistics, such as batch norm's, the same on all learners."""
        if self.size == 1:
            return
        (total,) = self.sum(rows)
        for name, buffer in module.state_dict(keep_vars=True).items():
            if isinstance(buffer, nn.Parameter) or name.startswith("connectors."):
                continue
            if buffer.is_floating_point():
                mean = buffer.double() * (rows / total)
                dist.all_reduce(mean)
                buffer.copy_(mean)
            else:
                dist.all_reduce(buffer, dist.ReduceOp.MAX)
