"""Points a script's RLlib imports at `rl.compat`, and what it gives to Tune at our algorithms."""

from collections.abc import Sequence
from typing import Any

import libcst as cst

from rl.compat.migrate.source import COMPAT, RLLIB, Project, Script, compat_name, dotted, imported, within
from rl.compat.names import ALGORITHM_NAMES

WRAPPER = "as_trainable"
# By function of Tune's: the position and the keyword of its trainable.
TAKES_TRAINABLE = {
    "Tuner": (0, "trainable"),
    "Tuner.restore": (1, "trainable"),
    "run": (0, "run_or_experiment"),
    "Experiment": (1, "run"),
    "with_resources": (0, "trainable"),
    "with_parameters": (0, "trainable"),
}


def rewrite(module: cst.Module, project: Project) -> cst.Module:
    return module.visit(_Rewriter(Script(module), project))


class _Rewriter(cst.CSTTransformer):
    def __init__(self, script: Script, project: Project) -> None:
        self._script, self._project = script, project
        self._needed: set[str] = set()
        self._in_experiments = 0

    def visit_Import(self, node: cst.Import) -> bool:
        return False

    def visit_ImportFrom(self, node: cst.ImportFrom) -> bool:
        return False

    def leave_SimpleStatementLine(self, original_node: Any, updated_node: cst.SimpleStatementLine) -> Any:
        body = self._statements(updated_node.body)
        if len(updated_node.body) > 1 or len(body) == 1:
            return updated_node.with_changes(body=body)
        return cst.FlattenSentinel(
            [updated_node.with_changes(body=body[:1]), *(cst.SimpleStatementLine([more]) for more in body[1:])]
        )

    def leave_SimpleStatementSuite(self, original_node: Any, updated_node: cst.SimpleStatementSuite) -> Any:
        return updated_node.with_changes(body=self._statements(updated_node.body))

    def leave_Attribute(self, original_node: cst.Attribute, updated_node: cst.Attribute) -> cst.BaseExpression:
        """`ray.rllib.algorithms.ppo.PPOConfig`, or the same through a module imported under another name."""
        full, first = self._script.full_name(original_node), dotted(original_node).partition(".")[0]
        name = compat_name(full)
        if not name or within(full, COMPAT) or name == "register_env":
            return updated_node
        source = self._script.imports[first]
        if self._script.is_module_we_replace(source, first):
            return updated_node.with_changes(value=cst.Name(first))
        if compat_name(source) or any(compat_name(full.rsplit(".", n)[0]) for n in range(1, full.count("."))):
            return updated_node  # An attribute of one of ours, which only shares its name with another.
        return self._own_import(name).with_changes(lpar=updated_node.lpar, rpar=updated_node.rpar)

    def visit_Call(self, node: cst.Call) -> None:
        self._in_experiments += self._tune_function(node) == "run_experiments"

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        function = self._tune_function(original_node)
        self._in_experiments -= function == "run_experiments"
        if function not in TAKES_TRAINABLE:
            return updated_node
        position, keyword = TAKES_TRAINABLE[function]
        args = [
            arg.with_changes(value=self._as_trainable(arg.value))
            if not arg.star and (dotted(arg.keyword) == keyword if arg.keyword else index == position)
            else arg
            for index, arg in enumerate(updated_node.args)
        ]
        return updated_node.with_changes(args=args)

    def leave_DictElement(self, original_node: cst.DictElement, updated_node: cst.DictElement) -> cst.DictElement:
        if self._in_experiments and getattr(updated_node.key, "evaluated_value", None) == "run":
            return updated_node.with_changes(value=self._as_trainable(updated_node.value))
        return updated_node

    def leave_Module(self, original_node: cst.Module, updated_node: cst.Module) -> cst.Module:
        if not self._needed:
            return updated_node
        body = list(updated_node.body)
        at = int(updated_node.get_docstring() is not None)
        while isinstance(line := body[at], cst.SimpleStatementLine) and all(map(_is_import, line.body)):
            at += 1
        added = cst.parse_statement(f"from {COMPAT} import {', '.join(sorted(self._needed))}")
        return updated_node.with_changes(body=[*body[:at], added, *body[at:]])

    def _tune_function(self, call: cst.Call) -> str:
        full = self._script.full_name(call.func)
        return ".".join(full.split(".")[-1 - full.endswith("Tuner.restore") :]) if within(full, "ray.tune") else ""

    def _as_trainable(self, value: cst.BaseExpression) -> cst.BaseExpression:
        """Wrap whatever may be an algorithm's name or class. The wrapper passes anything else through."""
        if isinstance(value, cst.SimpleString):
            may_be = value.evaluated_value in ALGORITHM_NAMES
        elif isinstance(value, cst.Call):
            full = self._script.full_name(value.func)
            may_be = not (dotted(value.func).endswith(WRAPPER) or within(full, "ray") or compat_name(full))
        else:
            name = dotted(value)
            may_be = not (isinstance(value, cst.Lambda) or name in self._script.functions or ".algo_class" in name)
        return cst.Call(self._own_import(WRAPPER), [cst.Arg(value)]) if may_be else value

    def _own_import(self, name: str) -> cst.Name:
        """A name for `rl.compat`'s object, which is imported at the top under a free one."""
        script, local = self._script, name
        while local in script.uses | script.imports.keys() and compat_name(script.imports.get(local, "")) != name:
            local += "_"
        if local not in script.imports:
            self._needed.add(name if local == name else f"{name} as {local}")
        return cst.Name(local)

    def _statements(self, body: Sequence[cst.BaseSmallStatement]) -> list[cst.BaseSmallStatement]:
        return [new for old in body for new in self._statement(old)]

    def _statement(self, node: cst.BaseSmallStatement) -> Sequence[cst.BaseSmallStatement]:
        if isinstance(node, cst.Import):
            return [node.with_changes(names=[self._whole_module(*item) for item in imported(node)])]
        if not isinstance(node, cst.ImportFrom):
            return [node]
        by_module: dict[str, list[cst.ImportAlias]] = {}
        for alias, full, bound in imported(node):
            module = dotted(node.module)
            if compat_name(full):
                module = COMPAT
            elif copy := self._project.copy_of(full):
                module = copy.rpartition(".")[0]
            elif self._script.is_module_we_replace(full, bound):
                module, alias = "rl", _renamed(alias, "compat", bound)
            by_module.setdefault(module, []).append(alias)
        if by_module.keys() <= {dotted(node.module)}:
            return [node]
        return [_from_import(node, module, aliases, len(by_module) > 1) for module, aliases in by_module.items()]

    def _whole_module(self, alias: cst.ImportAlias, full: str, bound: str) -> cst.ImportAlias:
        if alias.asname and (copy := self._project.copy_of(full)):
            return _renamed(alias, copy, bound)
        if not self._script.is_module_we_replace(full, bound):
            return alias
        if alias.asname:
            return _renamed(alias, COMPAT, bound)
        uses_ray = any(within(use, "ray") and not within(use, RLLIB) for use in self._script.uses)
        return alias.with_changes(name=cst.parse_expression("ray" if uses_ray else COMPAT))


def _is_import(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Import | cst.ImportFrom)


def _renamed(alias: cst.ImportAlias, name: str, bound: str) -> cst.ImportAlias:
    return alias.with_changes(name=cst.parse_expression(name), asname=alias.asname or cst.AsName(cst.Name(bound)))


def _from_import(node: cst.ImportFrom, module: str, aliases: list[cst.ImportAlias], split: bool) -> Any:
    """`node` with another module and some of its names, each with the comment that follows it."""
    if split:
        aliases = [*aliases[:-1], _as_last(aliases[-1])]
    return node.with_changes(module=cst.parse_expression(module), names=aliases)


def _as_last(alias: cst.ImportAlias) -> cst.ImportAlias:
    space = getattr(alias.comma, "whitespace_after", None)
    if not isinstance(space, cst.ParenthesizedWhitespace):
        return alias.with_changes(comma=cst.MaybeSentinel.DEFAULT)
    closing = space.with_changes(last_line=cst.SimpleWhitespace(""))  # The bracket follows, not another name.
    return alias.with_changes(comma=cst.Comma(whitespace_after=closing))
