"""What a script's names refer to, read from its text alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from rl.compat.names import NAMES

COMPAT, RLLIB, EXAMPLES = "rl.compat", "ray.rllib", "ray.rllib.examples"
# Tune's own would look the name up in RLlib, and load Ray for a run that needs none.
FROM_TUNE = ("ray.tune.registry.get_trainable_cls", "ray.tune.registry.register_env", "ray.tune.register_env")


def within(name: str, package: str) -> bool:
    return f"{name}.".startswith(f"{package}.")


def is_example(name: str) -> bool:
    return within(name, EXAMPLES) and not within(name, f"{EXAMPLES}.utils")


def compat_name(name: str) -> str | None:
    """What `rl.compat` calls the object with this full name, if it has it."""
    module, _, last = name.rpartition(".")
    is_ours = (within(module, RLLIB) and not is_example(module)) or module == COMPAT or name in FROM_TUNE
    return last if is_ours and last in NAMES else None


def dotted(node: cst.CSTNode | None) -> str:
    """`a.b.c` as text, and anything else as the empty string."""
    if isinstance(node, cst.Attribute):
        return f"{base}.{node.attr.value}" if (base := dotted(node.value)) else ""
    return node.value if isinstance(node, cst.Name) else ""


def imported(node: cst.Import | cst.ImportFrom) -> Iterator[tuple[cst.ImportAlias, str, str]]:
    """Each item of an absolute import, with the full name of what it imports and the name that it binds."""
    if isinstance(node.names, cst.ImportStar) or getattr(node, "relative", None):
        return
    for alias in node.names:
        name = alias.evaluated_name
        full = f"{dotted(node.module)}.{name}" if isinstance(node, cst.ImportFrom) else name
        yield alias, full, alias.evaluated_alias or name.partition(".")[0]


@dataclass(frozen=True)
class Project:
    """The names of all modules that are migrated together."""

    modules: frozenset[str] = frozenset()

    def copy_of(self, name: str) -> str | None:
        """The full name in the project's own copy of an RLlib example module, or of something in one."""
        if not is_example(name):
            return None
        inner = name.removeprefix(f"{EXAMPLES}.")
        for module in (inner, inner.rpartition(".")[0]):
            if copies := [own for own in self.modules if f".{own}".endswith(f".{module}") and not within(own, "ray")]:
                best = min(copies, key=lambda own: (f"examples.{module}" not in own, len(own), own))
                return best + inner.removeprefix(module)
        return None


class Script(cst.CSTVisitor):
    """A file's imports, definitions and uses of names. Scopes are not told apart."""

    def __init__(self, module: cst.Module) -> None:
        self.imports: dict[str, str] = {}
        self.functions: set[str] = set()
        self.uses: set[str] = set()
        self._modules: set[str] = set()
        module.visit(self)

    def full_name(self, node: cst.CSTNode) -> str:
        """What an expression such as `ppo.PPOConfig` names, if it starts with an import."""
        first, dot, rest = dotted(node).partition(".")
        return f"{self.imports[first]}{dot}{rest}" if first in self.imports else ""

    def is_module_we_replace(self, full: str, bound: str) -> bool:
        """Whether this is a module of RLlib's from which the file takes only what `rl.compat` has."""
        if not within(full, RLLIB) or is_example(full) or compat_name(full):
            return False
        prefix = full if self.imports[bound] == "ray" else bound
        uses = [(full + use.removeprefix(prefix)).split(".") for use in self.uses if within(use, prefix)]
        is_module = full in self._modules or bool(uses)
        return is_module and all(any(part in NAMES for part in use[full.count(".") + 1 :]) for use in uses)

    def visit_Import(self, node: cst.Import) -> bool:
        for alias, full, bound in imported(node):
            self.imports[bound] = full if alias.asname else bound
            self._modules.add(full)
        return False

    def visit_ImportFrom(self, node: cst.ImportFrom) -> bool:
        self.imports |= {bound: full for _, full, bound in imported(node)}
        return False

    def visit_FunctionDef(self, node: cst.FunctionDef) -> None:
        self.functions.add(node.name.value)

    def visit_Arg(self, node: cst.Arg) -> bool:
        node.value.visit(self)  # Its keyword is no use of a name.
        return False

    def visit_Attribute(self, node: cst.Attribute) -> bool:
        if name := dotted(node):
            self.uses.add(name)
        else:
            node.value.visit(self)
        return False

    def visit_Name(self, node: cst.Name) -> None:
        self.uses.add(node.value)
