"""A config with RLlib's defaults, which takes RLlib's spellings. `core_config` makes one of ours from it."""

import copy
import sys
from collections.abc import Callable, Iterator, KeysView, Mapping
from importlib import import_module
from typing import Any, ClassVar, Self

from rl import algorithms as core
from rl.compat import spellings
from rl.compat.algorithms.core_config import core_config
from rl.compat.core.model_config import DefaultModelConfig, as_options
from rl.compat.core.specs import RLModuleSpec, spec_from
from rl.compat.refusals import missing_attribute
from rl.compat.spellings import NO_EFFECT, REFUSED, RENAMED, SUPERSEDED, SYNONYMS, NotProvided
from rl.config.setting import Setting
from rl.data.columns import DEFAULT_MODULE_ID
from rl.errors import suggest
from rl.runtime import Resources

# RLlib's setters add to these dicts, where ours replace them.
_MERGED = [
    "env_config",
    "learner_config_dict",
    "algorithm_config_overrides_per_module",
    "evaluation_config",
    "replay_buffer_config",
    "model",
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
    "_torch_lr_scheduler_classes": None,
    "enable_rl_module_and_learner": True,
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
        return {**self.module_options(), **_from_old_model(self.model), **vars(self)["model_config"]}

    train_batch_size_per_learner: Any = property(_rows_per_learner)
    model_config: Any = property(_all_model_options)

    @property
    def is_multi_agent(self) -> bool:
        return list(self.policies or [DEFAULT_MODULE_ID]) != [DEFAULT_MODULE_ID]

    @property
    def is_atari(self) -> bool:
        return isinstance(self.env, str) and self.env.startswith(("ALE/", "ale_py:"))

    def get_default_learner_class(self) -> Any:
        return self.default_learner_class

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(self.default_module_class)

    def core_settings(self) -> dict[str, Any]:
        """This algorithm's settings that ours must be given in another form."""
        return {}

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
        return self.env_runners(**settings)

    def framework(self, framework: str = "torch", **settings: Any) -> Self:
        self.framework_str = framework
        if not settings:
            spellings.no_effect("framework()", "there is only PyTorch")
        return self._set("framework", settings)

    def api_stack(self, *flags: bool, **named_flags: bool) -> Self:
        spellings.no_effect("api_stack()", "modules, learners and results are always those of RLlib's current API")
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
        for name, value in (settings.to_dict() if hasattr(settings, "to_dict") else settings).items():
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
        return vars(self)[name] if name == "algo_class" or name not in vars(self) else getattr(self, name)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update_from_dict({name: value})

    def __getattr__(self, name: str) -> Any:
        if (current := _current(name)) != name:
            return getattr(self, current)
        if name in REFUSED:
            return REFUSED[name][0]
        raise missing_attribute(type(self).__name__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._frozen:
            super().__setattr__(name, value)
        if name in RENAMED:
            spellings.translated(name, RENAMED[name])
        name = _current(name)
        spellings.require_supported(name, value)
        is_new = name not in vars(self) or not _same(value, vars(self)[name])
        if is_new and name in SUPERSEDED:
            spellings.translated(name, SUPERSEDED[name])
        elif is_new and name in NO_EFFECT and name not in self.declared_settings():
            spellings.no_effect(name, NO_EFFECT[name])
        elif is_new and name in self.not_applicable:
            spellings.no_effect(name, f"it does not apply to {type(self).__name__}")
        vars(self)[name] = _stored(name, value)

    def __repr__(self) -> str:
        defaults = vars(type(self)())
        changed = (f"{k}={v!r}" for k, v in self.to_dict().items() if not _same(v, defaults.get(k, NotProvided)))
        return f"{type(self).__name__}({', '.join(changed)})"

    def _knows(self, name: str) -> bool:
        return name in self or _current(name) in NO_EFFECT or _current(name) in REFUSED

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
        if name in _MERGED and not spellings.is_search_space(value):
            value = _merged(vars(self).get(name), value)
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
        _from_old_model(value)
    if name == "rl_module_spec":
        return spec_from(value)
    if name == "policies" and isinstance(value, Mapping):
        return {key: spec_from(spec) for key, spec in value.items()}
    if isinstance(value, KeysView):
        return list(value)
    if name == "gym_env_vectorize_mode" and isinstance(value := getattr(value, "value", value), str):
        return value.lower()
    return value


def _from_old_model(model: Any) -> dict[str, Any]:
    """The options in `training(model=...)`, under their present names."""
    options = {}
    for old, value in ({} if spellings.is_search_space(model) else model).items():
        spellings.require_supported(old, value)
        if (name := old.replace("post_fcnet", "head_fcnet")) in DefaultModelConfig.__dataclass_fields__:
            options[name] = value
        elif old not in REFUSED:
            spellings.no_effect(f"model[{old!r}]", "DefaultModelConfig has no such option")
    return options
