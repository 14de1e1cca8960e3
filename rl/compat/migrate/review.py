"""The places in a script that need a person, each with what to write instead."""

import ast
import re
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from rl.compat.migrate.source import EXAMPLES, RLLIB, Project, Script, compat_name, dotted, imported, is_example, within
from rl.compat.refusals import ATTRIBUTES, INTERNALS, advice_for_package
from rl.compat.spellings import CONFIG_METHODS, refusal_of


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

    def visit_Import(self, node: cst.Import | cst.ImportFrom) -> bool:
        for alias, full, bound in imported(node):
            if name := compat_name(full):
                self._check_name(alias, name)
            elif is_example(full):
                if not (self._project.copy_of(full) and bound != "ray"):
                    self.found.append((alias, f"{full}: {_copy_advice(full)}"))
            elif within(full, RLLIB) and not self._script.is_module_we_replace(full, bound):
                self.found.append((alias, f"{full} is not in rl.compat. {advice_for_package(full)}"))
        return False

    def visit_ImportFrom(self, node: cst.ImportFrom) -> bool:
        if isinstance(node.names, cst.ImportStar) and within(dotted(node.module), RLLIB):
            self.found.append((node, "Name what you import in place of *, and run rl migrate again."))
        return self.visit_Import(node)

    def visit_Attribute(self, node: cst.Attribute) -> None:
        name = node.attr.value
        if compat_name(self._script.full_name(node)):
            self._check_name(node, name)
        elif name in ATTRIBUTES and not self._script.full_name(node):
            self.found.append((node.attr, f".{name}: {ATTRIBUTES[name]}"))

    def visit_Call(self, node: cst.Call) -> None:
        method = node.func.attr.value if isinstance(node.func, cst.Attribute) else dotted(node.func)
        if method in CONFIG_METHODS or compat_name(self._script.full_name(node.func)):
            for arg in node.args:
                name = dotted(arg.keyword) or method
                # A framework in a variable is nearly always torch.
                if name != "framework" or isinstance(arg.value, cst.SimpleString):
                    self._check_setting(arg, name, arg.value)

    def visit_DictElement(self, node: cst.DictElement) -> None:
        key = node.key.evaluated_value if isinstance(node.key, cst.SimpleString) else None
        if key == "custom_model" or (key == "framework" and isinstance(node.value, cst.SimpleString)):
            self._check_setting(node, str(key), node.value)

    def visit_SimpleString(self, node: cst.SimpleString) -> None:
        if re.fullmatch(r"ray\.rllib[\w.:]*", node.raw_value):
            self.found.append((node, "This string names a part of RLlib. Import it from rl.compat, and give that."))
        elif node.raw_value in INTERNALS.keys() & {"DreamerV3", "CQL", "IQL"}:
            self._check_name(node, node.raw_value)

    def _check_name(self, node: cst.CSTNode, name: str) -> None:
        if name in INTERNALS:
            self.found.append((node, f"{name}: {INTERNALS[name]}"))

    def _check_setting(self, node: cst.CSTNode, name: str, value: cst.BaseExpression) -> None:
        if refusal := refusal_of(name, _literal(value)):
            self.found.append((node, refusal))


class _Unknown:
    def __repr__(self) -> str:
        return "..."


def _literal(node: cst.BaseExpression) -> Any:
    try:
        return ast.literal_eval(cst.Module([]).code_for_node(node))
    except (ValueError, SyntaxError, TypeError):
        return _Unknown()


def _copy_advice(full: str) -> str:
    folder = full.removeprefix(f"{EXAMPLES}.").partition(".")[0]
    return (
        f"Copy what it needs of ray/rllib/examples/{folder} into your project, import it with `from`, "
        "and run rl migrate on the project again."
    )
