"""Our built-in modules with RLlib's layers in them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import nn

from rl.algorithms.iql.iql import IQLModule
from rl.compat.core.layers import Convolutions, FusedCritic, Options, dense, filters_for, initialized
from rl.compat.core.model_config import DefaultModelConfig
from rl.compat.core.modules import Columns, TorchRLModule, ValueFunctionAPI
from rl.compat.spellings import no_effect
from rl.core import rl_module as core
from rl.core.rl_module.distributions import ILLEGAL
from rl.core.rl_module.dqn_module import DQNModule
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.sac_module import SACModule
from rl.env.spaces import leaf_spaces
from rl.errors import suggest

Q_VALUES = "qf_preds"
_HEAD_INITIALIZERS = ("head_fcnet_kernel_initializer", "head_fcnet_bias_initializer")
_PASSED_ON = [
    "use_lstm",
    "max_seq_len",
    "lstm_cell_size",
    "vf_share_layers",
    "free_log_std",
    "head_fcnet_hiddens",
    "channels_first",
    "initial_log_std",
    "centralized_critic",
    "shared_encoder",
    "dueling",
    "atoms",
    "twin_q",
    "initial_alpha",
    "legacy_encoder",
]
# With this option, `conv_filters` also apply to the images in a Dict or Tuple. The first release's modules lack it.
CONVOLVES_PARTS = "convolves_parts"


class _WithRLlibLayers(TorchRLModule):
    """Runs our `setup` for the sizes, the heads and the state, so that only the layers are left to replace."""

    # The options that RLlib's module for this algorithm does not read.
    ignored: tuple[str, ...] = _HEAD_INITIALIZERS
    # Those that the config adds, and that only a user's module reads.
    set_by_config: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        if "observes_action_mask" not in vars(cls):  # RLlib's own modules take no Dict, so these can apply its mask.
            cls.observes_action_mask = cls.__module__ != __name__

    def _options(self) -> dict[str, Any]:
        defaults = vars(DefaultModelConfig())
        known = (*defaults, *_PASSED_ON, *self.set_by_config, CONVOLVES_PARTS)
        if self.model_config.get("conv_filters") and not _images(self.observation_space, self.model_config):
            no_effect("conv_filters", "the observations have no Box of three axes")
        for name, value in self.model_config.items():
            if name in ("lstm_use_prev_action", "lstm_use_prev_reward") and value:
                no_effect(name, "RLlib's current API ignores it too. Use the connector PrevActionsPrevRewards")
            elif name in self.ignored and value:
                no_effect(name, "RLlib's module for this algorithm ignores it too")
            elif type(self).__module__ == __name__ and name not in known:
                no_effect(f"model_config[{name!r}]", f"there is no such option.{suggest(name, defaults)}".rstrip(".?"))
        return defaults | self.model_config | {name: defaults[name] for name in self.ignored}

    def _set_up_ours(self, setup: Callable[[], None], options: Options, space: Any = None, **changes: Any) -> None:
        given = self.model_config, self.observation_space
        ours = {name: options[name] for name in (*_PASSED_ON, "fcnet_hiddens") if name in options}
        self.model_config, self.observation_space = ours | changes, given[1] if space is None else space
        try:
            setup()
        finally:
            self.model_config, self.observation_space = given

    def _set_up_trunks(self, setup: Callable[[], None], options: Options, *prefixes: str) -> None:
        space, has_parts = self.observation_space, options.get(CONVOLVES_PARTS)
        if filters_for(space, options):
            self._set_up_ours(setup, options, _after_convolutions(space, options), fcnet_hiddens=[])
        else:
            self._set_up_ours(setup, options, _after_convolutions(space, options) if has_parts else None)
        for prefix in prefixes:
            if (encoder := getattr(self, f"{prefix}encoder")) is not None:
                if filters_for(space, options):
                    setattr(self, f"{prefix}encoder", Convolutions(space, options))  # type: ignore[arg-type]
                else:
                    for path, image in _images(space, options) if has_parts else ():
                        if path in encoder.paths:  # A centralised critic's encoder has other parts.
                            encoder.parts[encoder.paths.index(path)] = Convolutions(image, options)
                    encoder.mlp = dense(sum(part.size for part in encoder.parts), options, "fcnet")
            if (lstm := getattr(self, f"{prefix}lstm")) is not None:
                initialized(lstm, options, "lstm")


def _images(space: Any, options: Options) -> list[tuple[Any, Any]]:
    return [(path, leaf) for path, leaf in leaf_spaces(space) if filters_for(leaf, options)]


def _after_convolutions(space: Any, options: Options) -> Any:
    """The space with each image as its features."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _after_convolutions(part, options)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_after_convolutions(part, options) for part in space)
    return spaces.Box(-np.inf, np.inf, (Convolutions(space, options).size,)) if filters_for(space, options) else space


def _head_like(head: Any, options: Options) -> nn.Sequential:
    return dense(head[0].in_features, options, "head_fcnet", head[-1].out_features)


class DefaultPPOTorchRLModule(_WithRLlibLayers, core.DefaultRLModule, ValueFunctionAPI):
    """`encoder`, `pi` and `vf`. With `vf_share_layers=False`, the critic has a `vf_encoder` of its own."""

    def setup(self) -> None:
        options = self._options()
        self._set_up_trunks(super().setup, options, "", "vf_")
        self.pi, self.vf = _head_like(self.pi, options), _head_like(self.vf, options)
        if self.limits is not None:
            self.limits[self.limits.isfinite()] = options["log_std_clip_param"]


