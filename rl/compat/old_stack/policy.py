"""What `get_policy()` gives: a copy of one module, for its weights, for acting and for export."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from rl import policy as core
from rl.checkpoint import checkpoint
from rl.compat.old_stack.modules import PREFIX, ModuleAsModel, model_of, named_as_in_module
from rl.compat.old_stack.spaces import Preprocessor
from rl.compat.paths import locate
from rl.compat.refusals import POLICY, missing_attribute, refuse
from rl.compat.spellings import say_once
from rl.core.rl_module.dqn_module import DQNModule
from rl.core.rl_module.rl_module import RandomRLModule, with_time_axis
from rl.core.rl_module.spec import Blueprint
from rl.data import tree
from rl.data.columns import Columns
from rl.data.tensors import to_numpy, to_torch
from rl.extras import require_extra


class Policy:
    """The type of what `get_policy()` gives. A subclass of your own is refused."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not ModulePolicy:
            refuse(f"Making a {cls.__name__}, which is a Policy,", POLICY)
        return super().__new__(cls)

    @staticmethod
    def from_checkpoint(checkpoint: Any, policy_ids: Any = None) -> Any:
        """The policies of an algorithm's checkpoint by id, or the one that a path leads to. It trusts the files."""
        return _load(checkpoint, policy_ids)


class RandomPolicy(Policy):
    """As a `PolicySpec`'s class, it stands for `rl.RandomRLModule`."""


class DefaultPolicy(Policy):
    """As a `PolicySpec`'s class, it stands for the algorithm's own module."""


PPOTorchPolicy = APPOTorchPolicy = ImpalaTorchPolicy = DQNTorchPolicy = SACTorchPolicy = DefaultPolicy


def module_class_of(policy_class: Any) -> Any:
    """What takes the place of a policy's class. None stands for the algorithm's own module."""
    if policy_class not in (None, DefaultPolicy, ModulePolicy, RandomPolicy):
        refuse(f"The policy class {getattr(policy_class, '__name__', policy_class)}", POLICY)
    return RandomRLModule if policy_class is RandomPolicy else None


class State(list[np.ndarray]):
    """A recurrent state, which also carries what the connectors remember."""

    memory: dict[Any, Any]


