"""A config with RLlib's defaults, which takes RLlib's spellings. `core_config` makes one of ours from it."""

import copy
import sys
from collections.abc import Callable, Iterator, KeysView, Mapping
from importlib import import_module
from typing import Any, ClassVar, Self

from rl import algorithms as core
from rl.compat import spellings
from rl.compat.algorithms.core_config import core_config
from rl.compat.core.layers import with_last_unpadded
from rl.compat.core.model_config import as_options, options_of_old_model
from rl.compat.core.specs import PolicySpec, RLModuleSpec, spec_from
from rl.compat.env.envs import BY_AGENT
from rl.compat.old_stack.modules import ModelV2Module
from rl.compat.old_stack.spaces import converted, is_from_gym
from rl.compat.refusals import missing_attribute
from rl.compat.spellings import (
    FOLDED,
    FOLDS,
    NO_EFFECT,
    OLD_STACK_FLAG,
    REFUSED,
    RENAMED,
    SUPERSEDED,
    SYNONYMS,
    NotProvided,
)
from rl.config.setting import Setting
from rl.data.columns import DEFAULT_MODULE_ID
from rl.errors import suggest
from rl.runtime import Resources

_OLD_DICTS = ["exploration_config", "optimization_config", "policy_model_config", "q_model_config"]
# RLlib's setters add to these dicts, where ours replace them.
_MERGED = [
    "env_config",
    "learner_config_dict",
    "algorithm_config_overrides_per_module",
    "evaluation_config",
    "replay_buffer_config",
    "model",
    *_OLD_DICTS,
]
_COMMON_DEFAULTS = {
    "framework_str": "torch",
    "num_envs_per_env_runner": 1,
    "gym_env_vectorize_mode": "sync",
    "rollout_fragment_length": 200,
    "num_cpus_per_learner": "auto",
    "train_batch_size": 32,
    "train_batch_size_per_learner": None,
    "shuffle_batch_per_epoch": False,
    "policies": {DEFAULT_MODULE_ID: None},
    "evaluation_sample_timeout_s": 120.0,
    "env_runner_restore_timeout_s": 1800.0,
    "learner_connector": None,
    "model": {},
    "num_gpus": 0,
    "clip_rewards": None,
    "_torch_lr_scheduler_classes": None,
    FOLDS: True,
    OLD_STACK_FLAG: True,
    "enable_env_runner_and_connector_v2": True,
}


def _section(name: str) -> Callable[..., Any]:
    def method(self: "AlgorithmConfig", **settings: Any) -> "AlgorithmConfig":
        return self._set(name, settings)

    method.__name__ = name
    return method


