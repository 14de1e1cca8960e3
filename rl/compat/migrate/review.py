"""The places in a script that need a person, each with what to write instead."""

import ast
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from rl.compat.migrate import advice
from rl.compat.migrate.ray_changes import REMOVED_ATTRIBUTES, REMOVED_KEYWORDS, REMOVED_NAMES
from rl.compat.migrate.rewrite import TAKES_OLD_KEYWORDS
from rl.compat.migrate.source import EXAMPLES, RLLIB, Project, Script, compat_name, dotted, imported, is_example, within
from rl.compat.names import ALGORITHMS
from rl.compat.refusals import (
    ALGORITHM_HOOKS,
    ATTRIBUTES,
    INTERNALS,
    NEVER_CALLED,
    OLD_PETTINGZOO,
    POLICY,
    RUNNER,
    advice_for_package,
)
from rl.compat.spellings import CONFIG_METHODS

_GYM = (
    "The gym package is not installed. Install it, and its envs train as they are. Or import gymnasium as gym, and "
    "unpack five values from the step() of the envs that gym.make gives."
)
_INDIRECT = "Its arguments cannot be seen here. Wrap an algorithm's name in rl.compat.as_trainable, or RLlib runs."
_FOUR_VALUES = "A PettingZooEnv's step() returns five values, and its reset() two."
_PAST = "A model gets obs and obs_flat alone. Put the last action and reward into the observation."
_USERS_OWN = ("env_config", "custom_model_config")
_ALGORITHM_BASES = {"Algorithm", "Trainer", "Impala", *ALGORITHMS}


def review(module: cst.Module, project: Project) -> list[tuple[int, str]]:
    """Lines and advice. A script gets the same advice before and after it is rewritten."""
    reviewer = _Reviewer(Script(module), project)
    module.visit(reviewer)
    if not reviewer.found:  # Positions cost another pass.
        return []
    positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    return sorted({(positions[node].start.line, text) for node, text in reviewer.found})


