"""A module at work: from the env's observations to the env's actions. Runners and loaded policies share it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rl.connectors.connector import Connector, ConnectorStep
from rl.core.rl_module.acting import acting_pass
from rl.core.rl_module.numpy_forward import Twin
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.spec import Blueprint
from rl.data import tree
from rl.data.columns import Columns
from rl.data.tensors import to_numpy, to_torch
from rl.data.tree import Tree
from rl.env.spaces import stacker, without_mask
from rl.errors import BadEnvData

Memory = dict[Any, Tree]


class Actor:
    """Acts for N agents at once. The caller keeps their `memory`, whose entries the methods replace."""

    def __init__(self, blueprint: Blueprint, seed: int | None = None, device: torch.device | str = "cpu") -> None:
        self.blueprint, self.module = blueprint, blueprint.build(device=device)
        # A module without weights is a heuristic, which has no use for a GPU.
        self.device = torch.device(device if list(self.module.parameters()) else "cpu")
        self.rng = self.module.rng = np.random.default_rng(seed)
        self.connectors: list[Connector] = list(self.module.connectors)  # type: ignore[arg-type]
        self.stack = stacker(blueprint.observation_space)
        self._head = self.module.action_head
        self.mask_in_obs = blueprint.mask_in_obs
        self._start: Memory = {}
        if self.module.is_stateful():
            self._start[Columns.STATE_IN] = to_numpy(to_torch(self.module.get_initial_state()))
        if self.connectors:
            any_action = self._to_env(self._head.draw(np.zeros((1, self._head.size)), None))
            self._start |= {"first": np.array(True), Columns.ACTIONS: tree.take(any_action, 0)}
            memories = {i: connector.initial_memory() for i, connector in enumerate(self.connectors)}
            self._start |= {i: to_numpy(memory) for i, memory in memories.items() if memory is not None}
        self.has_memory = bool(self._start)
        # Whether what it sees depends on more of the past than the last action and reward.
        self.needs_history = bool(self._start.keys() - {"first", Columns.ACTIONS})
        self._forward: Callable[[Columnar], Columnar] | None = None
        self.prepare(explore=True, training=False)

    def prepare(self, explore: bool, training: bool) -> None:
        """Set the mode, and look anew for overrides at the next step."""
        self._explore, self._training, self._has_looked = explore, training, False

    def initial_memory(self, agents: int) -> Memory:
        return tree.tree_map(lambda leaf: leaf[None].repeat(agents, 0), self._start)

    def observe(self, obs: Tree, rewards: Any, infos: Any, memory: Memory) -> Columnar:
        """The module's inputs, given stacked observations and the rewards since each agent's last action."""
        inputs = {}
        if self.mask_in_obs:
            inputs[Columns.ACTION_MASK], obs = self._mask(obs[Columns.ACTION_MASK]), without_mask(obs)
        elif self.blueprint.mask_in_info:
            inputs[Columns.ACTION_MASK] = self.masks_of(infos)
        elif Columns.ACTION_MASK in infos[0]:
            raise BadEnvData("The env's info has an action_mask, but had none at reset(). Return one there too.")
        if self.connectors:
            first = memory["first"]
            prev_rewards = np.where(first, 0, rewards).astype(np.float32)
            step = ConnectorStep(first, memory[Columns.ACTIONS], prev_rewards, self._training)
            for i, connector in enumerate(self.connectors):
                step.memory = memory.get(i)
                obs = connector.transform(obs, step)
                if i in memory:
                    memory[i] = step.memory
            memory["first"] = np.zeros_like(first)
        inputs[Columns.OBS] = obs
        if Columns.STATE_IN in memory:
            inputs[Columns.STATE_IN] = memory[Columns.STATE_IN]
        return inputs

    def act(self, inputs: Columnar, memory: Memory, live: Any = slice(None)) -> tuple[Columnar, Tree]:
        """The columns to record, and the actions for the env. Only `live` rows need a legal action."""
        if Columns.ACTION_MASK in inputs:
            self._require_a_legal_action(inputs[Columns.ACTION_MASK][live])
        columns = self._pass()(inputs)
        if Columns.STATE_IN in memory:
            memory[Columns.STATE_IN] = columns.pop(Columns.STATE_OUT)
        if Columns.ACTION_DIST_INPUTS in columns:
            if Columns.ACTIONS not in columns:
                rng = self.rng if self._explore else None
                columns[Columns.ACTIONS] = self._head.draw(columns[Columns.ACTION_DIST_INPUTS], rng)
            actions = self._to_env(columns[Columns.ACTIONS])
        else:
            actions = tree.copy(columns[Columns.ACTIONS])
        if self.connectors:
            memory[Columns.ACTIONS] = actions
        columns.update(inputs)
        return columns, actions

    def log_probs(self, columns: Columnar) -> np.ndarray:
        """Of recorded actions, from the recorded distributions. Once per fragment is cheaper than per step."""
        logits, actions = columns[Columns.ACTION_DIST_INPUTS], columns[Columns.ACTIONS]
        dist_cls = self.module.get_exploration_action_dist_cls()
        # Anything else may hold a subclass's own distribution, or a module's own dtypes and shapes.
        if isinstance(self._pass(), Twin) and dist_cls is self._head and "log_probs" in vars(type(dist_cls)):
            return self._head.log_probs(logits, actions)
        logits, actions = to_torch((logits, actions), self.device)
        return to_numpy(dist_cls.from_logits(logits).logp(actions))

    def masks_of(self, infos: Any) -> np.ndarray:
        """An info without a mask allows everything."""
        every = np.ones(self._head.size, bool)
        return self._mask([joined_mask(info.get(Columns.ACTION_MASK, every)) for info in infos])

    def _pass(self) -> Callable[[Columnar], Columnar]:
        if not (self._has_looked and self._forward):
            self._forward = acting_pass(self.module, self._explore, self.device, self._forward)
            self._has_looked = True
        return self._forward

    def _require_a_legal_action(self, masks: np.ndarray) -> None:
        for choice in self._head.choices:
            flags = masks[:, choice]
            # Without a run of zeros as long as a row, no row is empty, and searching bytes is quicker than reducing.
            if bytes(flags.shape[1]) in flags.tobytes() and not flags.any(1).all():
                raise BadEnvData(
                    "An agent must act, but its action_mask allows nothing. Allow an action, such as a pass, "
                    "or end its episode."
                )

    def _to_env(self, actions: Tree) -> Tree:
        return self._head.to_env(actions, self.blueprint.normalize_actions, self.blueprint.clip_actions)

    def _mask(self, masks: Tree) -> np.ndarray:
        mask = np.asarray(masks if type(masks) is np.ndarray else joined_mask(masks), bool)
        if mask.shape[1:] != (self._head.size,) or self._head.log_stds:
            raise BadEnvData(
                f"action_mask has shape {mask.shape[1:]}, which does not fit {self.blueprint.action_space}. "
                "Masks are for discrete actions, and have a flag per choice, one choice after another."
            )
        return mask


def joined_mask(mask: Any) -> Any:
    """Gymnasium writes a MultiDiscrete mask as a tuple of masks."""
    if isinstance(mask, tuple | dict) and np.ndim(next(tree.leaves(mask))[1]):
        return np.concatenate([leaf for _, leaf in tree.leaves(mask)], -1)
    return mask