class AlgorithmConfig(core.AlgorithmConfig):
    """Any setting may be given to any method, since RLlib has moved many of them about."""

    core_class: ClassVar[type[core.AlgorithmConfig]] = core.AlgorithmConfig
    rllib_defaults: ClassVar[dict[str, Any]] = {}
    also_read: ClassVar[tuple[str, ...]] = ()  # Settings that have no effect on the other algorithms.

    def __init__(self, algo_class: Any = None) -> None:
        own = dict(vars(self))  # A subclass may set attributes before it calls this.
        super().__init__(algo_class)
        vars(self).update(own | copy.deepcopy(_COMMON_DEFAULTS | self.rllib_defaults))
        if "ray.tune" in sys.modules:
            import_module("rl.tune")  # It lets Tuner take a config as its param_space.

    @classmethod
    def _all_settings(cls) -> dict[str, Setting]:
        return cls.core_class._all_settings()

    @property
    def algo_class(self) -> Any:
        """The algorithm as a class that Tune takes. Reading this imports Ray."""
        from rl.compat.algorithms.trainables import as_trainable

        return as_trainable(self["algo_class"])

    def _rows_per_learner(self) -> Any:
        given = vars(self)["train_batch_size_per_learner"]
        return self.train_batch_size // max(1, self.num_learners) if given is None else given

    def _all_model_options(self) -> dict[str, Any]:
        old = options_of_old_model(self.model)
        if self[FOLDS] and isinstance(old.get("conv_filters"), list | tuple) and old["conv_filters"]:
            old["conv_filters"] = with_last_unpadded(old["conv_filters"])
        return {**self.module_options(), **old, **vars(self)["model_config"]}

    train_batch_size_per_learner: Any = property(_rows_per_learner)
    model_config: Any = property(_all_model_options)

    @property
    def is_multi_agent(self) -> bool:
        return list(self.policies or [DEFAULT_MODULE_ID]) != [DEFAULT_MODULE_ID]

    @property
    def is_old_stack(self) -> bool:
        """Whether the script was written for the old API stack, as far as its settings tell."""
        return not self[OLD_STACK_FLAG] or "custom_model" in self.model

    @property
    def is_atari(self) -> bool:
        return isinstance(self.env, str) and (self.env.startswith(("ALE/", "ale_py:")) or "NoFrameskip" in self.env)

    def get_default_learner_class(self) -> Any:
        return self.default_learner_class

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(self.default_module_class)

    def core_settings(self) -> dict[str, Any]:
        """This algorithm's settings that ours must be given in another form."""
        return {}

    def old_model_spec(self, model: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The class and options of the module that runs this `model`'s `custom_model`."""
        return ModelV2Module, {"model": model}

    def adapted(self, spec: RLModuleSpec) -> RLModuleSpec:
        """The spec of a module that this algorithm's learner can train."""
        return spec

    # For type checkers: the inherited setters take RLlib's keywords too.
    environment: Callable[..., Self]
    env_runners: Callable[..., Self]
    learners: Callable[..., Self]
    training: Callable[..., Self]
    rl_module: Callable[..., Self]
    multi_agent: Callable[..., Self]
    self_play: Callable[..., Self]
    evaluation: Callable[..., Self]
    reporting: Callable[..., Self]
    fault_tolerance: Callable[..., Self]
    debugging: Callable[..., Self]

    checkpointing, experimental = _section("checkpointing"), _section("experimental")
    exploration, offline_data = _section("exploration"), _section("offline_data")
    python_environment, resources = _section("python_environment"), _section("resources")

    def rollouts(self, **settings: Any) -> Self:
        spellings.translated("rollouts()", "env_runners()")
        vars(self)[OLD_STACK_FLAG] = False
        return self.env_runners(**settings)

    def framework(self, framework: str = "torch", **settings: Any) -> Self:
        self.framework_str = framework
        if not settings:
            spellings.no_effect("framework()", "there is only PyTorch")
        return self._set("framework", settings)

    def api_stack(self, *flags: bool, **named_flags: bool) -> Self:
        is_new = [named_flags.get(OLD_STACK_FLAG, self[OLD_STACK_FLAG]), *flags[:1]][-1]
        vars(self)[OLD_STACK_FLAG] = is_new
        if not is_new:
            spellings.say_once("RLlib's old API stack runs on adapters here, which docs/from-rllib.md describes.")
        return self

    def callbacks(self, callbacks_class: Any = None, **settings: Any) -> Self:
        functions = {name: settings.pop(name) for name in list(settings) if name.startswith("on_")}
        self.callback_functions = {**self.callback_functions, **functions}
        return super().callbacks(callbacks_class, **settings)

    def build(self, env: Any = None, logger_creator: Any = None, use_copy: bool = True) -> Any:
        if self["algo_class"] is None:
            raise ValueError("This config names no algorithm. Use PPOConfig() or another, or pass algo_class.")
        if logger_creator:
            spellings.no_effect("logger_creator", "only Tune and `rl train` write logs")
        return self["algo_class"](config=self.copy().environment(env))

    build_algo = build

    def to_core(self) -> Any:
        """The config of ours that trains as RLlib would with this one."""
        return core_config(self)

    def validate(self) -> None:
        self.to_core().validate()

    def remote_workers(self) -> list[Resources]:
        return list(self.to_core().remote_workers())

    def build_learner_group(self, *, env: Any = None, spaces: Mapping[str, Any] | None = None) -> Any:
        return self.to_core().build_learner_group(env=env, spaces=spaces)

    def copy(self, copy_frozen: bool | None = None) -> Self:
        return super().copy(bool(copy_frozen))

    def freeze(self) -> None:
        vars(self)["_frozen"] = True

    def to_dict(self) -> dict[str, Any]:
        return {**{name: self[name] for name in self.not_applicable}, **super().to_dict()}

    def update_from_dict(self, settings: Any) -> Self:
        """As in RLlib, an unknown key becomes an attribute, for the user's own code to read."""
        settings = settings.to_dict() if hasattr(settings, "to_dict") else settings
        if "callback_functions" in settings and OLD_STACK_FLAG in settings and FOLDS not in settings:
            # The first release saved this. Its weights fit the layers that it built, so what it ignored stays ignored.
            settings = {name: value for name, value in settings.items() if not spellings.refusal_of(name, value)}
            settings[FOLDS] = False
        for name, value in settings.items():
            if name == "multiagent":
                spellings.translated("The key 'multiagent'", "the settings in it")
                self.multi_agent(**value)
            elif name.startswith("callbacks_on_"):
                self.callbacks(**{name.removeprefix("callbacks_"): value} if value else {})
            elif not name.startswith("__"):
                if not self._knows(name):
                    hint = suggest(name, vars(self))
                    spellings.say_once(f"{name!r} is no setting, so only your own code can read it.{hint}")
                self._give(name, value)
        return self

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if _current(name) in vars(self) else default

    def keys(self) -> Any:
        return self.to_dict().keys()

    def items(self) -> Any:
        return self.to_dict().items()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, name: str) -> bool:
        return _current(name) in vars(self)

    def __getitem__(self, name: str) -> Any:
        name = _current(name)
        is_stored = name == "algo_class" or (name not in vars(self) and name not in _OLD_DICTS)
        return vars(self)[name] if is_stored else getattr(self, name)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update_from_dict({name: value})

    def __getattr__(self, name: str) -> Any:
        if (current := _current(name)) != name:
            return getattr(self, current)
        if name in _OLD_DICTS:  # Scripts change these in place.
            return vars(self).setdefault(name, {})
        if name in REFUSED:
            return REFUSED[name][0]
        raise missing_attribute(type(self).__name__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._frozen:
            super().__setattr__(name, value)
        if name in RENAMED:
            spellings.translated(name, RENAMED[name])
        if name in ("num_workers", "num_rollout_workers"):
            vars(self)[OLD_STACK_FLAG] = False
        name = _current(name)
        spellings.require_supported(name, value)
        is_new = name not in vars(self) or not _same(value, vars(self)[name])
        if is_new and name in SUPERSEDED:
            spellings.translated(name, SUPERSEDED[name])
        elif is_new and name in FOLDED:
            spellings.translated(name, FOLDED[name])
        elif is_new and name in NO_EFFECT and name not in (*self.declared_settings(), *self.also_read):
            spellings.no_effect(name, NO_EFFECT[name])
        elif is_new and name in self.not_applicable:
            spellings.no_effect(name, f"it does not apply to {type(self).__name__}")
        vars(self)[name] = _stored(name, value)

    def __repr__(self) -> str:
        defaults = vars(type(self)())
        changed = (f"{k}={v!r}" for k, v in self.to_dict().items() if not _same(v, defaults.get(k, NotProvided)))
        return f"{type(self).__name__}({', '.join(changed)})"

    def _knows(self, name: str) -> bool:
        return name in self or any(_current(name) in table for table in (NO_EFFECT, REFUSED, FOLDED))

    def _set(self, section: str, settings: Mapping[str, Any]) -> Self:
        for name in settings:
            if not self._knows(name):
                raise ValueError(self._unknown(name, section))
        for name, value in settings.items():
            if name in SUPERSEDED:  # Also when the value is the default.
                spellings.translated(name, SUPERSEDED[name])
            self._give(name, value)
        return self

    def _give(self, name: str, value: Any) -> None:
        if _current(name) in _MERGED and not spellings.is_search_space(value):
            value = _merged(vars(self).get(_current(name)), value)
        if value is not NotProvided:
            setattr(self, name, value)


def _current(name: str) -> str:
    return RENAMED.get(name) or SYNONYMS.get(name, name)


def _same(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except ValueError:  # Arrays.
        return False


def _merged(old: Any, new: Any) -> Any:
    if not (type(old) is dict and type(new) is dict) or spellings.is_search_space(old):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def _stored(name: str, value: Any) -> Any:
    if name == "algo_class":
        from rl.compat.algorithms.trainables import get_algorithm_class

        return value and get_algorithm_class(value)
    if name == "model_config":
        return as_options(value) or {}
    if name == "min_sample_timesteps_per_iteration":
        return value or 0
    if name == "model":
        options_of_old_model(value)
    if name == "rl_module_spec":
        return spec_from(value)
    if name == "policies" and isinstance(value, Mapping):
        return {key: _policy_spec(spec_from(spec)) for key, spec in value.items()}
    if name in ("observation_space", "action_space"):
        return _policys_space(value)
    if isinstance(value, KeysView):
        return list(value)
    if name == "gym_env_vectorize_mode" and isinstance(value := getattr(value, "value", value), str):
        return value.lower()
    return value


def _policy_spec(spec: Any) -> Any:
    if not isinstance(spec, PolicySpec | tuple | list):
        return spec
    policy_class, observation_space, action_space, config = PolicySpec(*spec)
    fields = policy_class, _policys_space(observation_space), _policys_space(action_space), config
    return PolicySpec(*fields) if isinstance(spec, PolicySpec) else fields  # A checkpoint holds a tuple without code.


def _policys_space(space: Any) -> Any:
    return None if getattr(space, BY_AGENT, False) else converted(space) if is_from_gym(space) else space
