"""What a script's names refer to, read from its text alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from rl.compat.migrate import ray_changes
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
    if name == f"{EXAMPLES}.policy.random_policy.RandomPolicy":
        return last
    if within(module, f"{RLLIB}.models.tf") and f"TF{last}" in NAMES:
        return f"TF{last}"
    if within(module, RLLIB) and last == "DEFAULT_CONFIG":
        last = f"{module.rpartition('.')[2].upper()}_{last}"
    is_ours = (within(module, RLLIB) and not is_example(module)) or module == COMPAT or name in FROM_TUNE
    return last if is_ours and last in NAMES else None


def _leads_to_ours(name: str) -> bool:
    return any(compat_name(name.rsplit(".", count)[0]) for count in range(name.count(".")))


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
    runs_experiments: bool = False  # Whether a script may be what reads its YAML files.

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
        self.uses_outside_annotations: set[str] = set()
        self._modules: set[str] = set()
        self._annotations = 0
        module.visit(self)
        named = {*self.imports.values(), *self.uses}
        self._uses_ray_train = any("ScalingConfig" in name or within(name, "ray.train.torch") for name in named)
        self.uses_ray = any(within(name, "ray") or within(name, COMPAT) for name in self.imports.values())

    def full_name(self, node: cst.CSTNode) -> str:
        """What an expression such as `ppo.PPOConfig` names, if it starts with an import."""
        first, dot, rest = dotted(node).partition(".")
        return f"{self.imports[first]}{dot}{rest}" if first in self.imports else ""

    def moved(self, full: str) -> str | None:
        """The module that has this name of Ray's today, if that is another."""
        return ray_changes.moved(full, self._uses_ray_train)

    def tune_function(self, node: cst.CSTNode) -> str:
        """The name within Tune, such as `run` or `Tuner.restore`, of what an expression names."""
        full = self.full_name(node)
        is_tunes = within(self.moved(full) or full, "ray.tune")
        return ".".join(full.split(".")[-1 - full.endswith("Tuner.restore") :]) if is_tunes else ""

    def is_module_we_replace(self, full: str, bound: str) -> bool:
        """Whether this is a module of RLlib's from which the file takes only what `rl.compat` has."""
        if not within(full, RLLIB) or is_example(full) or compat_name(full):
            return False
        uses = self._uses_of(full, bound)
        return (full in self._modules or bool(uses)) and all(map(_leads_to_ours, uses))

    def package_stand_in(self, full: str, bound: str) -> str | None:
        """The name in `rl.compat` for an algorithm's package that the file uses as a value, or not at all."""
        name = f"{full.rpartition('.')[2].upper()}_MODULE"
        if not (within(full, RLLIB) and name in NAMES and bound != "ray") or self.is_module_we_replace(full, bound):
            return None
        return name if all(use == full or _leads_to_ours(use) for use in self._uses_of(full, bound)) else None

    def _uses_of(self, full: str, bound: str) -> list[str]:
        prefix = full if self.imports[bound] == "ray" else bound
        return [full + use.removeprefix(prefix) for use in self.uses if within(use, prefix)]

    def _use(self, name: str) -> None:
        self.uses.add(name)
        if not self._annotations:
            self.uses_outside_annotations.add(name.partition(".")[0])

    def visit_Annotation(self, node: cst.Annotation) -> None:
        self._annotations += 1

    def leave_Annotation(self, original_node: cst.Annotation) -> None:
        self._annotations -= 1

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
            self._use(name)
        else:
            node.value.visit(self)
        return False

    def visit_Name(self, node: cst.Name) -> None:
        self._use(node.value)
