"""Writes tests/public_api.txt, and the stubs that show type checkers the names of the two lazy packages.

The text leaves out annotations and what is inherited from other libraries, so it is the same wherever it is made.
"""

import argparse
import dataclasses
import inspect
from collections import defaultdict
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

import rl
from rl.algorithms.registry import ALGORITHMS
from rl.cli.main import make_parser
from rl.compat import names as compat
from rl.compat.refusals import REFUSED
from rl.config.checkpoints import Checkpoints
from rl.config.search import Sweep
from rl.config.setters import section_of, settings_of
from rl.llm.remote.settings import ServerSettings
from rl.llm.server.inference import Inference
from rl.llm.server.task_routes import TaskRoutes
from rl.services.job import SECTIONS

ROOT = Path(__file__).parent.parent
MODULES = [
    "rl",
    "rl.algorithms",
    *(f"rl.algorithms.{algo.lower()}" for algo in ALGORITHMS),
    "rl.algorithms.setting",
    "rl.arena",
    "rl.client",
    "rl.config",
    "rl.config.sections",
    "rl.config.types",
    "rl.connectors",
    "rl.core.learner",
    "rl.core.rl_module",
    "rl.llm",
    "rl.llm.remote",
    "rl.llm.toy_rewards",
    "rl.offline",
    "rl.ops.losses",
    "rl.ops.returns",
    "rl.ops.schedules",
    "rl.ops.values",
    "rl.ops.vtrace",
    "rl.tune",
    "rl.weights",
    "rl.compat",
]
# Public in spite of their underscore.
HOOKS = ("_forward", "_forward_exploration", "_forward_inference", "_forward_train")
SPECIAL = ("__init__", "__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__", "__setitem__")
# What our own parts call on each other, by class or base class. It is not promised, and needs no docstring.
PLUMBING = {
    "ActorCriticLearner": "combine scheduled",
    "AlgorithmConfig": "module_options remote_workers",
    "AlphaZeroConfig": "runner_class",
    "CheckpointSeries": "beats_best path_of rank rank_earlier",
    "DefaultModelConfig": "changed for_critic for_state",
    "EnvRunner": "__init__ close describe evaluate get_state load_weights set_modules set_state",
    "EnvRunnerGroup": "__init__ get_runner_states set_runner_states",
    "ExternalEnv": "envs listen num_envs",
    "FrameStacking": "by_part is_legacy",
    "Learner": (
        "after_optimizer_step after_peers_joined clip_and_step compiler networks train_epoch train_modules "
        "columns_to_standardize trained_parameters weights_to_publish"
    ),
    "LearnerGroup": "__init__ add_module check_state remove_module",
    "LLMConfig": "blueprint hooks_in_use make_chat planned refuse_idle",
    "MeanStdFilter": "put_back",
    "MetricsLogger": "absorb drain reduce_flat",
    "MultiAgentEpisode": "__init__ extend from_state get_state promise_modules",
    "OfflineConfig": "evaluates_live held_out_input needs_rewards needs_transitions reads_data share_held_out",
    "Packed": "__init__",
    "Policy": "__init__",
    "RemoteGenerator": "ask close complete generate greet hold load reload update",
    "QPolicyModule": "note_observations",
    "RLModule": "acts_like numpy_forward",
    "RLModuleSpec": "options",
    "Rollout": "add_turn",
    "Setting": "accepts requirement with_default",
    "SingleAgentEpisode": "from_state observe",
    "WeightsHandle": "__init__",
}
STUB_HEAD = "# Written by python -m tools.public_api.\n# ruff: noqa\n# fmt: off\n"


def names_of(module: str) -> dict[str, object]:
    """Its `__all__`, or without one, the functions and classes that it defines."""
    found = import_module(module)
    own = [name for name, value in vars(found).items() if getattr(value, "__module__", "") == module and name[0] != "_"]
    return {name: getattr(found, name) for name in sorted(getattr(found, "__all__", own))}


@cache
def homes() -> dict[object, str]:
    """Each public class and function, with the first name that it has."""
    found = {}
    for module in MODULES:
        for name, value in names_of(module).items():
            if _is_ours(value) and not (module == "rl.compat" and name in REFUSED):
                found.setdefault(value, f"{module}.{name}")
    return found


def members(cls: type) -> dict[str, object]:
    """Its public methods, properties and text constants, whichever of our classes defines them."""
    found = {}
    for base in reversed(cls.__mro__):
        for name, value in vars(base).items():
            value = getattr(value, "__func__", value)
            is_constant = name.isupper() and isinstance(value, str)
            is_code = (inspect.isfunction(value) and _is_ours(value)) or isinstance(value, property | cached_property)
            if (name[0] != "_" or name in HOOKS + SPECIAL) and (is_code or is_constant) and _is_ours(base):
                found[name] = value
            else:
                found.pop(name, None)
    ours = [base.__name__ for base in cls.__mro__ if _is_ours(base) and not base.__module__.startswith("rl.compat")]
    hidden = " ".join(PLUMBING.get(name, "") for name in ours).split()
    return {name: found[name] for name in sorted(found) if name not in hidden}


