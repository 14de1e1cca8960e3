"""Points a script's RLlib imports at `rl.compat`, and what it gives to Tune at our algorithms."""

from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from rl.compat.migrate.ray_changes import IDLE_INIT_KEYWORDS, NUMPY_ALIASES, TRANSLATED_KEYWORDS
from rl.compat.migrate.source import COMPAT, RLLIB, Project, Script, compat_name, dotted, imported, within
from rl.compat.names import ALGORITHM_NAMES, CHECKPOINT_KEYWORDS

WRAPPER, EXPERIMENTS, ARGUMENTS = "as_trainable", "as_experiments", "tune_arguments"
# By function of Tune's: the position and the keyword of its trainable.
TAKES_TRAINABLE = {
    "Tuner": (0, "trainable"),
    "Tuner.restore": (1, "trainable"),
    "run": (0, "run_or_experiment"),
    "Experiment": (1, "run"),
    "with_resources": (0, "trainable"),
    "with_parameters": (0, "trainable"),
    "register_trainable": (1, "trainable"),
}
TAKES_OLD_KEYWORDS = ("run", "Experiment", "RunConfig")
_NOTHING = cst.SimpleWhitespace("")


def rewrite(module: cst.Module, project: Project) -> cst.Module:
    return module.visit(_Rewriter(Script(module), project))


class _Rewriter(cst.CSTTransformer):
    def __init__(self, script: Script, project: Project) -> None:
        self._script, self._project = script, project
        self._needed: dict[str, set[str]] = {}  # By module.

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
        name, last = compat_name(full), original_node.attr.value
        if full.rpartition(".")[0] == "numpy" and last in NUMPY_ALIASES:
            new = cst.parse_expression(NUMPY_ALIASES[last].format(dotted(original_node.value)))
            return new.with_changes(lpar=[*updated_node.lpar, *new.lpar], rpar=[*new.rpar, *updated_node.rpar])
        # Through a package that has moved, only a class is told from a module inside it.
        home = self._script.moved(full) if full.rpartition(".")[0].islower() else None
        if home and (last[0].isupper() or home == "ray.tune"):
            return self._own_import(last, home).with_changes(lpar=updated_node.lpar, rpar=updated_node.rpar)
        if not name or within(full, COMPAT) or name == "register_env":
            return updated_node
        source = self._script.imports[first]
        if self._script.is_module_we_replace(source, first):
            return updated_node.with_changes(value=cst.Name(first), attr=cst.Name(name))
        if compat_name(source) or any(compat_name(full.rsplit(".", n)[0]) for n in range(1, full.count("."))):
            return updated_node  # An attribute of one of ours, which only shares its name with another.
        return self._own_import(name).with_changes(lpar=updated_node.lpar, rpar=updated_node.rpar)

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        function, args = self._script.tune_function(original_node.func), list(updated_node.args)
        if self._script.full_name(original_node.func) == "ray.init":
            args = _without(args, IDLE_INIT_KEYWORDS)
        elif function == "run_experiments":
            args = _mapped(args, 0, "experiments", self._as_experiments)
        elif function == "report" and args and all(_is_metric(arg) for arg in args):
            args = [cst.Arg(updated_node.with_changes(func=cst.Name("dict"), lpar=[], rpar=[]))]
        if function in TAKES_TRAINABLE:
            args = _mapped(args, *TAKES_TRAINABLE[function], self._as_trainable)
        if function in (*TAKES_OLD_KEYWORDS, "Tuner"):
            args = self._with_translated_keywords(args, _name_of_run(updated_node) if function == "run" else [])
        return updated_node.with_changes(args=args)

    def leave_Module(self, original_node: cst.Module, updated_node: cst.Module) -> cst.Module:
        if not self._needed:
            return updated_node
        body = list(updated_node.body)
        at = int(updated_node.get_docstring() is not None)
        while isinstance(line := body[at], cst.SimpleStatementLine) and all(map(_is_import, line.body)):
            at += 1
        needed = sorted(self._needed.items())
        added = [cst.parse_statement(f"from {module} import {', '.join(sorted(names))}") for module, names in needed]
        return updated_node.with_changes(body=[*body[:at], *added, *body[at:]])

    def _with_translated_keywords(self, args: list[cst.Arg], more: list[cst.Arg]) -> list[cst.Arg]:
        """Pass the keywords that Tune no longer takes, and any that come from a dict, through `tune_arguments`."""

        def is_old(arg: cst.Arg) -> bool:
            name = dotted(arg.keyword)
            if name == "storage_path" and isinstance(arg.value, cst.SimpleString):  # Tune takes no relative path.
                return not arg.value.raw_value.startswith(("/", "~")) and ":" not in arg.value.raw_value
            return name in TRANSLATED_KEYWORDS or (arg.star == "**" and not _calls(arg.value, ARGUMENTS))

        if not any(map(is_old, args)):
            return args
        joins = any(dotted(arg.keyword) in CHECKPOINT_KEYWORDS or arg.star == "**" for arg in args)
        moved = [arg for arg in args if is_old(arg) or (joins and dotted(arg.keyword) == "checkpoint_config")]
        inner = [arg.with_changes(comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=_NOTHING) for arg in moved]
        call = cst.Call(self._own_import(ARGUMENTS), [*more, *inner])
        last = moved[-1].with_changes(value=call, keyword=None, equal=cst.MaybeSentinel.DEFAULT, star="**")
        return [last if arg is moved[-1] else arg for arg in args if not any(arg is own for own in moved[:-1])]

    def _as_experiments(self, value: cst.BaseExpression) -> cst.BaseExpression:
        return value if _calls(value, EXPERIMENTS) else cst.Call(self._own_import(EXPERIMENTS), [cst.Arg(value)])

    def _as_trainable(self, value: cst.BaseExpression) -> cst.BaseExpression:
        """Wrap whatever may be an algorithm's name or class. The wrapper passes anything else through."""
        if isinstance(value, cst.SimpleString):
            may_be = value.evaluated_value in ALGORITHM_NAMES
        elif isinstance(value, cst.Call):
            full = self._script.full_name(value.func)
            may_be = not (_calls(value, WRAPPER) or within(full, "ray") or compat_name(full))
        else:
            name = dotted(value)
            may_be = not (isinstance(value, cst.Lambda) or name in self._script.functions or ".algo_class" in name)
        return cst.Call(self._own_import(WRAPPER), [cst.Arg(value)]) if may_be else value

    def _own_import(self, name: str, module: str = COMPAT) -> cst.Name:
        """A name for that module's object, which is imported at the top under a free one."""
        script, local = self._script, name

        def is_it(full: str) -> bool:
            if module == COMPAT:
                return compat_name(full) == name
            return full.endswith(f".{name}") and (script.moved(full) or full.rpartition(".")[0]) == module

        while local in script.uses | script.imports.keys() and not is_it(script.imports.get(local, "")):
            local += "_"
        if local not in script.imports:
            self._needed.setdefault(module, set()).add(name if local == name else f"{name} as {local}")
        return cst.Name(local)

    def _statements(self, body: Sequence[cst.BaseSmallStatement]) -> list[cst.BaseSmallStatement]:
        return [new for old in body for new in self._statement(old)]

    def _statement(self, node: cst.BaseSmallStatement) -> Sequence[cst.BaseSmallStatement]:
        if isinstance(node, cst.Import):
            items = list(imported(node))
            packages = {bound: name for _, full, bound in items if (name := self._script.package_stand_in(full, bound))}
            kept = [self._whole_module(*item) for item in items if item[2] not in packages]
            aliases = [_renamed(cst.ImportAlias(cst.Name(name)), name, bound) for bound, name in packages.items()]
            if not aliases:
                return [node.with_changes(names=kept)]
            rest = [cst.Import([*kept[:-1], _as_last(kept[-1])])] if kept else []
            return [*rest, cst.ImportFrom(cst.parse_expression(COMPAT), aliases)]  # type: ignore[arg-type]
        if not isinstance(node, cst.ImportFrom):
            return [node]
        by_module: dict[str, list[cst.ImportAlias]] = {}
        for alias, full, bound in imported(node):
            module = dotted(node.module)
            if name := compat_name(full) or self._script.package_stand_in(full, bound):
                module, alias = COMPAT, alias if name == alias.evaluated_name else _renamed(alias, name, bound)
            elif home := self._script.moved(full):
                module = home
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


