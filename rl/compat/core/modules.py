"""The base classes of modules that were written for RLlib."""

import copy
import inspect
from abc import ABCMeta
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from rl.checkpoint.checkpoint import Checkpoint
from rl.checkpoint.classes import is_built_in
from rl.checkpoint.names import full_name
from rl.compat.core.distributions import WithRLlibMethods
from rl.compat.core.model_config import as_options
from rl.compat.paths import locate
from rl.compat.refusals import ATTRIBUTES, POLICY, missing_attribute, refuse
from rl.core import rl_module as core
from rl.data import columns
from rl.policy import Policy, load_policy, module_weights


class Columns(columns.Columns):
    """A loss also gets `terminateds`, `truncateds`, `loss_mask` and, with sequences, `seq_lens`."""

    TERMINATEDS, TRUNCATEDS, SEQ_LENS, NEXT_OBS = "terminateds", "truncateds", "seq_lens", "new_obs"
    EPS_ID, AGENT_ID, MODULE_ID, ACTION_PROB = "eps_id", "agent_id", "module_id", "action_prob"
    RETURNS_TO_GO, INTRINSIC_REWARDS, ACTIONS_FOR_ENV = "returns_to_go", "intrinsic_rewards", "actions_for_env"


class SampleBatch(Columns):
    """Only its column names."""

    CUR_OBS, PREV_ACTIONS, PREV_REWARDS, DONES = "obs", "prev_actions", "prev_rewards", "dones"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        refuse("Making a SampleBatch", f"A module takes a dict of tensors. {POLICY}")


class _PassingRLlibsKeywords(ABCMeta):
    """RLlib always gives these to a module, so a user's constructor may require them."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        parameters = inspect.signature(cls.__init__).parameters  # type: ignore[misc]
        takes_any = any(own.kind is own.VAR_KEYWORD for own in parameters.values())
        usual = {"inference_only": False, "catalog_class": None}
        passed = {name: value for name, value in usual.items() if not args and (takes_any or name in parameters)}
        return super().__call__(*args, **passed | kwargs)


class RLModule(core.RLModule, metaclass=_PassingRLlibsKeywords):
    """As in RLlib, a Dict observation arrives whole, and an `action_mask` in it is the module's to apply."""

    framework = "torch"
    observes_action_mask = True

    def __init__(
        self,
        *,
        observation_space: Any = None,
        action_space: Any = None,
        model_config: Any = None,
        inference_only: bool | None = None,
        learner_only: bool = False,
        catalog_class: Any = None,
        **others: Any,
    ) -> None:
        self.inference_only, self.learner_only = bool(inference_only), learner_only
        options = as_options(model_config)
        super().__init__(observation_space=observation_space, action_space=action_space, model_config=options, **others)
        head: Any = self.action_head
        head.from_logits = partial(WithRLlibMethods, partial(type(head).from_logits, head))

    def forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self.forward_train(batch, **kwargs)

    def get_train_action_dist_cls(self) -> Any:
        return self.get_inference_action_dist_cls()

    def get_exploration_action_dist_cls(self) -> Any:
        return self.get_inference_action_dist_cls()

    def get_state(self, *components: Any, **how: Any) -> dict[str, Tensor]:
        return super().get_state()

    def restore_from_path(self, path: Any) -> None:
        folder, inside = locate(path)
        self.set_state(module_weights(Checkpoint(folder), inside[0] if inside else None)[1])

    @classmethod
    def from_checkpoint(cls, path: Any) -> Any:
        """Takes RLlib's `CHECKPOINT/learner_group/learner/rl_module`, with or without an id. It trusts the files."""
        folder, inside = locate(path)
        if inside == ():
            return MultiRLModule.from_checkpoint(folder)
        saved = load_policy(folder, inside[0] if inside else None, trust=True).module
        if is_built_in(cls) or isinstance(saved, cls) or full_name(cls) in map(full_name, type(saved).__mro__[1:]):
            return saved
        return Policy(replace(saved.blueprint, module_class=cls), saved.get_state()).module

    def __getattr__(self, name: str) -> Any:
        if name in ATTRIBUTES and name not in self._modules:
            raise missing_attribute(type(self).__name__, name)
        return super().__getattr__(name)


class TorchRLModule(RLModule):
    """The same as `RLModule`, since torch is the only framework."""


class MultiRLModule(dict[str, Any]):
    """Modules by id. A subclass may add layers in `setup`, and join the modules in `_forward` or its kin."""

    framework = "torch"

    def __init__(self, *args: Any, rl_module_specs: Any = None, model_config: Any = None, **others: Any) -> None:
        super().__init__(*args)
        self.rl_module_specs, self.model_config = rl_module_specs or {}, model_config or {}
        self.setup()

    @property
    def _rl_modules(self) -> dict[str, Any]:
        return self

    def setup(self) -> None:
        self.update({key: spec.build() for key, spec in self.rl_module_specs.items()})

    def add_module(self, module_id: str, module: Any, **how: Any) -> None:
        self[module_id] = module

    def parameters(self) -> list[Tensor]:
        owners = [value for value in (*self.values(), *vars(self).values()) if isinstance(value, nn.Module)]
        return list(dict.fromkeys(parameter for owner in owners for parameter in owner.parameters()))

    @classmethod
    def from_checkpoint(cls, path: Any) -> "MultiRLModule":
        folder, _ = locate(path)
        return cls({key: load_policy(folder, key, trust=True).module for key in Checkpoint(folder).keys("modules")})

    def foreach_module(self, func: Callable[[str, Any], Any], *, return_dict: bool = False) -> Any:
        found = {key: func(key, module) for key, module in self.items()}
        return found if return_dict else list(found.values())

    def forward_inference(self, batch: Mapping[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._forward_inference(batch, **kwargs)

    def forward_exploration(self, batch: Mapping[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._forward_exploration(batch, **kwargs)

    def forward_train(self, batch: Mapping[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._forward_train(batch, **kwargs)

    def _forward(self, batch: Mapping[str, Any], **kwargs: Any) -> dict[str, Any]:
        return {key: self[key]._forward(own, **kwargs) for key, own in batch.items()}

    def _forward_inference(self, batch: Mapping[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._each("forward_inference", batch, kwargs)

    def _forward_exploration(self, batch: Mapping[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._each("forward_exploration", batch, kwargs)

    def _forward_train(self, batch: Mapping[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._each("forward_train", batch, kwargs)

    def _each(self, method: str, batch: Mapping[str, Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        if type(self)._forward is not MultiRLModule._forward:
            return self._forward(batch, **kwargs)
        return {key: getattr(self[key], method)(own, **kwargs) for key, own in batch.items()}

    def get_state(self, *components: Any, **how: Any) -> dict[str, Any]:
        return {key: module.get_state() for key, module in self.items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for key, weights in state.items():
            self[key].set_state(weights)


class ValueFunctionAPI:
    """Marks a module that defines `compute_values`."""


class QNetAPI:
    """Marks a module that defines `compute_q_values`, which is all that DQN calls."""


class InferenceOnlyAPI:
    """Has no use here: runners hold whole modules."""


class TargetNetworkAPI:
    """Has no use here: a learner's target network is a copy of the whole module."""


def make_target_network(main_net: nn.Module) -> nn.Module:
    """A copy that takes no gradients."""
    return copy.deepcopy(main_net).requires_grad_(False)