class ModulePolicy(Policy):
    """`latest` gives a handle to the weights that it follows, and `publish` takes those that the user sets."""

    def __init__(
        self,
        module_id: str,
        blueprint: Blueprint,
        config: Any,
        latest: Callable[[], Any],
        publish: Callable[[Mapping[str, Any]], None] | None = None,
    ) -> None:
        self.module_id, self.blueprint, self.config = module_id, blueprint, config
        self._latest, self._publish, self._version = latest, publish, latest().version
        self._player = core.Policy(blueprint, latest().load(), getattr(config, "seed", None))
        self._model: Any = None
        self.observation_space = Preprocessor(blueprint.observation_space).observation_space
        self.observation_space_struct = blueprint.observation_space
        self.action_space = self.action_space_struct = blueprint.action_space
        self.device = torch.device("cpu")

    @property
    def model(self) -> Any:
        """Weights that are loaded into it are trained from the next `train()` on."""
        module = self.refresh()
        if self._model is None:
            self._model = ModuleAsModel(module) if model_of(module) is None else model_of(module)
        return self._model

    def refresh(self) -> Any:
        """The module, with the latest weights."""
        if (handle := self._latest()).version != self._version:
            self._player.module.set_state(handle.load())
            self._version = handle.version
        return self._player.module

    def publish_edits(self) -> None:
        if self._model is not None and self._publish and (handle := self._latest()).version == self._version:
            own, theirs = self._player.module.get_state(), handle.load()
            if not all(torch.equal(value, theirs[name]) for name, value in own.items()):
                self._publish(own)

    def get_weights(self) -> dict[str, np.ndarray]:
        return {name.removeprefix(PREFIX): value.numpy() for name, value in self.refresh().get_state().items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        if self._publish is None:
            refuse("Setting the weights of a worker's policy", "Call algorithm.set_weights({policy_id: weights}).")
        kept = {name: value for name, value in self.refresh().get_state().items() if name.startswith("connectors.")}
        self._publish(kept | named_as_in_module(self.blueprint, weights))

    def get_state(self) -> dict[str, Any]:
        return {"weights": self.get_weights()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.set_weights(state["weights"])

    def get_initial_state(self) -> list[np.ndarray]:
        return _state_in(self._player.actor.initial_memory(1))

    def is_recurrent(self) -> bool:
        return self._player.module.is_stateful()

    def num_state_tensors(self) -> int:
        return len(self.get_initial_state())

    def act(self, obs: Any, reward: Any, info: Any, explore: bool | None) -> Any:
        """The env's action, from the state that this policy keeps itself."""
        self.refresh()
        mask = (info or {}).get(Columns.ACTION_MASK)
        action = self._player.act(self._raw(obs), action_mask=mask, reward=reward or 0.0, explore=self._does(explore))
        return np.int64(action) if isinstance(action, int) else action

    def decide(self, obs: Any, state: Any, reward: Any, info: Any, explore: bool | None) -> tuple[Any, Any, Any, Any]:
        """The module's action, the env's, the next state, and the module's other outputs."""
        module, actor = self.refresh(), self._player.actor
        if self.blueprint.mask_in_info and Columns.ACTION_MASK not in (info or {}):
            raise ValueError("This policy was trained with masks. Pass info=, as the env gave it.")
        memory = self._player.memory if state is None else self._memory_of(state)
        actor.prepare(self._does(explore), training=False)
        inputs = actor.observe(actor.stack([self._raw(obs)]), np.array([reward or 0.0]), [info or {}], memory)
        columns, actions = actor.act(inputs, memory)
        others = {}
        if Columns.ACTION_DIST_INPUTS in columns:
            logp = actor.log_probs(columns)
            others = {"action_dist_inputs": columns[Columns.ACTION_DIST_INPUTS], "action_logp": logp}
            others["action_prob"] = np.exp(logp)
        if isinstance(module, DQNModule):
            others["q_values"] = columns[Columns.ACTION_DIST_INPUTS]
        with suppress(NotImplementedError), torch.no_grad():  # It has no critic.
            values = module.compute_values(to_torch(with_time_axis(inputs) if module.is_sequence() else inputs))
            others["vf_preds"] = to_numpy(values).reshape(1)
        own, for_env = (tree.take(batch, 0) for batch in (columns[Columns.ACTIONS], actions))
        return own, for_env, _state_in(memory), tree.take(others, 0)

    def compute_single_action(
        self,
        obs: Any = None,
        state: Any = None,
        *,
        prev_reward: Any = None,
        info: Any = None,
        explore: bool | None = None,
        input_dict: Any = None,
        **others: Any,
    ) -> tuple[Any, Any, dict[str, Any]]:
        """As in RLlib, the action is the module's own: pass one in a Box through `unsquash_action`."""
        action, _, state, outputs = self.decide(
            input_dict["obs"] if obs is None else obs, state, prev_reward, info, explore
        )
        return action, state, outputs

    def compute_actions(
        self, obs_batch: Any, state_batches: Any = None, *, explore: bool | None = None, **others: Any
    ) -> tuple[Any, list[np.ndarray], dict[str, Any]]:
        rows = tree.unstack(to_numpy(obs_batch)) if isinstance(obs_batch, dict | torch.Tensor) else obs_batch
        states = [[part[index] for part in state_batches or ()] for index in range(len(rows))]
        actions, _, after, outputs = zip(*(self.decide(*row, None, None, explore) for row in zip(rows, states)))
        return tree.stack(actions), [np.stack(parts) for parts in zip(*after)], tree.stack(outputs)

    def export_checkpoint(self, export_dir: Any, **how: Any) -> None:
        """Write a folder for `Policy.from_checkpoint` and `rl.load_policy`."""
        modules = {"modules": {self.module_id: self.refresh().get_state()}, "optimizers": {}}
        objects = {"modules": {self.module_id: vars(self.blueprint)}, "explore": self._does(None)}
        checkpoint.write(export_dir, {"learner_group": {"learner": modules}}, objects)

    def export_model(self, export_dir: Any, onnx: int | None = None) -> None:
        """Write `model.pt` or, with an opset, `model.onnx`, whose `output` is the logits."""
        module, folder = self.refresh(), Path(export_dir).expanduser()
        if module.connectors:
            say_once("An exported model leaves out the connectors, as in RLlib. `rl export` includes them.")
        if onnx:
            require_extra("onnx", "Export")
            is_flat = model_of(module) is not None or isinstance(self.blueprint.observation_space, spaces.Box)
            if self.is_recurrent() or not is_flat:
                refuse("Exporting this model to ONNX", "Use `rl export`, which takes any observation and state.")
        folder.mkdir(parents=True, exist_ok=True)
        if not onnx:
            return torch.save(self.model, folder / "model.pt", pickle_module=cloudpickle)
        example = torch.zeros(2, *Preprocessor(module.observation_space).shape), torch.zeros(1, dtype=torch.float64)
        with warnings.catch_warnings(action="ignore"):  # The tracer is deprecated, but it alone writes the old opsets.
            torch.onnx.export(
                _Logits(self.model).eval(),
                example,
                folder / "model.onnx",
                input_names=["obs", "state_ins"],
                output_names=["output", "state_outs"],
                dynamic_axes={name: {0: "batch_size"} for name in ("obs", "state_ins", "output", "state_outs")},
                opset_version=onnx,
                dynamo=False,
            )

    def __getattr__(self, name: str) -> Any:
        raise missing_attribute("Policy", name)

    def _does(self, explore: bool | None) -> bool:
        return bool(self.config["explore"] if explore is None else explore)

    def _raw(self, obs: Any) -> Any:
        """Scripts may give an observation that they have put through a preprocessor."""
        space = self.blueprint.observation_space
        obs = to_numpy(obs) if isinstance(obs, torch.Tensor) else obs
        is_flat = isinstance(obs, np.ndarray) and obs.shape == self.observation_space.shape != space.shape
        return spaces.unflatten(space, obs) if is_flat else obs

    def _memory_of(self, state: Sequence[Any]) -> dict[Any, Any]:
        if isinstance(state, State):
            return dict(state.memory)
        memory, parts = self._player.actor.initial_memory(1), [np.asarray(part, np.float32) for part in state]
        wanted = [part.shape for part in _state_in(memory)]
        if parts and [part.shape for part in parts] == wanted:
            given = iter(parts)
            memory[Columns.STATE_IN] = tree.tree_map(lambda _: next(given)[None], memory[Columns.STATE_IN])
        elif any(part.any() for part in parts):
            raise ValueError(f"state must have the shapes {wanted}. Start from policy.get_initial_state().")
        return memory


def _state_in(memory: Mapping[Any, Any]) -> State:
    state = State(leaf[0] for _, leaf in tree.leaves(memory.get(Columns.STATE_IN, {})))
    state.memory = dict(memory)
    return state


class _Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.call, self.layers = model.__call__, getattr(model, "module", model)

    def forward(self, obs: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.call({"obs": obs})[0], state + 0


class FixedWeights:
    """Stands in for a handle of the weight store."""

    def __init__(self, load: Callable[[], Mapping[str, Any]], version: int = 0) -> None:
        self.load, self.version = load, version


def _load(path: Any, policy_ids: Any) -> Any:
    folder, inside = locate(path)
    saved = checkpoint.Checkpoint(folder, trust=True)
    is_exported = "explore" in saved.keys()  # noqa: SIM118
    config = {"explore": saved.object("explore") if is_exported else saved.object("config", "explore")}

    def one(module_id: str | None) -> ModulePolicy:
        module_id, weights = core.module_weights(saved, module_id)
        handle = FixedWeights(lambda: weights)

        def publish(new: Mapping[str, Any]) -> None:
            handle.load, handle.version = lambda: new, handle.version + 1

        return ModulePolicy(module_id, Blueprint(**saved.object("modules", module_id)), config, lambda: handle, publish)

    if inside or is_exported:
        return one(inside[0] if inside else None)
    return {module_id: one(module_id) for module_id in policy_ids or saved.keys("modules")}