def _calls(node: cst.CSTNode, name: str) -> bool:
    return isinstance(node, cst.Call) and dotted(node.func).rstrip("_").endswith(name)


def _name_of_run(call: cst.Call) -> list[cst.Arg]:
    """The trainable, if the script may count on its naming the folder under `local_dir`."""
    keywords = {dotted(arg.keyword) or arg.star for arg in call.args}
    if "local_dir" not in keywords or keywords & {"name", "**"} or call.args[0].keyword:
        return []
    value = call.args[0].value
    return [cst.Arg(value)] if dotted(value) or isinstance(value, cst.SimpleString) else []


def _is_metric(arg: cst.Arg) -> bool:
    return arg.star == "**" or dotted(arg.keyword) not in ("", "metrics", "checkpoint")


def _mapped(args: list[cst.Arg], position: int, keyword: str, wrap: Callable[[Any], Any]) -> list[cst.Arg]:
    return [
        arg.with_changes(value=wrap(arg.value))
        if not arg.star and (dotted(arg.keyword) == keyword if arg.keyword else index == position)
        else arg
        for index, arg in enumerate(args)
    ]


def _without(args: list[cst.Arg], keywords: Sequence[str]) -> list[cst.Arg]:
    kept = [arg for arg in args if dotted(arg.keyword) not in keywords]
    if kept and kept[-1] is not args[-1]:  # It takes over what stood before the bracket.
        kept[-1] = kept[-1].with_changes(comma=args[-1].comma, whitespace_after_arg=args[-1].whitespace_after_arg)
    return kept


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
