"""A config's values. Setters check names at once; values are checked later, so that Tune can vary them."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from rl.callbacks import HOOKS
from rl.config import sections, typos
from rl.config.setters import is_section, section_of, setter, settings_of, unchecked
from rl.config.setting import Setting, is_ours
from rl.core.rl_module.default_module import DefaultRLModule
from rl.core.rl_module.model_config import DefaultModelConfig
from rl.core.rl_module.rl_module import RLModule
from rl.core.rl_module.spec import MultiRLModuleSpec, RLModuleSpec
from rl.errors import suggest


class Config(
    sections.Environment,
    sections.EnvRunners,
    sections.Learners,
    sections.Compilation,
    sections.Training,
    sections.Networks,
    sections.MultiAgent,
    sections.SelfPlay,
    sections.Recording,
    sections.UserCallbacks,
    sections.Evaluation,
    sections.Reporting,
    sections.FaultTolerance,
    sections.Debugging,
):
    """All of `AlgorithmConfig` that the layers below the algorithms need.

    A config's setters say which settings apply to it. It also extends its sections, which gives its attributes types.
    """

    default_algo: ClassVar[Any] = None
    default_learner_class: ClassVar[Any] = None
    default_module_class: ClassVar[type[RLModule]] = DefaultRLModule
    runner_class: ClassVar[Any] = None  # A subclass of EnvRunner, or a callable like one.
    # Settings that mean nothing to this algorithm: those that its setters leave out, and any that it lists here.
    # They keep their defaults, and setting one is refused.
    not_applicable: ClassVar[tuple[str, ...]] = ()
    # Settings that hold the user's data or code, which learners are not sent.
    driver_only: ClassVar[tuple[str, ...]] = ()
    _frozen = False
    # What these two hold once `__setattr__` has brought them into one form.
    model_config: dict[str, Any]
    rl_module_spec: Any

    environment = setter(sections.Environment)
    env_runners = setter(sections.EnvRunners)
    learners = setter(sections.LearnersKeywords)
    framework = setter(sections.FrameworkKeywords)
    training = unchecked(setter(sections.Training))
    rl_module = setter(sections.Networks)
    multi_agent = setter(sections.MultiAgent)
    self_play = setter(sections.SelfPlay)
    callbacks = setter(sections.CallbacksKeywords)
    offline_data = setter(sections.Recording)
    evaluation = setter(sections.Evaluation)
    reporting = setter(sections.Reporting)
    fault_tolerance = setter(sections.FaultTolerance)
    debugging = setter(sections.Debugging)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, value in list(vars(cls).items()):
            if isinstance(value, Setting) and not value.section:
                raise TypeError(f"{cls.__name__}.{name} is in no section. Declare it in a class with @section(...).")
            if section := section_of(value):
                if name != value.__name__:
                    raise TypeError(f"{cls.__name__}.{name} sets the section {value.__name__}. Give it that name.")
                inherited = (section_of(vars(base).get(name)) for base in cls.__mro__[1:])
                before, now = settings_of(next(filter(None, inherited), object)), settings_of(section)
                kept = [key for key in cls.not_applicable if key in before or key not in now]
                cls.not_applicable = (*kept, *(key for key in before if key not in now and key not in kept))
        if not is_ours(cls):
            typos.warn_of_class_body(cls, cls._all_settings(), cls.not_applicable)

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
        """With those that do not apply. A subclass's declaration or default wins over its bases'."""
        found: dict[str, Setting] = {}
        # A section repeats its bases' settings, which must not undo a default that has been assigned since.
        met: set[tuple[type, str]] = set()
        for owner in reversed([base for base in cls.__mro__ if not is_section(base)]):
            for section in [*filter(is_section, owner.__bases__), *filter(None, map(section_of, vars(owner).values()))]:
                for name, declared in settings_of(section).items():
                    if (declared.declared_in, name) not in met:
                        met.add((declared.declared_in, name))
                        found[name] = declared
            for name, value in vars(owner).items():
                if isinstance(value, Setting):
                    found[name] = value
                elif name in found:
                    found[name] = found[name].with_default(value, owner)
        return found

    @staticmethod
    def overrides(**settings: Any) -> dict[str, Any]:
        """Settings as a dict, for `evaluation_config` and `algorithm_config_overrides_per_module`."""
        return settings

    @property
    def total_train_batch_size(self) -> int:
        """Over all learners."""
        return self.train_batch_size_per_learner * max(1, self.num_learners)

    def module_options(self) -> Mapping[str, Any]:
        """The settings that shape a network, which each module finds in its `model_config`."""
        return {}

    def validate(self) -> None:
        """Refuse values that are wrong, alone or together."""
        for name, declared in self.declared_settings().items():
            declared.check(name, self[name])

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

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self.to_dict() == other.to_dict()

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
        if name in self.not_applicable:
            if value != self[name]:
                raise ValueError(self._unknown(name))
        elif name not in vars(self) and name != "algo_class":
            if is_ours(type(self)) or not typos.may_add(self, name, self.declared_settings()):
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
        hint = typos.foreign_hint(name, declared) or suggest(name, own) or suggest(name, declared)
        hint = hint or " docs/settings.md lists them."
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