class _Reviewer(cst.CSTVisitor):
    def __init__(self, script: Script, project: Project) -> None:
        self._script, self._project = script, project
        self.found: list[tuple[cst.CSTNode, str]] = []
        self._called: set[cst.CSTNode] = set()
        self._users_own: set[cst.CSTNode] = set()  # Dicts whose keys are no settings.
        names = script.imports.values()
        self._uses_pettingzoo = any(within(name, "pettingzoo") for name in names)
        self._wraps_pettingzoo = any(name.endswith("PettingZooEnv") for name in names)

    def visit_Import(self, node: cst.Import | cst.ImportFrom) -> bool:
        for alias, full, bound in imported(node):
            if name := compat_name(full):
                if bound in self._script.uses_outside_annotations or bound not in self._script.uses:
                    self._check_name(alias, name)
            elif full in REMOVED_NAMES:
                self.found.append((alias, f"Ray has removed {full}. {REMOVED_NAMES[full]}"))
            elif within(full, "gym") and not find_spec("gym") and "gym" not in self._project.modules:
                self.found.append((node, _GYM))
            elif is_example(full):
                if not (self._project.copy_of(full) and bound != "ray"):
                    self.found.append((alias, f"{full}: {_copy_advice(full)}"))
            elif within(full, RLLIB) and not self._is_replaced(full, bound):
                self.found.append((alias, f"{full} is not in rl.compat. {advice_for_package(full)}"))
        return False

    def visit_ImportFrom(self, node: cst.ImportFrom) -> bool:
        if isinstance(node.names, cst.ImportStar) and within(dotted(node.module), RLLIB):
            self.found.append((node, "Name what you import in place of *, and run rl migrate again."))
        return self.visit_Import(node)

    def visit_ClassDef(self, node: cst.ClassDef) -> None:
        bases = {compat_name(self._script.full_name(base.value)) or "" for base in node.bases}
        for base in sorted(bases - INTERNALS.keys()):
            if cure := POLICY if base.endswith("Policy") else RUNNER if base == "BaseEnv" else None:
                self.found.append((node.name, f"A subclass of {base} is refused. {cure}"))
        is_algorithm = any(base in _ALGORITHM_BASES or base.endswith("Trainer") for base in bases)
        for method in node.body.body:
            name = method.name.value if isinstance(method, cst.FunctionDef) else ""
            if name in NEVER_CALLED and self._script.uses_ray:
                self.found.append((method, f"{name} is never called. {NEVER_CALLED[name]}"))
            elif name in ALGORITHM_HOOKS and is_algorithm:
                self.found.append((method, f"{name} is never called. {ALGORITHM_HOOKS[name]}"))

    def visit_Attribute(self, node: cst.Attribute) -> None:
        name, full = node.attr.value, self._script.full_name(node)
        self._check_tune_function(node)
        if own := compat_name(full):
            self._check_name(node, own)
        elif full in REMOVED_NAMES:
            self.found.append((node, f"Ray has removed {full}. {REMOVED_NAMES[full]}"))
        elif name == "dones" and self._uses_pettingzoo:
            self.found.append((node.attr, OLD_PETTINGZOO))
        elif name in ATTRIBUTES and self._script.uses_ray and (not full or compat_name(full.rpartition(".")[0])):
            self.found.append((node.attr, f".{name}: {ATTRIBUTES[name]}"))
        elif name in REMOVED_ATTRIBUTES and self._script.uses_ray:
            self.found.append((node.attr, f"Ray has removed .{name}. {REMOVED_ATTRIBUTES[name]}"))
        self._called.add(node.attr)  # It is no name of its own.

    def visit_Name(self, node: cst.Name) -> None:
        self._check_tune_function(node)

    def visit_Call(self, node: cst.Call) -> None:
        self._called |= {node.func, *(arg.keyword for arg in node.args if arg.keyword)}
        method = node.func.attr.value if isinstance(node.func, cst.Attribute) else dotted(node.func)
        keywords = [(arg, dotted(arg.keyword), arg.value) for arg in node.args if arg.keyword]
        if self._script.tune_function(node.func) in TAKES_OLD_KEYWORDS:
            for arg, name, _ in [keyword for keyword in keywords if keyword[1] in REMOVED_KEYWORDS]:
                self.found.append((arg, f"Ray has removed {name}. {REMOVED_KEYWORDS[name]}"))
        elif method == "framework":
            self._check_settings([(arg, dotted(arg.keyword) or method, arg.value) for arg in node.args])
        elif method in ("dict", "update") and node not in self._users_own:
            self._check_dict(keywords, self._is_config(getattr(node.func, "value", None)))
        elif method in CONFIG_METHODS or compat_name(self._script.full_name(node.func)):
            self._check_dict(keywords, self._script.uses_ray)

    def visit_Dict(self, node: cst.Dict) -> None:
        items = [item for item in node.elements if isinstance(item, cst.DictElement)]
        if node not in self._users_own:
            self._check_dict([(item, name, item.value) for item in items if (name := _text(item.key))], False)

    def visit_Assign(self, node: cst.Assign) -> None:
        is_step = isinstance(node.value, cst.Call) and dotted(node.value.func).endswith(".step")
        for target in [own.target for own in node.targets]:
            if isinstance(target, cst.Attribute) and self._is_config(target.value):
                self._check_settings([(node, target.attr.value, node.value)])
            elif isinstance(target, cst.Subscript) and self._is_config(target.value):
                self._check_settings([(node, _key(target), node.value)])
                if _key(target) == "type" and _key(target.value) == "exploration_config":
                    self._say(node, advice.on_setting("exploration_config", {"type": _literal(node.value)}))
            elif isinstance(target, cst.Tuple) and len(target.elements) == 4 and self._wraps_pettingzoo and is_step:
                self.found.append((node, _FOUR_VALUES))

    def visit_Subscript(self, node: cst.Subscript) -> None:
        index = dotted(getattr(node.slice[0].slice, "value", None)).rpartition(".")[2].lower()
        if dotted(node.value) == "input_dict" and (_key(node) or index) in ("prev_actions", "prev_rewards"):
            self.found.append((node, _PAST))

    def visit_SimpleString(self, node: cst.SimpleString) -> None:
        if self._script.uses_ray or node.raw_value.startswith(RLLIB):
            self._say(node, advice.on_string(node.raw_value))

    def visit_FormattedStringText(self, node: cst.FormattedStringText) -> None:
        if self._script.uses_ray and "/" in node.value:
            self._say(node, advice.on_string(node.value))

    def _is_replaced(self, full: str, bound: str) -> bool:
        return self._script.is_module_we_replace(full, bound) or bool(self._script.package_stand_in(full, bound))

    def _is_config(self, node: Any) -> bool:
        """By its name, such as `config`, `self.cfg` or `config["model"]`."""
        while isinstance(node, cst.Subscript) and _key(node) not in _USERS_OWN:
            node = node.value
        name = dotted(node).lower()
        return self._script.uses_ray and not name.endswith(_USERS_OWN) and ("conf" in name or "cfg" in name)

    def _check_name(self, node: cst.CSTNode, name: str) -> None:
        if name in INTERNALS:
            self.found.append((node, f"{name}: {INTERNALS[name]}"))

    def _check_tune_function(self, node: cst.CSTNode) -> None:
        if node not in self._called and self._script.tune_function(node) in ("run", "run_experiments"):
            self.found.append((node, _INDIRECT))

    def _check_dict(self, items: Sequence[tuple[cst.CSTNode, str, Any]], is_config: bool) -> None:
        """Where it may be any dict, a name such as `momentum` counts only beside one that is surely RLlib's."""
        is_config = is_config or advice.is_config([name for _, name, _ in items])
        self._check_settings([item for item in items if is_config or (self._script.uses_ray and "_" in item[1])])

    def _check_settings(self, items: Sequence[tuple[cst.CSTNode, str, Any]]) -> None:
        for node, name, value in items:
            if name in _USERS_OWN:
                self._users_own.add(value)
            else:
                self._say(node, advice.on_setting(name, _literal(value)))

    def _say(self, node: cst.CSTNode, texts: Iterable[str]) -> None:
        self.found += [(node, text) for text in texts]


def _text(node: Any) -> str:
    return node.raw_value if isinstance(node, cst.SimpleString) else ""


def _key(node: Any) -> str:
    return _text(getattr(node.slice[0].slice, "value", None)) if isinstance(node, cst.Subscript) else ""


def _literal(node: cst.BaseExpression) -> Any:
    if isinstance(node, cst.Dict):
        return {_text(item.key): _literal(item.value) for item in node.elements if isinstance(item, cst.DictElement)}
    if not isinstance(node, cst.Name | cst.BaseNumber | cst.SimpleString | cst.UnaryOperation | cst.List):
        return advice.Unknown()
    try:
        return ast.literal_eval(cst.Module([]).code_for_node(node))
    except (ValueError, SyntaxError, TypeError):
        return advice.Unknown()


def _copy_advice(full: str) -> str:
    folder = full.removeprefix(f"{EXAMPLES}.").partition(".")[0]
    return (
        f"Copy what it needs of ray/rllib/examples/{folder} into your project, import it with `from`, "
        "and run rl migrate on the project again."
    )