PPOTorchRLModule = DefaultPPORLModule = DefaultPPOTorchRLModule
DefaultAPPOTorchRLModule = DefaultIMPALATorchRLModule = DefaultBCTorchRLModule = DefaultPPOTorchRLModule


class DefaultDQNTorchRLModule(_WithRLlibLayers, DQNModule):
    """Its acting passes also return `actions`. A subclass may override `compute_q_values`."""

    ignored = ("head_fcnet_use_layernorm", "free_log_std")
    set_by_config = ("double_q", "epsilon", "num_atoms", "sigma0", "q_function")

    def setup(self) -> None:
        options = self._options()
        self._set_up_trunks(super().setup, options, "")
        self.af, self.vf = _head_like(self.af, options), self.vf and _head_like(self.vf, options)

    def compute_q_values(self, batch: Columnar) -> Columnar:
        output = DQNModule._forward(self, batch)
        return {Q_VALUES: output.pop(Columns.ACTION_DIST_INPUTS), **output}

    def _forward(self, batch: Columnar, **kwargs: Any) -> Columnar:
        output = dict(self.compute_q_values(batch))
        return {Columns.ACTION_DIST_INPUTS: output.pop(Q_VALUES).clamp(min=ILLEGAL), **output}

    def forward_inference(self, batch: Columnar, **kwargs: Any) -> Columnar:
        output = super().forward_inference(batch, **kwargs)
        return {Columns.ACTIONS: output[Columns.ACTION_DIST_INPUTS].argmax(-1), **output}

    def forward_exploration(self, batch: Columnar, **kwargs: Any) -> Columnar:
        output = super().forward_exploration(batch, **kwargs)
        return {Columns.ACTIONS: self.action_head.from_logits(output[Columns.ACTION_DIST_INPUTS]).sample(), **output}

    def acts_like(self, cls: type, *methods: str) -> bool:
        return super().acts_like(DefaultDQNTorchRLModule, "compute_q_values", *methods)


class QFunctionModule(DefaultDQNTorchRLModule):
    """Makes a DQN module of any class that has `compute_q_values`, which is `model_config["q_function"]`."""

    observes_action_mask = True

    def setup(self) -> None:
        options = dict(self.model_config)
        own = {"observation_space": self.observation_space, "action_space": self.action_space}
        self.q_function = options.pop("q_function")(**own, model_config=options)

    def get_initial_state(self) -> Any:
        return self.q_function.get_initial_state()

    def compute_q_values(self, batch: Columnar) -> Columnar:
        return self.q_function.compute_q_values(batch)


class DefaultSACTorchRLModule(_WithRLlibLayers, SACModule):
    """`pi`, `qf` and `qf_twin`, which share no layer. With an LSTM, it is our own SAC module."""

    ignored = (*_HEAD_INITIALIZERS, "free_log_std")
    set_by_config = ("policy_model_config", "q_model_config")

    def setup(self) -> None:
        options, space = self._options(), self.observation_space
        of_policy, of_critic = (options | options.get(name, {}) for name in self.set_by_config)
        is_image, convolving = filters_for(space, options), {}
        if options.get(CONVOLVES_PARTS) and _images(space, options):
            filters = [[*layer[:3], *{"valid"} & {*layer[3:]}] for layer in options["conv_filters"]]
            convolving = {"conv_filters": filters, "conv_activation": options["conv_activation"]}
        if options["use_lstm"]:
            return self._set_up_ours(super().setup, options, **convolving)
        self._set_up_ours(super().setup, options, **{"conv_filters": []} if is_image else convolving)
        count = self.action_head.size

        def body(own: Options, more_inputs: int = 0) -> tuple[nn.Module, int]:
            if is_image:
                convolutions = Convolutions(space, own, takes_flat_rows=True)  # type: ignore[arg-type]
                return convolutions, convolutions.size
            inputs = self.encoder.size + more_inputs
            return dense(inputs, own, "fcnet"), [inputs, *own["fcnet_hiddens"]][-1]

        def critic() -> nn.Sequential:
            is_joined = "q_model_config" in options and not (is_image or self.is_discrete)  # As on the old stack.
            layers, size = body(of_critic, count // 2 if is_joined else 0)
            if not (self.is_discrete or is_joined):
                layers = FusedCritic(layers, size, count // 2, of_critic)
            return nn.Sequential(layers, dense(size, of_critic | plain, "head_fcnet", count if self.is_discrete else 1))

        plain = {"head_fcnet_use_layernorm": False}
        layers, size = body(of_policy)
        head = dense(size, of_policy | plain if self.is_discrete else of_policy, "head_fcnet", count)
        self.pi = nn.Sequential(layers, head)
        self.qf, self.qf_twin = critic(), self.qf_twin and critic()


class DefaultIQLTorchRLModule(_WithRLlibLayers, IQLModule):
    """Our own IQL module, with the sizes and activations of RLlib's options."""

    ignored = (*_HEAD_INITIALIZERS, "fcnet_kernel_initializer", "fcnet_bias_initializer", "fcnet_use_layernorm")

    def setup(self) -> None:
        options = self._options()
        passed = ("fcnet_activation", "head_fcnet_activation", "conv_filters", "conv_activation")
        self._set_up_ours(super().setup, options, **{name: options[name] for name in passed})
