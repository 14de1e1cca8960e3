"""`TorchModelV2`, the catalog in which users register theirs, and the layers that they build them from."""

import inspect
import itertools
import math
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from rl.compat.core.layers import Convolutions, get_activation_fn, normc_initializer, with_last_unpadded
from rl.compat.core.model_config import MODEL_DEFAULTS, DefaultModelConfig
from rl.compat.old_stack.spaces import Preprocessor, converted, restore_original_dimensions
from rl.compat.refusals import MODULE, refuse, refuse_stand_in
from rl.errors import suggest

REGISTERED: dict[str, Any] = {}


class InputDict(dict[str, Any]):
    """What a model's `forward` gets."""

    is_training = property(lambda self: self.get("is_training", False))

    def __missing__(self, key: str) -> Any:
        refuse(f"Reading input_dict[{key!r}]", "A model gets obs and obs_flat. Put what else it needs in the former.")


class TorchModelV2:
    """Subclass it together with `nn.Module`, and define `forward` and `value_function`."""

    framework = "torch"

    def __init__(self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: str) -> None:
        self.obs_space, self.action_space, self.num_outputs = obs_space, action_space, num_outputs
        self.model_config, self.name = model_config, name
        self.view_requirements: dict[str, Any] = {}
        self.tower_stats: dict[str, Any] = {}

    def __call__(self, input_dict: Mapping[str, Any], state: Any = None, seq_lens: Any = None) -> tuple[Any, Any]:
        obs = input_dict["obs"]
        flat = obs.flatten(1) if isinstance(obs, Tensor) and obs.ndim > 2 else obs
        inputs = InputDict(input_dict, obs=restore_original_dimensions(obs, self.obs_space), obs_flat=flat)
        outcome = self.forward(inputs, state or [], seq_lens)
        if not (isinstance(outcome, tuple | list) and len(outcome) == 2):
            raise ValueError(f"{type(self).__name__}.forward() must return its outputs and the list of its states.")
        self._last_output = outcome[0]
        return outcome[0], outcome[1] or state or []

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward().")

    def value_function(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define value_function() to be trained.")

    def get_initial_state(self) -> list[Any]:
        return []

    def custom_loss(self, policy_loss: Any, loss_inputs: Any) -> Any:
        return policy_loss

    def metrics(self) -> dict[str, Any]:
        return {}

    def last_output(self) -> Any:
        return self._last_output

    def is_time_major(self) -> bool:
        return bool(self.model_config.get("_time_major"))

    def variables(self: Any, as_dict: bool = False) -> Any:
        return dict(self.named_parameters()) if as_dict else list(self.parameters())

    def trainable_variables(self, as_dict: bool = False) -> Any:
        found = {name: value for name, value in self.variables(as_dict=True).items() if value.requires_grad}
        return found if as_dict else list(found.values())


ModelV2 = TorchModelV2


class DQNTorchModel(TorchModelV2, nn.Module):
    """A base for DQN's models. The heads that `hiddens` and `dueling` ask for are put on top of its outputs."""

    def __init__(self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: str, **_: Any):
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)


