"""Between a config file's sections and an `AlgorithmConfig`. `rl.config.documents` reads the file."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from torch.optim import lr_scheduler

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.algorithms.registry import ALGORITHMS, algorithm_class
from rl.callbacks import HOOKS
from rl.checkpoint import names
from rl.checkpoint.encoding import space_arguments
from rl.config.checkpoints import Checkpoints
from rl.config.documents import UNNAMED
from rl.config.search import is_space
from rl.config.sections import SCHEDULERS
from rl.config.setters import settings_of
from rl.config.setting import Setting
from rl.config.wording import choices_of
from rl.connectors import Connector
from rl.errors import suggest
from rl.run.limits import checked_limits
from rl.runtime import imports

# `{_use: "module:name", **arguments}` is that class or function, with the arguments bound.
USE = "_use"
# Keys whose value is code wherever they stand, and those that hold other settings by name.
_CODE_KEYS = ("module_class", "policies_to_train", *HOOKS)
_NESTED = {"evaluation_config": 1, "algorithm_config_overrides_per_module": 2}
_LONGEST_VALUE = 20_000  # In characters. A config file has a limit on its size.
_PATHS = ("input_", "output")
_NAMED: dict[int, tuple[Any, str]] = {}  # What files have named, with the name: a lambda does not know its own.


def from_document(
    document: Mapping[str, Any], file: str | os.PathLike[str] | None = None
) -> tuple[AlgorithmConfig, dict[str, float]]:
    """The config, and `stop` as limits by result key. Errors name `file`, beside which its modules may lie."""
    try:
        sections = dict(document)
        if "tune" in sections:
            raise ValueError("it has a tune section. Run it with `rl tune`, or train the best.yaml that that writes.")
        folders = sections.pop("import_from", [])
        if not (isinstance(folders, list) and all(isinstance(folder, str) for folder in folders)):
            raise ValueError(f"import_from is {folders!r:.80}, but must be a list of folders.")
        if file is not None:
            home = Path(file).expanduser().parent
            names.import_from([*(home / Path(folder).expanduser() for folder in folders), home])
        names.import_from(["."])
        algo, stop = sections.pop("algo", "PPO"), checked_limits(sections.pop("stop", None))
        config = AlgorithmConfig(algorithm_class(_code(str(algo).strip(), by_text=True)))
        for section, values in sections.items():
            _apply(config, section, values)
    except (ValueError, TypeError) as error:
        if file is None:
            raise
        raise ValueError(f"{file}: {error}") from error
    return config, stop


def to_document(config: AlgorithmConfig, strict: bool = True) -> dict[str, Any]:
    """Every setting under its section, as plain values that `from_document` turns into an equal run.

    Unless `strict`, a value that a file cannot hold is only described, and `from_document` refuses that.
    """

    def plain(setting: str, value: Any) -> Any:
        if strict:
            return _plain(setting, value)
        with suppress(ValueError, RecursionError):
            if len(repr(found := _plain(setting, value))) <= _LONGEST_VALUE:
                return found
        if isinstance(value, dict) and len(value) <= 100 and all(type(key) is str for key in value):
            return {key: plain(setting, item) for key, item in value.items()}
        return {UNNAMED: names.full_name(value)}

    algo = config["algo_class"]
    built_in = algo.__name__ in ALGORITHMS and algo.__module__.startswith("rl.")
    document: dict[str, Any] = {
        "algo": algo.__name__ if built_in else plain("algo", algo).get(USE, names.full_name(algo))
    }
    for name, declared in config.declared_settings().items():
        if declared.section != "self_play" or config.use_league:  # The section's presence turns the league on.
            value = plain(f"{declared.section}.{name}", config[name])
            document.setdefault(declared.section, {})[name] = _absolute(value) if name in _PATHS else value
    modules = {name.partition(":")[0].partition(".")[0] for _, name in _NAMED.values()} - {"rl"}
    if folders := [f for f in imports.folders if any(PathFinder.find_spec(top, [f]) for top in modules)]:
        document["import_from"] = folders
    return document


def checked_checkpoints(values: Any) -> dict[str, Any]:
    """The settings that a file's `checkpoints` section gives."""
    return checked_section("checkpoints", Checkpoints, values)