def undocumented() -> list[str]:
    """A method may inherit its docstring. Those of `rl.compat` are RLlib's, and documented there."""
    missing = []
    for value, name in homes().items():
        if not value.__doc__ or (dataclasses.is_dataclass(value) and value.__doc__.startswith(f"{value.__name__}(")):
            missing.append(name)
        if isinstance(value, type) and not name.startswith("rl.compat."):
            for key, member in members(value).items():
                owners = [base for base in value.__mro__ if key in vars(base)]
                if not (key in SPECIAL or isinstance(member, str) or any(getattr(o, key).__doc__ for o in owners)):
                    missing.append(f"{owners[-1].__module__}:{owners[-1].__name__}.{key}")
    return sorted(set(missing))


@cache
def files() -> dict[Path, str]:
    lines = ["# Written by python -m tools.public_api. A line that goes or changes may break someone's program."]
    lines += [*_python(), *_settings(), *_commands(), *_routes()]
    return {
        ROOT / "tests/public_api.txt": "\n".join(lines) + "\n",
        ROOT / "rl/__init__.pyi": _stub(rl._HOMES, [f"from rl import {name} as {name}" for name in rl._SUBMODULES])
        + "__version__: str\n",
        ROOT / "rl/compat/__init__.pyi": _stub(
            {name: f"rl.{home}" for name, home in compat.HOMES.items()},
            ["from typing import Any", *(f"{name}: Any" for name in sorted(compat.NAMES - compat.HOMES.keys()))],
        ),
    }


def _python():
    for module in MODULES:
        yield f"\n[{module}]"
        for name, value in names_of(module).items():
            if module == "rl.compat" and name in REFUSED:
                yield f"{name} is refused"
            elif not _is_ours(value):
                yield f"{name} = {_literal(value)}"
            elif homes()[value] != f"{module}.{name}":
                yield f"{name} = {homes()[value]}"
            elif isinstance(value, type):
                yield from _class(name, value)
            else:
                yield _member(name, value)


def _class(name: str, cls: type):
    """What it has alike with its public bases is listed under those."""
    public = [base for base in cls.__mro__[1:] if base in homes()]
    if issubclass(cls, rl.AlgorithmConfig):  # It extends its sections only to give its attributes types.
        public = [base for base in public if issubclass(base, rl.AlgorithmConfig)]
    bases = [base for base in public if not any(other is not base and issubclass(other, base) for other in public)]
    yield f"class {name}" + f"({', '.join(homes()[base] for base in bases)})" * bool(bases)
    inherited = {_member(*item) for base in bases for item in members(base).items()}
    yield from (f"    {name}.{line}" for item in members(cls).items() if (line := _member(*item)) not in inherited)
    if hasattr(cls, "_fields"):
        yield f"    {_member(name, cls)}"


def _member(name: str, value: object) -> str:
    if not callable(value):
        return f"{name} = {value!r}" if isinstance(value, str) else name
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else _Text(_literal(p.default)))
        for p in inspect.signature(value).parameters.values()
        if p.name not in ("self", "cls") and not (section_of(value) and p.kind is p.KEYWORD_ONLY)  # See [settings].
    ]
    return f"{name}{inspect.Signature(parameters)}" + " async" * inspect.iscoroutinefunction(value)


def _settings():
    owners = defaultdict(list)
    for algo in ALGORITHMS:
        for name, declared in rl.AlgorithmConfig(algo).declared_settings().items():
            owners[f"{declared.section}.{name}"].append(algo)
    owners |= {f"{section}.{name}": ["services"] for section, own in SECTIONS.items() for name in own.model_fields}
    for section, kind in ("checkpoints", Checkpoints), ("tune", Sweep):
        owners |= {f"{section}.{name}": ["files"] for name in settings_of(kind)}
    yield "\n[settings]"
    yield from (f"{name}: {' '.join(algos)}" for name, algos in sorted(owners.items()))


def _commands():
    yield "\n[commands]"
    parser = make_parser()
    commands = next(action for action in parser._actions if isinstance(action, argparse._SubParsersAction)).choices
    for command, own in {"rl": parser, **{f"rl {name}": commands[name] for name in sorted(commands)}}.items():
        for action in sorted(own._actions, key=lambda action: action.option_strings):
            if action.dest not in ("help", "command"):
                count = {None: "", 0: " (flag)"}.get(action.nargs, f" ({action.nargs})")
                choices = f" {'|'.join(action.choices)}" if action.choices else ""
                yield f"{command} {' '.join(action.option_strings) or action.dest.upper()}{count}{choices}"


def _routes():
    yield "\n[routes]"
    for command, routes in {"rl serve": Inference, "rl serve --tasks": TaskRoutes}.items():
        without_a_model = routes.__new__(routes)
        without_a_model.settings = without_a_model._settings = ServerSettings()
        for route in sorted(without_a_model.app().routes, key=lambda route: route.path):
            yield f"{command}: {' '.join(sorted(route.methods - {'HEAD'}))} {route.path}"


def _stub(names: dict[str, str], more: list[str]) -> str:
    imports = [f"from {module} import {name} as {name}" for name, module in sorted(names.items())]
    return STUB_HEAD + "\n".join([*imports, *more]) + "\n"


def _is_ours(value: object) -> bool:
    return (isinstance(value, type) or inspect.isfunction(value)) and value.__module__.startswith("rl.")


def _literal(value: object) -> str:
    is_plain = isinstance(value, str | int | float | None)
    return repr(value) if is_plain or (type(value) is tuple and "..." not in map(_literal, value)) else "..."


class _Text(str):
    __repr__ = str.__str__


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
