"""The chainable config. Setters check names at once; values are checked by `build`, so Tune can vary them."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from rl.algorithms.registry import algorithm_class
from rl.callbacks import HOOKS
from rl.config.sections import CommonSettings
from rl.config.setting import Setting
from rl.core.learner import Learner, LearnerGroup
from rl.core.rl_module.default_module import DefaultRLModule
from rl.core.rl_module.model_config import DefaultModelConfig
from rl.core.rl_module.rl_module import RLModule
from rl.core.rl_module.spec import MultiRLModuleSpec, RLModuleSpec
from rl.errors import suggest
from rl.runtime import Resources
from rl.training.assembly import remote_workers, standalone_learner_group
from rl.training.validation import validate

if TYPE_CHECKING:
    from rl.algorithms.algorithm import Algorithm


class AlgorithmConfig(CommonSettings):
    """PPO's config, or that of `algo_class`: a name or an `Algorithm` subclass.

    Each method takes its section's settings as keywords, which docs/settings.md lists. A subclass adds one with
    `name = setting(...)` from `rl.config.setting`, and changes a default by assigning it.
    """

    default_algo: ClassVar[Any] = None
    default_learner_class: ClassVar[type[Learner] | None] = None
    default_module_class: ClassVar[type[RLModule]] = DefaultRLModule
    runner_class: ClassVar[Any] = None  # A subclass of EnvRunner, or a callable like one.
    # Inherited settings that mean nothing to this algorithm. They keep their defaults, and setting one is refused.
    not_applicable: ClassVar[tuple[str, ...]] = ()
    # Settings that hold the user's data or code, which learners are not sent.
    driver_only: ClassVar[tuple[str, ...]] = ()
    _frozen = False

    def __new__(cls, algo_class: Any = None, *args: Any, **kwargs: Any) -> Any:
        chosen = algorithm_class(algo_class or "PPO").config_class if cls is AlgorithmConfig else cls
        return super().__new__(chosen)

    def __init__(self, algo_class: Any = None) -> None:
        for name, declared in self._all_settings().items():
            vars(self)[name] = _copied(declared.default)
        self.algo_class = algo_class or self.default_algo

    @classmethod
    def declared_settings(cls) -> dict[str, Setting]:
        """The settings of this algorithm, by name."""
        return {name: declared for name, declared in cls._all_settings().items() if name not in cls.not_applicable}

    @classmethod
    def _all_settings(cls) -> dict[str, Setting]:
        found: dict[str, Setting] = {}
        for base in reversed(cls.__mro__):
            for name, value in vars(base).items():
                if isinstance(value, Setting):
                    found[name] = value
                elif name in found:
                    found[name] = dataclasses.replace(found[name], default=value)
        return found

    def environment(self, env: Any = None, **settings: Any) -> Self:
        """The env and its options."""
        return self._set("environment", settings if env is None else {"env": env, **settings})

    def env_runners(self, **settings: Any) -> Self:
        """How experience is collected."""
        return self._set("env_runners", settings)

    def learners(self, **settings: Any) -> Self:
        """Where updates run. As in RLlib, `learner_class` and `learner_config_dict` may be given here too."""
        moved: dict[str, Any] = {
            name: settings.pop(name) for name in ("learner_class", "learner_config_dict") if name in settings
        }
        return self._set("training", moved)._set("learners", settings)

    def framework(self, framework: str = "torch", **settings: Any) -> Self:
        """How torch runs the learners' passes."""
        if framework != "torch":
            raise ValueError(f"framework is {framework!r}, but there is only PyTorch. Give 'torch', or leave it out.")
        return self._set("framework", settings)

    def training(self, **settings: Any) -> Self:
        """The algorithm's hyper-parameters."""
        return self._set("training", settings)

    def rl_module(self, **settings: Any) -> Self:
        """The networks."""
        return self._set("rl_module", settings)

    def multi_agent(self, **settings: Any) -> Self:
        """Which modules there are, who plays which, and which are trained."""
        return self._set("multi_agent", settings)

    def self_play(self, **settings: Any) -> Self:
        """Turn on the built-in league."""
        return self._set("self_play", {"use_league": True, **settings})

    def callbacks(self, callbacks_class: Any = None, **settings: Any) -> Self:
        """A `Callbacks` subclass, functions by hook name, or both."""
        functions = {name: settings.pop(name) for name in HOOKS if name in settings}
        if callbacks_class is not None:
            self.callbacks_class = callbacks_class
        self._set("callbacks", settings)
        self.callback_functions = {**self.callback_functions, **functions}
        return self

    def offline_data(self, **settings: Any) -> Self:
        """Where episodes are recorded, and where BC and MARWIL read theirs."""
        return self._set("offline_data", settings)

    def evaluation(self, **settings: Any) -> Self:
        """When and how `train()` evaluates."""
        return self._set("evaluation", settings)

    def reporting(self, **settings: Any) -> Self:
        """What one result covers."""
        return self._set("reporting", settings)

    def fault_tolerance(self, **settings: Any) -> Self:
        """Deadlines and restarts of remote workers."""
        return self._set("fault_tolerance", settings)

    def debugging(self, **settings: Any) -> Self:
        """The seed."""
        return self._set("debugging", settings)

    @staticmethod
    def overrides(**settings: Any) -> dict[str, Any]:
        """Settings as a dict, for `evaluation_config` and `algorithm_config_overrides_per_module`."""
        return settings

    @property
    def total_train_batch_size(self) -> int:
        """Over all learners."""
        return self.train_batch_size_per_learner * max(1, self.num_learners)

    def build(self) -> "Algorithm":
        """Check the settings and make the algorithm, which keeps a frozen copy of them."""
        return self.algo_class(self)

    build_algo = build

    def build_learner_group(self, *, env: Any = None, spaces: Mapping[str, Any] | None = None) -> LearnerGroup:
        """A `LearnerGroup` alone. Spaces come from `spaces={id: (observation, action)}`, an env, or the config's."""
        return standalone_learner_group(self.copy(), env, spaces)

    def module_options(self) -> Mapping[str, Any]:
        """The settings that shape a network, which each module finds in its `model_config`."""
        return {}

    def remote_workers(self) -> list[Resources]:
        """What each of the workers that this config runs on Ray needs."""
        return remote_workers(self)

    def validate(self) -> None:
        """Refuse values that are wrong, alone or together."""
        validate(self)

    def get_config_for_module(self, module_id: str) -> Self:
        """A copy with that module's overrides."""
        return self.copy().update_from_dict(self.algorithm_config_overrides_per_module.get(module_id, {}))

    def copy(self, copy_frozen: bool = False) -> Self:
        """A copy that can be changed, unless `copy_frozen`."""
        other = object.__new__(type(self))
        vars(other).update(_copied(vars(self)), _frozen=copy_frozen)
        return other

    def to_dict(self) -> dict[str, Any]:
        """Every setting by name. Specs become dicts, so that Tune finds search spaces inside them."""
        left_out = ("_frozen", *self.not_applicable)
        return {name: _copied(value, plain=True) for name, value in vars(self).items() if name not in left_out}

    def update_from_dict(self, settings: Mapping[str, Any]) -> Self:
        """Change settings by name, whatever their sections."""
        for name, value in settings.items():
            if name not in vars(self):
                raise ValueError(self._unknown(name))
            setattr(self, name, _copied(value))
        return self

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """A new config with these settings, such as `to_dict` gives."""
        config = cls(settings.get("algo_class")) if cls is AlgorithmConfig else cls()
        return config.update_from_dict(settings)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AlgorithmConfig) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        declared = self.declared_settings()
        changed = (f"{name}={self[name]!r}" for name in declared if self[name] != declared[name].default)
        return f"{type(self).__name__}({', '.join(changed)})"

    def __setattr__(self, name: str, value: Any) -> None:
        if self._frozen:
            raise ValueError(
                f"Setting {name} on a built algorithm's config would change nothing. Change config.copy(), "
                "build that, and restore a checkpoint into it."
            )
        if name == "algo_class":
            value = value and algorithm_class(value)
        elif name in self.not_applicable:
            if value != self[name]:
                raise ValueError(self._unknown(name))
        elif name not in vars(self) and type(self).__module__.startswith("rl."):  # Subclasses may add attributes.
            raise ValueError(self._unknown(name))
        elif name == "model_config" and isinstance(value, DefaultModelConfig):
            value = value.changed()
        elif name == "rl_module_spec":
            value = _spec_from(value)
        elif name == "policies" and isinstance(value, dict):
            value = {key: _spec_from(spec) for key, spec in value.items()}
        elif name == "gym_env_vectorize_mode" and isinstance(value := getattr(value, "value", value), str):
            value = value.lower()
        vars(self)[name] = value

    def _set(self, section: str, settings: Mapping[str, Any]) -> Self:
        declared = self.declared_settings()
        for name in settings:
            if name not in declared:
                raise ValueError(self._unknown(name, section))
            if declared[name].section != section:
                raise ValueError(f"{name} is not a setting of {section}(). Use {declared[name].section}({name}=...).")
        for name, value in settings.items():
            setattr(self, name, value)
        return self

    def _unknown(self, name: str, section: str | None = None) -> str:
        if name in self.not_applicable:
            return f"{name} does not apply to {type(self).__name__}. Drop it; docs/settings.md lists what does."
        declared = self.declared_settings()
        own = [key for key in declared if declared[key].section == section] + (
            list(HOOKS) if section == "callbacks" else []
        )
        hint = suggest(name, own) or suggest(name, declared) or " docs/settings.md lists them."
        return f"{type(self).__name__}{f'.{section}()' if section else ''} has no setting {name!r}.{hint}"


def _copied(value: Any, plain: bool = False) -> Any:
    """Copy containers and specs, and share the rest: envs' options and search spaces may not be copyable."""
    if isinstance(value, RLModuleSpec | MultiRLModuleSpec):
        fields = _copied(vars(value), plain)
        return fields if plain else type(value)(**fields)
    if type(value) is dict:
        return {key: _copied(item, plain) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(_copied(item, plain) for item in value)
    return value


def _spec_from(value: Any) -> Any:
    """Undo what `to_dict` does to a spec."""
    if not isinstance(value, dict):
        return value
    if value.keys() == {"rl_module_specs"}:
        return MultiRLModuleSpec({key: _spec_from(spec) for key, spec in value["rl_module_specs"].items()})
    return RLModuleSpec(**value) if value.keys() <= vars(RLModuleSpec()).keys() else value