def checked_section(section: str, kind: type, values: Any) -> dict[str, Any]:
    """The settings that a file gives in a section that is the run's, and no config's."""
    declared = settings_of(kind)
    if not isinstance(values, Mapping | None):
        raise ValueError(f"{section} is {values!r:.80}, but must hold settings by name: {', '.join(declared)}.")
    given = {name: other_reading(value) for name, value in (values or {}).items()}
    for name, value in given.items():
        if name not in declared:
            raise ValueError(f"{section} has no setting {name!r}.{suggest(name, declared, 'Settings')}")
        if not declared[name].accepts(value):
            raise ValueError(f"{section}.{name} is {value!r:.80}, but {declared[name].requirement(value)}")
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}


def setting_value(config: AlgorithmConfig, name: str, written: Any) -> Any:
    """What a file or `--set` means by this value for that setting, checked."""
    declared = config.declared_settings()
    declared[name].check(name, value := _value(name, written, declared))
    return value


def _absolute(paths: Any) -> Any:
    if isinstance(paths, list):
        return list(map(_absolute, paths))
    return paths if not paths or paths.startswith("minari:") else os.path.abspath(os.path.expanduser(paths))


def _apply(config: AlgorithmConfig, section: str, values: Any) -> None:
    declared = config.declared_settings()
    known = {setting.section for setting in declared.values()}
    if section not in known:
        if section in declared:
            raise ValueError(f"{section} is no section. Put it under {declared[section].section}.")
        inner = f".{next(iter(values))}" if isinstance(values, dict) and len(values) == 1 else ""
        paths = [f"{setting.section}.{name}" for name, setting in declared.items()]
        sections = [*known, "algo", "stop", "checkpoints"]
        if not (isinstance(values, dict | None) or suggest(section, sections)):
            raise ValueError(f"{type(config).__name__} has no setting {section!r}.{suggest(section, declared)}")
        hint = (inner and suggest(section + inner, paths)) or suggest(section, sections, "Sections")
        raise ValueError(f"{type(config).__name__} has no section {section!r}.{hint}")
    if not isinstance(values, dict | None) or not all(isinstance(name, str) for name in values or ()):
        raise ValueError(f"{section} is {values!r:.80}, but must hold settings by name.")
    settings = {}
    for name, value in (values or {}).items():
        try:
            settings[name] = _value(name, value, declared, _NESTED.get(name, 0))
        except ValueError as error:
            raise ValueError(f"{section}.{name}: {error}") from error
    getattr(config, section)(**settings)
    for name in [name for name in settings if name in declared]:
        declared[name].check(name, config[name])


def _value(name: Any, value: Any, declared: Mapping[str, Setting], levels: int = 0) -> Any:
    """What the setting takes: the value as written, or else as a whole number, as None, or as the code it names."""
    if levels and isinstance(value, dict):
        return {key: _value(key, item, declared, levels - 1) for key, item in value.items()}
    if is_space(value) and name in declared and not declared[name].accepts(value):
        raise ValueError("it is a search space. Run the file with `rl tune`, or give one value.")
    value = _code(value, by_text=name in _CODE_KEYS, schedulers=name == "lr_schedulers")
    if name == "env" and isinstance(value, str) and names.NAME.fullmatch(value):
        try:  # Gymnasium's `module:Id` and `open_spiel:GAME` look the same, and stay text.
            return value if value.startswith("open_spiel:") else _find(value)
        except ValueError:
            return value
    if name not in declared or declared[name].accepts(value):
        return value
    if value is None and declared[name].default == {}:  # A key with nothing under it.
        return {}
    for word in ("on", "yes") if value is True else ("off", "no") if value is False else ():
        if word in choices_of(declared[name].annotation):  # Without quotes, YAML reads these as flags.
            return word
    return _code(other_reading(value), by_text=True, schedulers=name == "lr_schedulers")