class RecurrentNetwork(TorchModelV2):
    """Define `forward_rnn`, which gets flat observations with a time axis, and `get_initial_state`."""

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> Any:
        inputs = add_time_dimension(input_dict["obs_flat"].float(), seq_lens=seq_lens, time_major=self.is_time_major())
        outputs, state = self.forward_rnn(inputs, state, seq_lens)
        return (outputs.transpose(0, 1) if self.is_time_major() else outputs).reshape(-1, self.num_outputs), state

    def forward_rnn(self, inputs: Any, state: Any, seq_lens: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward_rnn().")


def add_time_dimension(
    padded_inputs: Tensor, *, seq_lens: Any = None, max_seq_len: int = -1, time_major: bool = False, **_: Any
) -> Tensor:
    """`[B × T, ...]` as `[B, T, ...]`."""
    sequences = padded_inputs.unflatten(0, (-1, max_seq_len) if seq_lens is None else (len(seq_lens), -1))
    return sequences.transpose(0, 1) if time_major else sequences


class _Slim(nn.Module):
    def _make(self, before: list[nn.Module], layer: Any, initializer: Any, activation: Any, bias: float) -> None:
        if initializer:
            initializer(layer.weight)
        if layer.bias is not None:
            nn.init.constant_(layer.bias, bias)
        after = get_activation_fn(activation)
        self._model = nn.Sequential(*before, layer, *([after()] if after else []))

    def forward(self, x: Tensor) -> Tensor:
        return self._model(x)


class SlimFC(_Slim):
    """A linear layer and its activation."""

    def __init__(
        self,
        in_size: int,
        out_size: int,
        initializer: Any = None,
        activation_fn: Any = None,
        use_bias: bool = True,
        bias_init: float = 0.0,
    ) -> None:
        super().__init__()
        layer = nn.Linear(in_size, out_size, use_bias)
        self._make([], layer, initializer or nn.init.xavier_uniform_, activation_fn, bias_init)


class SlimConv2d(_Slim):
    """Zero padding, a convolution and its activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Any,
        stride: Any,
        padding: Any,
        initializer: Any = "default",
        activation_fn: Any = "default",
        bias_init: float = 0,
    ) -> None:
        super().__init__()
        self._make(
            [nn.ZeroPad2d(padding)] if padding else [],
            nn.Conv2d(in_channels, out_channels, kernel, stride),
            nn.init.xavier_uniform_ if initializer == "default" else initializer,
            "relu" if activation_fn == "default" else activation_fn,
            bias_init,
        )


class _BuiltInNetwork(TorchModelV2, nn.Module):
    """A trunk with a policy head and a value head, for which a subclass makes the trunk."""

    def __init__(self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: str) -> None:
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        is_free = bool(model_config.get("free_log_std") and num_outputs)
        computed = num_outputs // 2 if is_free else num_outputs
        self._hidden_layers, size = self._trunk()
        self._logits: nn.Module = nn.Identity()
        if computed and model_config.get("no_final_linear"):
            self._logits = SlimFC(size, computed, normc_initializer(), model_config.get("fcnet_activation"))
        elif computed:
            self._logits = SlimFC(size, computed, normc_initializer(0.01))
        self.num_outputs = num_outputs or size
        self.log_std = nn.Parameter(torch.zeros(computed)) if is_free else None
        self._value_branch_separate = None if model_config.get("vf_share_layers") else self._trunk()[0]
        self._value_branch = SlimFC(size, 1, normc_initializer(0.01))

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> Any:
        self._last_flat_in = input_dict["obs_flat"].float().reshape(len(input_dict["obs_flat"]), -1)
        self._features = self._hidden_layers(self._last_flat_in)
        logits = self._logits(self._features)
        return logits if self.log_std is None else torch.cat([logits, self.log_std.expand_as(logits)], 1), state

    def value_function(self) -> Tensor:
        own = self._value_branch_separate
        return self._value_branch(self._features if own is None else own(self._last_flat_in)).squeeze(1)

    def _trunk(self) -> tuple[nn.Module, int]:
        raise NotImplementedError


def _dense(sizes: list[int], activation: Any) -> list[nn.Module]:
    return [SlimFC(before, after, normc_initializer(), activation) for before, after in itertools.pairwise(sizes)]


class FullyConnectedNetwork(_BuiltInNetwork):
    """The MLP of `fcnet_hiddens` and `post_fcnet_hiddens`, over `obs_flat`."""

    def _trunk(self) -> tuple[nn.Module, int]:
        options = self.model_config
        first, then = options.get("fcnet_hiddens") or [], options.get("post_fcnet_hiddens") or []
        sizes = [math.prod(self.obs_space.shape), *first, *then]
        if options.get("no_final_linear") and self.num_outputs and len(sizes) > 1:
            sizes.pop()  # The outputs take the last layer's place.
        activation = options.get("fcnet_activation" if first else "post_fcnet_activation")
        return nn.Sequential(*_dense(sizes, activation)), sizes[-1]


class VisionNetwork(_BuiltInNetwork):
    """The convolutions of `conv_filters`, over images whose channels come last, and then `post_fcnet_hiddens`."""

    def _trunk(self) -> tuple[nn.Module, int]:
        given = {**MODEL_DEFAULTS, **self.model_config}
        options = vars(DefaultModelConfig()) | {"conv_activation": given["conv_activation"]}
        options["conv_filters"] = given["conv_filters"] and with_last_unpadded(given["conv_filters"])
        convolutions = Convolutions(converted(self.obs_space), options, takes_flat_rows=True)
        if not convolutions.layers:
            raise ValueError(f"There are no default conv_filters for images of shape {self.obs_space.shape}. Set them.")
        sizes = [convolutions.size, *given["post_fcnet_hiddens"]]
        return nn.Sequential(convolutions, *_dense(sizes, given["post_fcnet_activation"])), sizes[-1]


class ModelCatalog:
    """Users' models by name."""

    @staticmethod
    def register_custom_model(model_name: str, model_class: Any) -> None:
        REGISTERED[model_name] = model_class

    @staticmethod
    def register_custom_action_dist(action_dist_name: str, action_dist_class: Any) -> None:
        """Nothing is kept, since a config that names one is refused."""

    @staticmethod
    def get_preprocessor_for_space(observation_space: Any, options: Any = None) -> Preprocessor:
        return Preprocessor(observation_space)

    @staticmethod
    def get_preprocessor(env: Any, options: Any = None) -> Preprocessor:
        return Preprocessor(env.observation_space)

    @staticmethod
    def get_model_v2(
        obs_space: Any,
        action_space: Any,
        num_outputs: Any,
        model_config: Mapping[str, Any],
        framework: str = "torch",
        name: str = "default_model",
        **model_kwargs: Any,
    ) -> Any:
        options = {**MODEL_DEFAULTS, **model_config}
        if options["use_lstm"]:
            refuse("use_lstm with a TorchModelV2", "Make the model a RecurrentNetwork with an LSTM of its own.")
        default = VisionNetwork if len(obs_space.shape or ()) == 3 else FullyConnectedNetwork
        model_class = model_class_of(options["custom_model"] or default)
        arguments, keywords = (obs_space, action_space, num_outputs, options, name), options["custom_model_config"]
        for given in {**keywords, **model_kwargs}, model_kwargs, {}:  # It may read them from `model_config` instead.
            try:
                inspect.signature(model_class.__init__).bind(None, *arguments, **given)
            except TypeError:
                continue
            return model_class(*arguments, **given)
        return model_class(*arguments, **keywords)


def model_class_of(given: Any) -> Any:
    """The class that `custom_model` means: itself, a registered name, or its path."""
    if isinstance(given, str) and given not in REGISTERED and "." not in given:
        raise ValueError(
            f"custom_model names {given!r}, which is not registered.{suggest(given, REGISTERED)} "
            "Call ModelCatalog.register_custom_model first."
        )
    found = (REGISTERED.get(given) or resolve_name(given)) if isinstance(given, str) else given
    refuse_stand_in(found)
    if not (isinstance(found, type) and issubclass(found, TorchModelV2) and issubclass(found, nn.Module)):
        refuse(f"custom_model={found!r:.80}, which is not both a TorchModelV2 and an nn.Module,", MODULE)
    return found
