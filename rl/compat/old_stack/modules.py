"""A `TorchModelV2` as one of our modules, and one of our modules as a `TorchModelV2`."""

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl.compat.core.modules import Columns, TorchRLModule
from rl.compat.old_stack.models import ModelCatalog, SlimFC, TorchModelV2
from rl.compat.old_stack.spaces import Preprocessor, converted
from rl.core.rl_module.distributions import ILLEGAL
from rl.core.rl_module.layers import Flat
from rl.core.rl_module.rl_module import Columnar
from rl.data import tree
from rl.data.tensors import to_torch
from rl.env.spaces import at, leaf_spaces

PREFIX = "model_v2."


class ModelV2Module(TorchRLModule):
    """Runs the `TorchModelV2` that `model_config["model"]` describes, which it holds as `model_v2`."""

    def setup(self) -> None:
        self._make_model(self.model_config["model"], self.action_head.size)

    def get_initial_state(self) -> Any:
        return {str(index): torch.as_tensor(part) for index, part in enumerate(self.model_v2.get_initial_state())}

    def _forward(self, batch: Columnar, **kwargs: Any) -> Columnar:
        obs, state = batch[Columns.OBS], list(batch.get(Columns.STATE_IN, {}).values())
        self._rows, seq_lens = [-1], None
        if state:  # The model takes its sequences one after another. Padding follows each, and changes no real row.
            self._rows = count, length = list(next(tree.leaves(obs))[1].shape[:2])
            obs, seq_lens = tree.tree_map(lambda leaf: leaf.flatten(0, 1), obs), torch.full([count], length)
        if self._flats:
            obs = torch.cat([flat(at(obs, path)) for path, flat in zip(self._paths, self._flats)], -1)
        outputs, state = self.model_v2({"obs": obs, "is_training": self.training}, state, seq_lens)
        found = {Columns.ACTION_DIST_INPUTS: outputs.clamp(min=ILLEGAL).reshape(*self._rows, outputs.shape[-1])}
        return found | ({Columns.STATE_OUT: {str(index): part for index, part in enumerate(state)}} if state else {})

    def _forward_train(self, batch: Columnar, **kwargs: Any) -> Columnar:
        """A model keeps what its critic needs from its latest pass, so the values are taken at once."""
        output = self._forward(batch)
        if type(self.model_v2).value_function is not TorchModelV2.value_function:
            output[Columns.EMBEDDINGS] = self.model_v2.value_function().reshape(self._rows)
        return output

    def compute_values(self, batch: Columnar, embeddings: Any = None) -> Tensor:
        if embeddings is not None:
            return embeddings
        self._forward(batch)
        return self.model_v2.value_function().reshape(self._rows)

    def _make_model(self, options: Mapping[str, Any], outputs: int) -> None:
        space, is_raw = self.observation_space, options.get("_disable_preprocessor_api")
        leaves = [] if is_raw or isinstance(space, spaces.Box) else list(leaf_spaces(space))
        self._paths, self._flats = [path for path, _ in leaves], nn.ModuleList(Flat(leaf) for _, leaf in leaves)
        package = _spaces_known_to(options["custom_model"])
        seen = converted(space if is_raw else Preprocessor(space).observation_space, package)
        if leaves:
            seen.original_space = converted(space, package)
        self.model_v2 = ModelCatalog.get_model_v2(seen, converted(self.action_space, package), outputs, options)


class ModelV2QFunction(ModelV2Module):
    """For DQN. With `hiddens` the model gives features for the heads, and without it gives the action values."""

    def setup(self) -> None:
        options, hiddens, count = self.model_config["model"], self.model_config["hiddens"], self.action_head.size
        size = [256, *options.get("fcnet_hiddens", ())][-1] if hiddens else count
        self._make_model({**options, "no_final_linear": True} if hiddens else options, size)

        def head(outputs: int) -> nn.Module:
            layers = [SlimFC(before, after, None, "relu") for before, after in zip([size, *hiddens], hiddens)]
            return nn.Sequential(*layers, SlimFC(hiddens[-1], outputs))

        self.af = head(count) if hiddens else nn.Identity()
        self.vf = head(1) if hiddens and self.model_config["dueling"] else None

    def compute_q_values(self, batch: Columnar) -> Columnar:
        output = self._forward(batch)
        values = self.af(features := output.pop(Columns.ACTION_DIST_INPUTS))
        if self.vf is not None:
            values = values + self.vf(features) - values.mean(-1, keepdim=True)
        return {"qf_preds": values, **output}


def _spaces_known_to(model_class: Any) -> Any:
    """A model in a file that imports gym tests its spaces against gym's classes."""
    for value in getattr(model_class.__init__, "__globals__", {}).values():
        home = value.__name__ if isinstance(value, ModuleType) else value.__module__ if isinstance(value, type) else ""
        if home.partition(".")[0] == "gym":
            return sys.modules["gym"].spaces
    return spaces


def model_of(module: Any) -> Any:
    """The user's model in this module, if it has one."""
    return getattr(getattr(module, "q_function", module), "model_v2", None)


def named_as_in_module(blueprint: Any, weights: Mapping[str, Any]) -> dict[str, Any]:
    """A policy names its weights as its model does."""
    if blueprint is None or not issubclass(blueprint.module_class, ModelV2Module):
        return dict(weights)
    return {name if name.startswith((PREFIX, "connectors.")) else PREFIX + name: own for name, own in weights.items()}


class ModuleAsModel(nn.Module):
    """What `policy.model` is for a module that has no `TorchModelV2`."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, input_dict: Mapping[str, Any], state: Any = None, seq_lens: Any = None) -> tuple[Tensor, Any]:
        if self.module.is_stateful():
            raise ValueError(
                "A recurrent default model cannot be called. Use policy.compute_single_action(obs, state)."
            )
        self._batch = {Columns.OBS: to_torch(input_dict["obs"])}
        return self.module.forward_train(self._batch)[Columns.ACTION_DIST_INPUTS], state or []

    def value_function(self) -> Tensor:
        return self.module.compute_values(self._batch)

    def get_initial_state(self) -> list[Any]:
        return [leaf for _, leaf in tree.leaves(to_torch(self.module.get_initial_state()))]

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.load_state_dict(*args, **kwargs)