def other_reading(value: Any) -> Any:
    """For a setting that refuses the value as written: `1e4` as a whole number, and "none", since TOML has no null."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return None if isinstance(value, str) and value.lower() in ("none", "null") else value


def _code(value: Any, by_text: bool, schedulers: bool = False) -> Any:
    """Replace each `_use`, and if `by_text` each bare `module:name`, by what it names."""
    if isinstance(value, list | tuple):
        return [_code(item, by_text, schedulers) for item in value]
    if isinstance(value, str) and by_text and (names.NAME.fullmatch(value) or schedulers):
        return _find(value)
    if not isinstance(value, dict):
        return value
    if UNNAMED in value:
        raise ValueError(
            f"a script gave this run {value[UNNAMED]}, which a file cannot name. To go on, run that script again"
        )
    if USE not in value:
        return {key: _code(item, by_text or key in _CODE_KEYS, schedulers) for key, item in value.items()}
    found, arguments = _find(value[USE]), {key: _code(item, False) for key, item in value.items() if key != USE}
    if arguments and not (callable(found) and all(isinstance(key, str) for key in arguments)):
        raise ValueError(f"{USE} takes a class or function, and beside it its arguments by name.")
    if isinstance(found, type) and issubclass(found, Space):  # No setting takes a function that makes a space.
        return _space(found, arguments)
    return functools.partial(found, **arguments) if arguments else found


def _space(kind: type, arguments: dict[str, Any]) -> Any:
    bounds = {name: np.array(arguments[name]) for name in ("low", "high") if isinstance(arguments.get(name), list)}
    try:
        return kind(**arguments | bounds)
    except (TypeError, AssertionError) as error:
        raise ValueError(f"{kind.__name__} cannot be made from {arguments!r:.200}: {error}") from error


def _find(name: Any) -> Any:
    if name in SCHEDULERS:
        return getattr(lr_scheduler, name)
    if not (isinstance(name, str) and names.NAME.fullmatch(name)):
        raise ValueError(f"{name!r:.80} is neither module:name nor a torch scheduler.{suggest(name, SCHEDULERS)}")
    found = names.find_named(name)
    _NAMED[id(found)] = found, name
    return found


def _plain(setting: str, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value) in (str, int, float, bool, type(None)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if arguments := space_arguments(value):
        return {USE: f"gymnasium.spaces:{type(value).__name__}", **_plain(setting, arguments)}
    if id(value) in _NAMED and not isinstance(value, Mapping | list | tuple):
        return {USE: _NAMED[id(value)][1]}
    if isinstance(value, Mapping):
        if not all(type(key) in (str, int, float) for key in value):
            raise ValueError(f"{setting} has keys that a file cannot hold. Use text or numbers.")
        return {key: _plain(setting, item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(setting, item) for item in (value if isinstance(value, list | tuple) else _sorted(value))]
    if isinstance(value, functools.partial) and not value.args:
        return {USE: _name_of(setting, value.func), **_plain(setting, value.keywords)}
    if isinstance(value, Connector) and (arguments := names.constructor_arguments(value)) is not None:
        return {USE: _name_of(setting, type(value)), **_plain(setting, arguments)}
    if dataclasses.is_dataclass(value) and not callable(value):  # A module's spec, which the config takes as a dict.
        return _plain(setting, vars(value))
    return {USE: _name_of(setting, value)}


def _sorted(items: Any) -> list[Any]:
    return sorted(items, key=lambda item: (type(item).__name__, str(item)))


def _name_of(setting: str, value: Any) -> str:
    if id(value) in _NAMED:
        return _NAMED[id(value)][1]
    name = names.full_name(value)
    if not names.NAME.fullmatch(name) or name.startswith("__main__:") or names.find_named(name) is not value:
        raise ValueError(f"{setting} holds {value!r:.80}, which a file cannot name. Define it at the top of a module.")
    return name
