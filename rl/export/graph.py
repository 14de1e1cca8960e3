"""One greedy step of a `Policy`, as a function from tensors to tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl.connectors import ConnectorStep
from rl.core.rl_module.actor import Actor
from rl.core.rl_module.rl_module import with_time_axis
from rl.data import tree
from rl.data.columns import Columns
from rl.data.tensors import to_torch
from rl.data.tree import Tree
from rl.env.spaces import bounded, without_mask
from rl.export import connectors

REWARD, STATE, NEXT_STATE = "reward", "state", "next_state"


class PolicyGraph(nn.Module):
    """All that a policy remembers is one row of floats, `state`. Zeros stand for an episode's start."""

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.module, self._actor, self._blueprint = actor.module, actor, actor.blueprint
        self._start = to_torch(actor.initial_memory(1))
        self.reads_rewards = any(map(connectors.reads_rewards, actor.connectors))
        # The built-in connectors that have no memory do not look at `first` or the last action either.
        remembers = self.reads_rewards or bool(self._start.keys() - {"first", Columns.ACTIONS})
        self.state_size = 1 + sum(leaf.numel() for _, leaf in tree.leaves(self._start)) if remembers else 0
        self._layout: Tree = None
        self.output_names: list[str] = []
        _, self._seen = self._blueprint.connect()

    def bind(self, inputs: Mapping[str, Tree]) -> dict[str, np.ndarray]:
        """The leaves of `inputs` by name. `forward` takes tensors like these, in this order."""
        self._layout = dict(inputs)
        return dict(tree.leaves(self._layout))

    def forward(self, *leaves: Tensor) -> tuple[Tensor, ...]:
        remaining = iter(leaves)
        given = tree.tree_map(lambda _: next(remaining), self._layout)
        memory = self._unpacked(given[STATE]) if self.state_size else {}
        batch = self._observe(given, memory)
        is_sequence = self.module.is_sequence()
        output = dict(self.module.forward_inference(with_time_axis(batch) if is_sequence else batch))
        if Columns.STATE_IN in memory:
            memory[Columns.STATE_IN] = output[Columns.STATE_OUT]
        output = {key: output[key] for key in (Columns.ACTIONS, Columns.ACTION_DIST_INPUTS) if key in output}
        if is_sequence:
            output = tree.take(output, np.s_[:, 0])
        if (logits := output.get(Columns.ACTION_DIST_INPUTS)) is not None:
            own = output.pop(Columns.ACTIONS, None)
            own = self.module.get_inference_action_dist_cls().from_logits(logits).mode() if own is None else own
            output = {Columns.ACTIONS: self._to_env(self._blueprint.action_space, own), **output}
        if self.state_size:
            memory |= {"first": torch.zeros_like(given[STATE][:, 0]), Columns.ACTIONS: output[Columns.ACTIONS]}
            kept = tree.leaves(tree.tree_map(lambda _, leaf: leaf, self._start, memory))
            parts = [leaf.reshape(leaf.shape[0], -1).float() for _, leaf in kept if leaf.numel()]
            output[NEXT_STATE] = torch.cat([torch.ones_like(given[STATE][:, :1]), *parts], 1)
        self.output_names[:], values = zip(*tree.leaves(output))
        return values

    def _unpacked(self, state: Tensor) -> dict[Any, Tree]:
        is_under_way, used = state[:, :1] > 0, 1

        def unpack(start: Tensor) -> Tensor:
            nonlocal used
            used += (size := start.numel())
            if not size:  # Torch's exporter crashes on reshaping an empty tensor.
                return state[:, :0]
            values = torch.where(is_under_way, state[:, used - size : used], start.reshape(1, size).float())
            return values.reshape(state.shape[0], *start.shape[1:]).to(start.dtype)

        memory: dict[Any, Tree] = tree.tree_map(unpack, self._start)
        return memory

    def _observe(self, given: dict[str, Tree], memory: dict[Any, Tree]) -> dict[str, Tree]:
        """As `Actor.observe`."""
        obs, batch = given[Columns.OBS], {}
        if self._actor.mask_in_obs:
            masks = [leaf for _, leaf in tree.leaves(obs[Columns.ACTION_MASK])]
            batch[Columns.ACTION_MASK], obs = torch.cat([mask.float() for mask in masks], -1) != 0, without_mask(obs)
        elif Columns.ACTION_MASK in given:
            batch[Columns.ACTION_MASK] = given[Columns.ACTION_MASK]
        step: Any = ConnectorStep(memory.get("first"), memory.get(Columns.ACTIONS), given.get(REWARD), False)  # type: ignore[arg-type]
        if "first" in memory:
            rewards = given.get(REWARD, torch.zeros_like(given[STATE][:, 0]))
            step.prev_rewards = torch.where(step.first, torch.zeros_like(rewards), rewards)
        for index, connector in enumerate(self._actor.connectors):
            step.memory = memory.get(index)
            obs = connectors.transform(connector, obs, step, self._seen[index], self._blueprint.action_space)
            if index in memory:
                memory[index] = step.memory
        state = {Columns.STATE_IN: memory[Columns.STATE_IN]} if Columns.STATE_IN in memory else {}
        return {**batch, Columns.OBS: obs, **state}

    def _to_env(self, space: Any, actions: Tree) -> Tree:
        """As `ActionHead.to_env`."""
        if isinstance(space, spaces.Dict):
            return {key: self._to_env(part, actions[key]) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self._to_env, space, actions))
        if space.dtype.kind != "f":
            start = space.low if isinstance(space, spaces.Box) else getattr(space, "start", 0)
            actions = actions + torch.tensor(np.asarray(start, np.int64))
        else:
            if self._blueprint.normalize_actions:
                low, high = np.where(bounded(space), space.low, -1), np.where(bounded(space), space.high, 1)
                actions = torch.tensor(high / 2 + low / 2) + torch.tensor(high / 2 - low / 2) * actions
            if self._blueprint.normalize_actions or self._blueprint.clip_actions:
                actions = actions.maximum(torch.tensor(space.low)).minimum(torch.tensor(space.high))
        return actions.to(torch.from_numpy(np.zeros(0, space.dtype)).dtype)
