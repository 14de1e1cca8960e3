"""DQN's module, whose `action_dist_inputs` are action values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rl.core.rl_module.action_heads import EpsilonGreedyHead
from rl.core.rl_module.layers import Encoder, mlp
from rl.core.rl_module.model_config import off_policy_model_config
from rl.core.rl_module.numpy_forward import numpy_twin
from rl.core.rl_module.rl_module import Columnar, RLModule
from rl.core.rl_module.trunk import initial_state, lstm_after, run_trunk
from rl.core.rl_module.value_layers import NoisyHead, atoms_of
from rl.data.columns import Columns
from rl.data.tensors import to_torch
from rl.data.tree import Tree, leaves
from rl.ops.values import expected

OPTIONS = ("dueling", "atoms", "sigma0")


class DQNModule(RLModule):
    """`encoder`, an optional `lstm`, the head `af` and, if it is dueling, the head `vf`.

    A subclass may replace `setup` and `_forward`. The buffer `epsilon` reaches the runners with the weights.
    With `atoms`, a pass also returns their logits, `[..., actions, atoms]`, as `embeddings`.
    """

    epsilon: Tensor
    atoms: Tensor | None
    noise_size = 0  # The standard normal numbers that noisy heads take per row, from the column `noise`.

    def __init__(self, *, action_space: spaces.Space, **kwargs: Any) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(
                f"DQN needs Discrete actions, not {action_space}. Use SAC for a Box, and PPO for the rest."
            )
        super().__init__(action_space=action_space, **kwargs)
        self.register_buffer("epsilon", torch.zeros(()))
        self.register_buffer("atoms", atoms_of(self.model_config.get("atoms")), persistent=False)
        self.action_head = EpsilonGreedyHead(action_space, self.epsilon)
        if "sigma0" in self.model_config:
            self._make_noisy(self.model_config["sigma0"])

    def setup(self) -> None:
        config = off_policy_model_config(self.model_config, (128, 128), OPTIONS, type(self) is not DQNModule)
        if config.vf_fcnet_hiddens is not None:
            raise ValueError("model_config has vf_fcnet_hiddens, but DQN has one network. Set fcnet_hiddens.")
        self.encoder = Encoder(self.observation_space, config)
        self.lstm, size = lstm_after(self.encoder, config)
        head = size, config.head_fcnet_hiddens, config.head_fcnet_activation
        atoms = self.model_config["atoms"][2] if "atoms" in self.model_config else 1
        self.af = mlp(*head, self.action_head.size * atoms, gain=0.01)
        self.vf = mlp(*head, atoms, gain=0.01) if self.model_config.get("dueling", True) else None

    def get_initial_state(self) -> Tree:
        return initial_state(getattr(self, "lstm", None))

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """Moving to a device replaces the buffer that the head reads."""
        super()._apply(*args, **kwargs)
        if "epsilon" in self._buffers:
            self.action_head = EpsilonGreedyHead(self.action_space, self.epsilon)  # type: ignore[arg-type]
        return self

    def _make_noisy(self, sigma0: float) -> None:
        if not isinstance(getattr(self, "af", None), torch.nn.Sequential):
            raise ValueError(f"noisy needs the heads `af` and `vf`, and {type(self).__name__} has none. Drop it.")
        self.af, self.vf = NoisyHead.like(self.af, sigma0), self.vf and NoisyHead.like(self.vf, sigma0)
        self._noise_sizes = [sum(head.noise_sizes) for head in (self.af, self.vf) if isinstance(head, NoisyHead)]
        self.noise_size = sum(self._noise_sizes)

    def _forward(self, batch: Columnar, **kwargs: Any) -> Columnar:
        features, state = run_trunk(self.encoder, self.lstm, batch)
        heads = [self.af] if self.vf is None else [self.af, self.vf]
        if self.noise_size and Columns.NOISE in batch:
            noises = batch[Columns.NOISE][..., : self.noise_size].split(self._noise_sizes, -1)
            outputs = [head(features, noise) for head, noise in zip(heads, noises)]
        else:
            outputs = [head(features) for head in heads]
        output: Columnar = {Columns.STATE_OUT: state} if state else {}
        if self.atoms is None:
            return {Columns.ACTION_DIST_INPUTS: outputs[0] if self.vf is None else _dueling(*outputs), **output}
        logits = _atom_logits(len(self.atoms), *outputs)
        return {Columns.ACTION_DIST_INPUTS: expected(logits, self.atoms), Columns.EMBEDDINGS: logits, **output}

    def _forward_exploration(self, batch: Columnar, **kwargs: Any) -> Columnar:
        if self.noise_size:
            rows = len(next(leaves(batch[Columns.OBS]))[1])
            shape = (rows, 1, self.noise_size) if self.is_sequence() else (rows, self.noise_size)
            batch = {**batch, Columns.NOISE: to_torch(self.rng.standard_normal(shape, np.float32), self.epsilon.device)}
        return self._forward(batch, **kwargs)

    def numpy_forward(self) -> Callable[[Columnar], Columnar] | None:
        if not self.acts_like(DQNModule):
            return None
        heads = [self.af] if self.vf is None else [self.af, self.vf]
        if self.atoms is None:
            return numpy_twin(self, heads, None if self.vf is None else _dueling)
        atoms = self.atoms.numpy()

        def means(*outputs: np.ndarray) -> np.ndarray:
            logits = _atom_logits(len(atoms), *outputs)
            odds = np.exp(logits - logits.max(-1, keepdims=True))
            return odds.dot(atoms) / odds.sum(-1)

        return numpy_twin(self, heads, means)


def _dueling(advantages: Any, values: Any, axis: int = -1) -> Any:
    """Wang et al. 2016, eq. 9."""
    return advantages + (values - advantages.mean(axis, keepdims=True))


def _atom_logits(atoms: int, advantages: Any, values: Any = None) -> Any:
    """Dueling applies to each atom's logit (Hessel et al. 2018)."""
    advantages = advantages.reshape(*advantages.shape[:-1], advantages.shape[-1] // atoms, atoms)
    return advantages if values is None else _dueling(advantages, values[..., None, :], -2)
