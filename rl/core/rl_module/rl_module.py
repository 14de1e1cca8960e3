"""The interface of a policy network, and the simplest one."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rl.core.rl_module.action_heads import ILLEGAL, head_for
from rl.data.columns import Columns
from rl.data.tree import Tree, tree_map

Columnar = dict[str, Any]
_ACTING = ("_forward", "_forward_inference", "_forward_exploration", "forward_inference", "forward_exploration")


class RLModule(nn.Module):
    """Subclass it: make layers in `setup`, and map a dict of tensors to one in `_forward`.

    `_forward` returns `action_dist_inputs`, to which any action mask is then applied. A heuristic module
    returns `actions` instead, as the env takes them. A recurrent module defines `get_initial_state`, gets
    `[B, T, ...]` columns with a `[B, ...]` `state_in`, and returns `state_out`.
    """

    action_dist_cls: Any = None
    observes_action_mask = False  # If True, a Dict observation arrives whole, and its mask is the module's to apply.
    training_passes: tuple[str, ...] = ("forward_train", "compute_values")  # What `torch_compile_learner` compiles.
    capturable = False  # A subclass sets it to have its code, and that of its layers, compiled in the gradient step.
    blueprint: Any  # What it was built from.

    def __init__(
        self,
        *,
        observation_space: gym.Space,
        action_space: gym.Space,
        model_config: Mapping[str, Any] | None = None,
        state_space: gym.Space | None = None,
    ) -> None:
        super().__init__()
        self.observation_space, self.action_space, self.state_space = (
            observation_space,
            action_space,
            state_space,
        )
        self.model_config = dict(model_config or {})
        self.action_head = head_for(action_space)
        self.connectors = nn.ModuleList()
        self.rng = np.random.default_rng()  # Each runner puts a seeded stream of its own here.
        self.setup()

    def setup(self) -> None:
        """Make the layers. `self.action_head.size` is the number of `action_dist_inputs`."""

    def _forward(self, batch: Columnar, **kwargs: Any) -> Columnar:
        """The forward pass of every mode that has none of its own."""
        raise NotImplementedError(f"{type(self).__name__} must define _forward(), or one method per mode.")

    def _forward_inference(self, batch: Columnar, **kwargs: Any) -> Columnar:
        """Override it for a pass that only greedy acting uses."""
        return self._forward(batch, **kwargs)

    def _forward_exploration(self, batch: Columnar, **kwargs: Any) -> Columnar:
        """Override it for a pass that only sampling uses."""
        return self._forward(batch, **kwargs)

    def _forward_train(self, batch: Columnar, **kwargs: Any) -> Columnar:
        """Override it for a pass that only the loss uses."""
        return self._forward(batch, **kwargs)

    def compute_values(self, batch: Columnar, embeddings: Any = None) -> Tensor:
        """The value of each row. `embeddings` is what the forward pass returned under that name, if it ran."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_values() to be trained.")

    def get_initial_state(self) -> Tree:
        """One agent's recurrent state at an episode's start."""
        return {}

    def is_stateful(self) -> bool:
        """Whether it carries a state from one decision to the next."""
        return bool(len(self.get_initial_state()))

    def is_sequence(self) -> bool:
        """Whether columns have a time axis. Override it for a model that wants one without a state."""
        return self.is_stateful()

    def forward_inference(self, batch: Columnar, **kwargs: Any) -> Columnar:
        """The forward pass for greedy actions, without gradients."""
        with torch.no_grad():
            return self._masked(batch, self._forward_inference(batch, **kwargs))

    def forward_exploration(self, batch: Columnar, **kwargs: Any) -> Columnar:
        """The forward pass for sampling, without gradients."""
        with torch.no_grad():
            return self._masked(batch, self._forward_exploration(batch, **kwargs))

    def forward_train(self, batch: Columnar, **kwargs: Any) -> Columnar:
        """The forward pass whose output the loss gets."""
        return self._masked(batch, self._forward_train(batch, **kwargs))

    def get_train_action_dist_cls(self) -> Any:
        """Something whose `from_logits(action_dist_inputs)` gives a `Distribution`."""
        return self.action_dist_cls or self.action_head

    def get_exploration_action_dist_cls(self) -> Any:
        """The same for sampling."""
        return self.action_dist_cls or self.action_head

    def get_inference_action_dist_cls(self) -> Any:
        """The same for greedy actions."""
        return self.action_dist_cls or self.action_head

    def numpy_forward(self) -> Callable[[Columnar], Columnar] | None:
        """A faster equal of the two acting passes, on arrays without a time axis, if the module has one."""
        return None

    def acts_like(self, cls: type, *methods: str) -> bool:
        """Whether neither the acting passes nor `methods` have been overridden or patched since `cls`."""
        return all(getattr(getattr(self, name), "__func__", None) is getattr(cls, name) for name in _ACTING + methods)

    def unwrapped(self) -> "RLModule":
        """Itself: no learner wraps a module."""
        return self

    def get_state(self) -> dict[str, Tensor]:
        """A copy of the weights."""
        return {name: value.detach().to("cpu", copy=True) for name, value in self.state_dict().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Load weights, given as tensors or arrays."""
        self.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})

    def _masked(self, batch: Columnar, output: Columnar) -> Columnar:
        if Columns.ACTION_MASK not in batch or Columns.ACTION_DIST_INPUTS not in output:
            return output
        logits = torch.where(batch[Columns.ACTION_MASK].bool(), output[Columns.ACTION_DIST_INPUTS], ILLEGAL)
        return {**output, Columns.ACTION_DIST_INPUTS: logits}


class RandomRLModule(RLModule):
    """Acts at random, in evaluation too: uniformly among the legal choices, and normally within a Box."""

    def _forward(self, batch: Columnar, **kwargs: Any) -> Columnar:
        obs = batch[Columns.OBS]
        while isinstance(obs, dict | tuple):
            obs = next(iter(obs.values() if isinstance(obs, dict) else obs))
        logits = np.zeros((len(obs), self.action_head.size), np.float32)
        if Columns.ACTION_MASK in batch:
            logits[batch[Columns.ACTION_MASK].numpy() == 0] = ILLEGAL
        actions = self.action_head.to_env(self.action_head.draw(logits, self.rng), normalize=True, clip=True)
        return {Columns.ACTIONS: tree_map(torch.as_tensor, actions)}


def multiply_adds(module: nn.Module) -> int:
    """A rough cost of one row's forward pass, for choosing a thread count. A kernel is applied many times."""
    return sum(p.numel() * (32 if p.ndim > 2 else 1) for p in module.parameters())


def with_time_axis(inputs: Columnar) -> Columnar:
    """Rows as sequences of length one."""
    return {k: v if k == Columns.STATE_IN else tree_map(lambda x: x[:, None], v) for k, v in inputs.items()}
