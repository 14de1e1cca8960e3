"""An optimiser with the one owner of its learning rate: a number, a schedule, or torch schedulers."""

import copy
import inspect
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from rl.core.learner.capture.adam import recorded_step
from rl.core.learner.capture.recorder import is_recording
from rl.core.learner.norms import Norm
from rl.data.tensors import groups_to_join, joined
from rl.ops.schedules import Schedule, value_at
from rl.weights.layout import is_sharded

DEFAULT_OPTIMIZER = "default_optimizer"
WORTH_JOINING = 2**14  # Copying a gradient of up to this size costs less than another call.


class ManagedOptimizer:
    def __init__(
        self, optimizer: torch.optim.Optimizer, lr: Schedule | None, factories: Sequence[Any], owner: str
    ) -> None:
        self.optimizer = optimizer
        self.parameters: list[Tensor] = [p for group in optimizer.param_groups for p in group["params"]]
        self._is_large = sum(p.numel() for p in self.parameters) > 2**24 or any(map(is_sharded, self.parameters))
        self._schedule = lr if isinstance(lr, Sequence) else None
        if self._schedule and factories:
            raise ValueError(
                f"{owner} has both an lr schedule and lr_schedulers, and each would overwrite the other's rate. "
                "Make lr a number, or drop lr_schedulers."
            )
        if lr is not None:
            self._set_rates([value_at(lr, 0)] * len(optimizer.param_groups))
        self._initial_rates, self._factories, self._owner = self._rates(), factories, owner
        self._start_schedulers()

    @property
    def lr(self) -> float:
        return self._rates()[0]

    def clip(self, limit: float | None, by: str) -> Norm:
        """Clip the gradients, and return their global norm from before."""
        grads = [p.grad for p in self.parameters if p.grad is not None]
        norm = self._norm(grads) if grads else 0.0
        if limit is None or not (isinstance(norm, Tensor) or limit < norm < math.inf):
            return norm
        if by == "global_norm":
            scale: Any = (limit / norm).clamp(max=1).float() if isinstance(norm, Tensor) else limit / norm
            torch._foreach_mul_(grads, scale)
        elif by == "norm":
            for grad in grads:
                grad.mul_((limit / grad.norm()).clamp(max=1))
        else:
            for grad in grads:
                grad.clamp_(-limit, limit)
        return norm

    def step(self, skip: bool | Tensor) -> None:
        """A fused optimiser reads `skip` on the device. For any other, we must wait for it."""
        if is_recording():
            recorded_step(self.optimizer, torch.as_tensor(skip))
        elif isinstance(skip, Tensor) and getattr(self.optimizer, "_step_supports_amp_scaling", False):
            vars(self.optimizer)["found_inf"] = skip.float()  # As torch's GradScaler passes it.
            try:
                self.optimizer.step()
            finally:
                del vars(self.optimizer)["found_inf"]
        elif not skip:
            self.optimizer.step()

    def step_schedulers(self, times: int = 1) -> None:
        if self.schedulers:
            with warnings.catch_warnings():
                # Torch warns if the optimiser has not stepped yet, as after a restore or skipped gradients.
                warnings.filterwarnings("ignore", message=".*`lr_scheduler.step", category=UserWarning)
                for _ in range(times):
                    for scheduler in self.schedulers:
                        scheduler.step()
        self._position += times

    def follow_schedule(self, timestep: int) -> None:
        if self._schedule:
            self._set_rates([value_at(self._schedule, timestep)] * len(self._initial_rates))

    def get_state(self) -> dict[str, Any]:
        return {
            "state": {
                index: {name: _saved(value) for name, value in own.items()}
                for index, own in self.optimizer.state_dict()["state"].items()
            },
            "position": self._position,
            "initial_rates": self._initial_rates,
            "rates": None if self.schedulers or self._schedule else self._rates(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """The hyper-parameters stay this config's. Schedulers are replayed, so that they scale to a new rate."""
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({"state": copy.deepcopy(state["state"]), "param_groups": groups})
        self._start_schedulers()
        self.step_schedulers(state["position"])
        if state["rates"] and not self.schedulers and state["initial_rates"] == self._initial_rates:
            self._set_rates(state["rates"])  # Someone may have set the rate by hand.

    def _norm(self, grads: list[Tensor]) -> Norm:
        if is_recording():
            vectors = [joined([grads[place] for place in places]) for places in groups_to_join(grads)]
            return torch.stack([vector.double().square().sum() for vector in vectors]).sum().sqrt()
        if self._is_large:  # Too costly to copy, and a step that long can afford to wait.
            norm: Any = torch.nn.utils.get_total_norm(grads)
            return float(norm.full_tensor() if is_sharded(norm) else norm)
        flat = [grad.reshape(-1) for grad in grads]
        if flat[0].is_cpu:
            small = [part for part in flat if part.numel() <= WORTH_JOINING]
            parts = [part for part in flat if part.numel() > WORTH_JOINING] + ([torch.cat(small)] if small else [])
            if (squares := sum(part.dot(part).item() for part in parts)) != math.inf:
                return math.sqrt(squares)
        norm = torch.linalg.vector_norm(torch.cat(flat), dtype=torch.float64)  # Large ones overflow only when squared.
        return norm.item() if norm.is_cpu else norm

    def _start_schedulers(self) -> None:
        self._position = 0
        self._set_rates(self._initial_rates)
        self.schedulers = [self._make_scheduler(factory) for factory in self._factories]

    def _make_scheduler(self, factory: Any) -> Any:
        try:
            scheduler = factory(self.optimizer)
        except TypeError as error:
            raise TypeError(
                f"lr_schedulers of {self._owner}: {factory!r} cannot be called with just the optimiser ({error}). "
                "Bind its arguments, as in functools.partial(ExponentialLR, gamma=0.99)."
            ) from error
        if not hasattr(scheduler, "step"):
            raise TypeError(f"lr_schedulers of {self._owner}: {factory!r} must return a torch scheduler.")
        parameters = inspect.signature(scheduler.step).parameters.values()
        needs_argument = any(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        if needs_argument or isinstance(scheduler, ReduceLROnPlateau):
            raise ValueError(
                f"lr_schedulers of {self._owner}: {type(scheduler).__name__} needs a metric to step, and an epoch "
                "has none. Use a scheduler that counts epochs, or set the rate yourself in on_train_result."
            )
        return scheduler

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates):
            group["lr"] = rate


def _saved(value: Any) -> Any:
    """A copy that a process without a GPU can receive. Shards are gathered first, on their devices."""
    is_whole = isinstance(value, Tensor) and not is_sharded(value)
    return value.detach().to("cpu", copy=True) if is_whole else copy.deepcopy(value)


def schedulers_for(setting: Any, module_id: str, optimizer_name: str) -> list[Any]:
    """`lr_schedulers` is one factory or a chain, or a dict of those by module id, optimiser name, or both."""
    if isinstance(setting, Mapping) and module_id in setting:
        setting = setting[module_id]
    if isinstance(setting, Mapping):
        setting = setting.get(optimizer_name)
    return [] if setting is None else list(setting) if isinstance(setting, Sequence) else [setting]
